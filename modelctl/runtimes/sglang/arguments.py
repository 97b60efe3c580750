"""Between a `sglang serve` line and `Flags`. scripts/sglang_flag_table.py writes the table."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from modelctl.errors import BadInput
from modelctl.runtimes.command_line import MODEL, CommandLine, Given, config_entries, shadowed
from modelctl.runtimes.flags import Flag, Flags, KnownFlags, as_word

_FLAG = re.compile(r"--([A-Za-z][\w-]*)(?:=(.*))?", re.DOTALL)
_MAY_STAND_ALONE = ("optional", "removed", "unknown")

TESTED_VERSION = "1.0.1"
FLAGS = KnownFlags(Path(__file__).with_name("flags.tsv").read_text)

_SCALED = re.compile(r"\d+(\.\d+)?[kMGT]|\d+[KMGT]i")
_SIZE = "a whole number, such as 32768, 32Ki (32,768) or 32k (32,000)"


def read_line(words: Sequence[str], known: KnownFlags = FLAGS) -> CommandLine:
    """The model and the flags of a pasted line, with `--config FILE` folded in."""
    given: list[Given] = []
    positionals, groups = _grouped(_without_program(words))
    if [name for name, _ in groups].count("config") > 1:
        raise BadInput("--config is given twice, and SGLang takes one file.", "Merge the two.")
    for name, values in groups:
        flag, negated = _look_up(name, known)
        value, others = (not negated, values) if flag.kind == "switch" else _value(flag, values)
        given.append(Given(flag.name, value))
        positionals += others
    if len(positionals) > 1:
        message = "Expected one model or server, but more words belong to no flag."
        hint = "SGLang's flags take two dashes, a switch takes no value, and JSON needs quotes."
        raise BadInput(message, hint)
    given += [Given("model-path", word) for word in positionals]
    if file := next((each.value for each in given if each.name == "config"), None):
        entries = (_table_flags({key: value}) for key, value in config_entries(Path(file)))
        in_file = [Given(name, value, file) for entry in entries for name, value in entry.items()]
        given = in_file + [each for each in given if each.name != "config"]
    given = [each._replace(name=MODEL) if each.name == "model-path" else each for each in given]
    flags = {each.name: each.value for each in given if each.name != "config"}
    return CommandLine(flags.pop(MODEL, None), flags, [*(shadowed(file) if file else []), *given])


def from_table(table: Mapping[str, Any], folder: Path) -> Flags:
    """Flags as a TOML or YAML file gives them. A `config` file is looked for in `folder`."""
    flags = _table_flags(table)
    in_file = config_entries(folder / flags.pop("config")) if "config" in flags else []
    return _table_flags(dict(in_file)) | flags


def to_words(flags: Flags) -> list[str]:
    return [word for name, value in flags.items() for word in _words(name, value)]


def canonical_name(spelling: str) -> str:
    return _look_up(spelling)[0].name


def _without_program(words: Sequence[str]) -> Sequence[str]:
    match words:
        case [program, "serve", *rest] if Path(program).name == "sglang":
            return rest
        case [_, "-m", "sglang.launch_server", *rest]:
            return rest
    return words


def _grouped(words: Sequence[str]) -> tuple[list[str], list[tuple[str, list[str]]]]:
    """The words before the first flag, then each flag with the words that follow it."""
    leading: list[str] = []
    groups: list[tuple[str, list[str]]] = []
    for word in words:
        if flag := _FLAG.fullmatch(word):
            if flag[2] is not None and _look_up(flag[1])[0].kind == "switch":
                raise BadInput(f"--{flag[1]} is a switch, and takes no value.")
            groups.append((flag[1], [] if flag[2] is None else [flag[2]]))
        else:
            (groups[-1][1] if groups else leading).append(word)
    return leading, groups


def _value(flag: Flag, words: list[str]) -> tuple[Any, list[str]]:
    """A flag's value, and the words after it that are not its own."""
    if flag.kind == "list" or (flag.kind == "unknown" and words[1:]):
        return words, []
    if words:
        return _typed(flag, words[0]), words[1:]
    if flag.kind in _MAY_STAND_ALONE:
        return True, []
    raise BadInput(f"--{flag.name} needs a value.")


def _table_flags(table: Mapping[str, Any]) -> Flags:
    flags: Flags = {}
    for key, value in table.items():
        flag, negated = _look_up(str(key))
        if flag.kind == "switch" and not isinstance(value, bool):
            raise BadInput(f"{key} is a switch, so it takes true or false, without quotes.")
        if isinstance(value, bool) and flag.kind in ("switch", *_MAY_STAND_ALONE):
            flags[flag.name] = value != negated
        elif value is not None:
            several = isinstance(value, list) and flag.kind in ("list", "unknown")
            words = [as_word(item) for item in (value if several else [value])]
            flags[flag.name], _ = _value(flag, words)
    return flags


def _words(name: str, value: Any) -> Iterator[str]:
    flag, _ = _look_up(name)
    if value is True:
        yield f"--{name}"
    elif value is False:
        yield from [f"--{name}=false"] if flag.kind == "optional" else flag.negations
    elif isinstance(value, list):
        yield from (f"--{name}", *value)
    elif as_word(value).startswith("-"):
        yield f"--{name}={value}"
    else:
        yield from (f"--{name}", as_word(value))


def _look_up(name: str, known: KnownFlags = FLAGS) -> tuple[Flag, bool]:
    return known.look_up("--" + name.lstrip("-").replace("_", "-"))


def _typed(flag: Flag, word: str) -> int | float | str:
    if flag.kind != "size" or _SCALED.fullmatch(word):
        return flag.number(word) if flag.kind in ("int", "float") else word
    try:
        return int(word)
    except ValueError:
        raise flag.refusal(word, _SIZE) from None
