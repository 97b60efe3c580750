"""A typed command line once it is read, and the YAML file that its `--config` names."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from modelctl.errors import BadInput
from modelctl.files import MAX_SETTINGS_BYTES, read_settings
from modelctl.runtimes.flags import Flags

MODEL = "model"


class Given(NamedTuple):
    """One mention of a flag. The model counts as the flag `model`, however it is named."""

    name: str
    value: Any
    file: str | None = None
    """The --config file that it comes from."""

    keys: str | None = None
    """What follows the dot in `--flag.a.b`."""

    ignored: bool = False
    """The runtime passes over it, for the way in which it is spelled."""


class CommandLine(NamedTuple):
    model: str | None
    flags: Flags
    given: Sequence[Given]
    """In rising order of precedence."""

    def overrides(self) -> list[str]:
        """Say which mentions give way to others. Raise where the user must have meant both.

        A flag's value may be a secret, so only models are quoted.
        """
        return list(dict.fromkeys(self._overrides()))

    def _overrides(self) -> Iterator[str]:
        latest: dict[tuple[str, str | None], Given] = {}
        for given in self.given:
            if given.ignored:
                right = f"{given.name}: false"
                yield f"{given.file} turns a switch off in a way that is ignored. Write `{right}`."
                continue
            earlier = latest.get((given.name, given.keys))
            if earlier and earlier.value != given.value:
                yield _overridden(earlier, given)
            latest[given.name, given.keys] = given
        for (name, keys), given in latest.items():
            if keys and (whole := latest.get((name, None))):
                if not _restated(whole.value, self.flags.get(name)):
                    yield _displaced(whole, given)
            elif given.value is None and not (given.file or keys):
                yield f"An empty --{name} is left out. To drop a saved one: --unset {name}"
            elif given.file and name == "config":
                yield f"{given.file} names another config file, which is not read."


def _overridden(earlier: Given, later: Given) -> str:
    flag = "--" + ".".join(filter(None, [later.name, later.keys]))
    if earlier.file and not later.file:
        what = (
            f"The model in {earlier.file}" if later.name == MODEL else f"{flag} in {earlier.file}"
        )
        return f"{what} is not used, because the command line gives another."
    if later.file:
        return f"{later.file} sets {flag} twice, and the last is used."
    if later.name == MODEL:
        raise BadInput(
            f"The line names both {later.value} and {earlier.value}, and a server has one model.",
            "Leave one out. To change a server's model: modelctl restart NAME --model MODEL",
        )
    if later.name == "api-key":
        hint = "Give it once. vLLM takes several keys after it: --api-key FIRST SECOND"
        raise BadInput(
            f"{flag} is given twice, and the first would be lost.", hint, code="bad-api-key"
        )
    if isinstance(earlier.value, list | dict):
        message = f"{flag} is given twice, and the first would be lost."
        raise BadInput(message, "Give it once, with all of its values.")
    return f"{flag} is given twice, and the last is used."


def _restated(whole: object, dotted: object) -> bool:
    """Whether the dotted keys give every key of the JSON again, as a plan's advice does."""
    if not isinstance(whole, dict):
        return True
    return isinstance(dotted, dict) and all(
        key in dotted and _restated(value, dotted[key]) for key, value in whole.items()
    )


def _displaced(whole: Given, dotted: Given) -> str:
    flag = f"--{whole.name}"
    if whole.file or dotted.file:
        file = whole.file or dotted.file
        return f"With {file}, {flag}.{dotted.keys} takes the place of all the JSON of {flag}."
    message = f"{flag}.{dotted.keys} would take the place of all the JSON of {flag}."
    raise BadInput(message, "Put that key in the JSON, or give every key with a dot.")


def require_small_yaml(text: str, origin: object) -> None:
    """Refuse a few lines of aliases that stand for gigabytes. Raises PyYAML's errors too."""
    import yaml

    @cache
    def expanded_size(node: yaml.Node | None) -> int:
        if isinstance(node, yaml.MappingNode):
            return 1 + sum(expanded_size(part) for pair in node.value for part in pair)
        if isinstance(node, yaml.SequenceNode):
            return 1 + sum(map(expanded_size, node.value))
        return max(len(node.value), 1) if node else 0

    if expanded_size(yaml.compose(text, yaml.SafeLoader)) > MAX_SETTINGS_BYTES:
        raise BadInput(f"The aliases (*name) of {origin} stand for too much text.")


def config_entries(path: Path, text: str | None = None) -> list[tuple[str, Any]]:
    """Each setting of the file, with its value. Give its `text` if that has been read."""
    import yaml

    text = read_settings(path) if text is None else text
    try:
        require_small_yaml(text, path)
        table = yaml.safe_load(text) or {}
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise BadInput(f"{path} is not valid YAML: {error.problem} on line {line}.") from None
    except yaml.YAMLError:
        raise BadInput(f"{path} holds control characters.") from None
    except RecursionError:
        raise BadInput(f"{path} is nested too deeply, or has an alias inside itself.") from None
    except (ValueError, LookupError, AttributeError) as error:  # PyYAML's, from converting a value
        message = f"{path} has a value that YAML takes for a date or number, and is none: {error}."
        raise BadInput(message, "Put it in quotes.") from None
    if not isinstance(table, dict):
        raise BadInput(f"{path} must map flag names to values, one `flag: value` on each line.")
    for setting, value in table.items():
        _require_json_keys(value, f"{path}: {setting}")
    return [(str(setting), value) for setting, value in table.items()]


def shadowed(file: str) -> list[Given]:
    """The top-level keys that a valid file repeats. YAML keeps the last, and says nothing."""
    import yaml

    root = yaml.compose(read_settings(Path(file)), yaml.SafeLoader)
    keys = Counter(key.value for key, _ in root.value) if isinstance(root, yaml.MappingNode) else {}
    return [Given(key, n, file) for key, count in keys.items() if count > 1 for n in range(count)]


def _require_json_keys(value: Any, setting: str) -> None:
    """Refuse dates and bytes as keys, since a nested value reaches the runtime as JSON."""
    for key in value if isinstance(value, dict) else ():
        if not isinstance(key, str | int | float | None):
            message = f"{setting} has the key {key}, which YAML does not read as text."
            raise BadInput(message, "Put it in quotes.")
    if isinstance(value, dict | list | tuple):
        for child in value.values() if isinstance(value, dict) else value:
            _require_json_keys(child, setting)
