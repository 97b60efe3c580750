"""Between a `vllm serve` line and `Flags`, meaning by each word what vLLM means."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from modelctl.errors import BadInput
from modelctl.runtimes.config_file import read_config
from modelctl.runtimes.flags import Flags, as_word
from modelctl.runtimes.known_flags import Flag
from modelctl.runtimes.vllm.flag_table import FLAGS, json_value, scaled_int, typed

_FLAG = re.compile(r"(--?[A-Za-z][\w-]*)(?:\.([^=\s]+))?(?:=(.*))?", re.DOTALL)
_OPTIMISATION_LEVEL = re.compile(r"-O=?(.*)")
_UNSET = ("", "None")


def parse(words: Sequence[str]) -> tuple[str | None, Flags]:
    """The model and the flags of a pasted line, with `--config FILE` folded in."""
    if len(words) > 1 and Path(words[0]).name == "vllm" and words[1] == "serve":
        words = words[2:]
    flags: Flags = {}
    dotted: Flags = {}
    leading, groups = _grouped(words)
    positionals = list(leading)
    for spelling, keys, values in groups:
        flag, negated = FLAGS.look_up(spelling.replace("_", "-"))
        if keys:
            _set_dotted(dotted, flag.name, keys, _first(spelling, values))
            positionals += values[1:]
        else:
            positionals += _set(flags, flag, values, negated=negated)
    flags = _with_config_file(flags | dotted, Path())
    if len(positionals) > 1:
        message = f"Expected one model or server, but {len(positionals)} words belong to no flag."
        raise BadInput(message, "A switch takes no value, and JSON needs quotes for the shell.")
    named = flags.pop("model", None)
    return (positionals[0] if positionals else named), flags


def from_table(table: Mapping[str, Any], folder: Path) -> Flags:
    """Flags as a TOML or YAML file gives them. A `config` file is looked for in `folder`."""
    return _with_config_file(_table_flags(table), folder)


def to_words(flags: Flags) -> list[str]:
    return [word for name, value in flags.items() for word in _words(name, value)]


def canonical_name(spelling: str) -> str:
    dashed = spelling if spelling.startswith("-") else f"--{spelling}"
    return FLAGS.look_up(dashed.replace("_", "-"))[0].name


def _grouped(words: Sequence[str]) -> tuple[list[str], list[tuple[str, str, list[str]]]]:
    """The words before the first flag, then each flag's spelling, dotted keys and words."""
    leading: list[str] = []
    groups: list[tuple[str, str, list[str]]] = []
    for word in words:
        if level := _OPTIMISATION_LEVEL.fullmatch(word):
            groups.append(("--optimization-level", "", [level[1]] if level[1] else []))
        elif flag := _FLAG.fullmatch(word):
            groups.append((flag[1], flag[2], [] if flag[3] is None else [flag[3]]))
        else:
            (groups[-1][2] if groups else leading).append(word)
    return leading, groups


def _set(flags: Flags, flag: Flag, values: list[str], *, negated: bool = False) -> list[str]:
    """Store one flag, and return the words after it that are not its own."""
    match flag.kind:
        case "switch":
            flags[flag.name] = not negated
            return values
        case "optional" | "unknown" if not values:
            flags[flag.name] = True
            return []
        case "list" | "unknown":
            first = _first(f"--{flag.name}", values)
            flags[flag.name] = values if flag.kind == "list" or values[1:] else first
            return []
    word = _first(f"--{flag.name}", values)
    if flag.kind == "repeated":
        flags.setdefault(flag.name, []).append(word)
    elif word in _UNSET and flag.kind not in ("text", "optional"):
        flags.pop(flag.name, None)
    else:
        flags[flag.name] = typed(flag, word)
    return values[1:]


def _first(spelling: str, values: list[str]) -> str:
    if not values:
        raise BadInput(f"{spelling} needs a value.")
    return values[0]


def _set_dotted(dotted: Flags, name: str, keys: str, word: str) -> None:
    *parents, last = [name, *keys.removesuffix("+").split(".")]
    table = dotted
    for key in parents:
        if not isinstance(table.get(key), dict):
            table[key] = {}
        table = table[key]
    value = word.split(",") if keys.endswith("+") else _dotted_value(word)
    extends = isinstance(value, list) and isinstance(table.get(last), list)
    table[last] = table[last] + value if extends else value


def _dotted_value(word: str) -> Any:
    for read in (json_value, scaled_int):
        with suppress(ValueError):
            return read(word)
    return word


def _table_flags(table: Mapping[str, Any]) -> Flags:
    flags: Flags = {}
    for key, value in table.items():
        name, _, keys = str(key).removeprefix("--").partition(".")
        flag, negated = FLAGS.look_up(f"--{name.replace('_', '-')}")
        if keys:
            _set_dotted(flags, flag.name, keys, as_word(value))
        elif isinstance(value, bool) and flag.kind in ("switch", "optional", "unknown"):
            flags[flag.name] = value != negated
        elif flag.kind == "switch":
            raise BadInput(f"{key} is a switch, so it takes true or false, without quotes.")
        elif flag.kind == "repeated":
            flags[flag.name] = _value_words(flag, value)
        elif value not in (None, []) and _set(flags, flag, _value_words(flag, value)):
            raise BadInput(f"{key} takes one value, not a list.")
    return flags


def _value_words(flag: Flag, value: Any) -> list[str]:
    several = isinstance(value, list) and flag.kind != "json"
    return [as_word(item) for item in value] if several else [as_word(value)]


def _with_config_file(flags: Flags, folder: Path) -> Flags:
    if "config" not in flags:
        return flags
    return _table_flags(read_config(folder / flags.pop("config"))) | flags


def _words(name: str, value: Any) -> Iterator[str]:
    spelling = name if name.startswith("-") else f"--{name}"
    flag, _ = FLAGS.look_up(spelling)
    if value is True:
        yield spelling
    elif value is False:
        yield from flag.negations[:1]
    elif flag.kind == "repeated":
        yield from (word for item in value for word in (spelling, item))
    elif isinstance(value, str) and value.startswith("-"):
        yield f"{spelling}={value}"
    else:
        yield from (spelling, *_value_words(flag, value))
