"""The YAML file that a runtime's `--config` names."""

from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any

from modelctl.errors import BadInput
from modelctl.files import MAX_SETTINGS_BYTES, read_settings
from modelctl.runtimes.command_line import Given


def config_entries(path: Path) -> list[tuple[str, Any]]:
    """Each setting of the file, with its value."""
    import yaml

    @cache
    def expanded_size(node: yaml.Node | None) -> int:
        if isinstance(node, yaml.MappingNode):
            return 1 + sum(expanded_size(part) for pair in node.value for part in pair)
        if isinstance(node, yaml.SequenceNode):
            return 1 + sum(map(expanded_size, node.value))
        return max(len(node.value), 1) if node else 0

    text = read_settings(path)
    try:
        # A few lines of aliases can stand for gigabytes.
        if expanded_size(yaml.compose(text, yaml.SafeLoader)) > MAX_SETTINGS_BYTES:
            raise BadInput(f"The aliases (*name) of {path} stand for too much text.")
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
    """A nested value reaches the runtime as JSON, whose keys cannot be dates or bytes."""
    for key in value if isinstance(value, dict) else ():
        if not isinstance(key, str | int | float | None):
            message = f"{setting} has the key {key}, which YAML does not read as text."
            raise BadInput(message, "Put it in quotes.")
    if isinstance(value, dict | list | tuple):
        for child in value.values() if isinstance(value, dict) else value:
            _require_json_keys(child, setting)
