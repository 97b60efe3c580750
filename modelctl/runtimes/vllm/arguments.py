"""Between a `vllm serve` line and `Flags`, meaning by each word what vLLM means."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from modelctl.errors import BadInput
from modelctl.runtimes.command_line import MODEL, CommandLine, Given, config_entries, shadowed
from modelctl.runtimes.flags import Flag, Flags, KnownFlags, as_word
from modelctl.runtimes.vllm.flag_table import FLAGS, json_value, scaled_int, typed

_FLAG = re.compile(r"(--?[A-Za-z][\w-]*)(?:\.([^=\s]+))?(?:=(.*))?", re.DOTALL)
_OPTIMISATION_LEVEL = re.compile(r"-O=?(.*)")
_UNSET = ("", "None")


class _Option(NamedTuple):
    """One flag of a line, with every word up to the next."""

    spelling: str
    keys: str | None
    """What follows the dot in `--flag.a.b`."""

    words: list[str]
    attached: bool = False
    """Its first word came after an equals sign, so the others are not its own."""

    off: bool = False
    """A --config file sets it to false."""


def read_line(words: Sequence[str], known: KnownFlags = FLAGS) -> CommandLine:
    """The model and the flags of a pasted line, with `--config FILE` folded in."""
    if len(words) > 1 and Path(words[0]).name == "vllm" and words[1] == "serve":
        words = words[2:]
    leading, options = _grouped(words)
    file = _config_named(options)
    in_file = _config_options(Path(file), known) if file else []
    flags, strays = _read([*filter(_counts, in_file), *options], known)
    positionals = leading + strays
    if len(positionals) > 1:
        message = f"Expected one model or server, but {len(positionals)} words belong to no flag."
        raise BadInput(message, "A switch takes no value, and JSON needs quotes for the shell.")
    given = [
        *(shadowed(file) if file else []),
        *_given(in_file, known, file),
        *_given([option for option in options if option.spelling != "--config"], known),
        *(Given(MODEL, word) for word in positionals),
    ]
    named = flags.pop("model", None)
    # A server's file is read with the shipped table, and must give back what was typed.
    flags |= _table_flags({name: flags[name] for name in flags if name not in FLAGS.by_name})
    return CommandLine(positionals[0] if positionals else named, flags, given)


def from_table(table: Mapping[str, Any], folder: Path) -> Flags:
    """Flags as a server's file gives them. A `config` file is looked for in `folder`."""
    flags = _table_flags(table)
    if "config" not in flags:
        return flags
    in_file = _config_options(folder / flags.pop("config"), FLAGS)
    earlier, _ = _read(list(filter(_counts, in_file)), FLAGS)
    repeated = [name for name in flags if FLAGS.look_up(f"--{name}")[0].kind == "repeated"]
    return earlier | flags | {name: earlier.get(name, []) + flags[name] for name in repeated}


def to_words(flags: Flags, known: KnownFlags = FLAGS) -> list[str]:
    return [word for name, value in flags.items() for word in _words(name, value, known)]


def to_config(flags: Flags, known: KnownFlags = FLAGS) -> dict[str, Any]:
    """The table of a --config file that vLLM turns into the very words of `to_words`.

    Every value is given as its word, since releases differ in how they spell a YAML table or list.
    """
    config: dict[str, Any] = {}
    for name, value in flags.items():
        if name.startswith("-"):
            raise BadInput(f"{name} could reach vLLM only on a command line.", "Use its long name.")
        spelling, *words = _words(name, value, known)
        if known.look_up(f"--{name}")[0].kind == "repeated":
            config |= {f"{name}={item}": True for item in value}
        else:  # a key that is true stands for itself, as --flag=-value must
            config[spelling.removeprefix("--")] = words if words[1:] else next(iter(words), True)
    return config


def canonical_name(spelling: str) -> str:
    return FLAGS.look_up(dashed(spelling).replace("_", "-"))[0].name


def dashed(name: str) -> str:
    """A flag's name as it is typed. An unknown short flag keeps its one dash in its name."""
    return name if name.startswith("-") else f"--{name}"


def _grouped(words: Sequence[str]) -> tuple[list[str], list[_Option]]:
    """The words before the first flag, and the flags."""
    leading: list[str] = []
    options: list[_Option] = []
    for word in words:
        if level := _OPTIMISATION_LEVEL.fullmatch(word):
            options.append(_Option("--optimization-level", None, [level[1]] if level[1] else []))
        elif flag := _FLAG.fullmatch(word):
            value = [] if flag[3] is None else [flag[3]]
            options.append(_Option(flag[1], flag[2], value, attached=bool(value)))
        else:
            (options[-1].words if options else leading).append(word)
    return leading, options


def _config_named(options: Sequence[_Option]) -> str | None:
    configs = [option for option in options if option.spelling == "--config"]
    if configs[1:]:
        raise BadInput("--config is given twice, and vLLM takes one file.", "Merge the two.")
    file = _first("--config", configs[0].words) if configs else None
    if file is not None and Path(file).suffix not in (".yaml", ".yml"):
        raise BadInput(f"--config names {file}, and vLLM takes only .yaml or .yml.")
    return file


def _read(options: Sequence[_Option], known: KnownFlags) -> tuple[Flags, list[str]]:
    """The flags, and the words that belong to none. Dotted keys win over JSON, in any order."""
    flags: Flags = {}
    dotted: Flags = {}
    strays: list[str] = []
    for spelling, keys, words, attached, off in options:
        flag, negated = known.look_up(spelling.replace("_", "-"))
        if attached and flag.kind == "switch":
            opposite = f"To turn it off: {flag.negations[0]}" if flag.negations else None
            raise BadInput(f"{spelling} is a switch, and takes no value.", opposite)
        own = words[:1] if keys or attached else words
        if keys:
            _set_dotted(dotted, flag.name, keys, _first(spelling, own))
        else:
            strays += _set(flags, flag, own, negated=negated or off)
        strays += words[len(own) :]
    flags.pop("config", None)  # read by now, or named inside the file, where vLLM ignores it
    return flags | dotted, strays


def _given(
    options: Sequence[_Option], known: KnownFlags, file: str | None = None
) -> Iterator[Given]:
    """What each option says when read alone. Those that add to one another are left out."""
    for option in options:
        flag, _ = known.look_up(option.spelling.replace("_", "-"))
        if flag.kind != "repeated" and not (option.keys or "").endswith("+"):
            value = option.words[0] if option.keys else _read([option], known)[0].get(flag.name)
            ignored = not _counts(option) and bool(flag.negations)
            yield Given(flag.name, value, file, option.keys, ignored)


def _config_options(path: Path, known: KnownFlags) -> list[_Option]:
    """The flags that a --config file stands for, which vLLM puts before those of the line."""
    options = [o for key, value in config_entries(path) for o in _options(key, value, known)]
    try:
        for option in options:
            if _read([option], known)[1]:
                raise BadInput(f"{option.spelling} cannot take {' '.join(option.words)[:80]!r}.")
    except BadInput as error:
        hint = "A switch takes true or false, without quotes, and most flags take one value."
        raise BadInput(f"{path}: {error.message}", hint) from None
    return options


def _options(key: str, value: Any, known: KnownFlags) -> list[_Option]:
    name, _, keys = key.removeprefix("--").partition(".")
    flag, _ = known.look_up(f"--{name.replace('_', '-')}")
    if value is None or value == []:
        return []
    if keys:
        return [_Option(f"--{name}", keys, [as_word(value)])]
    if value is False:
        can_be_off = flag.negations or flag.kind == "unknown"
        return [_Option(f"--{name}", None, [], off=True)] if can_be_off else []
    words = [] if value is True else _value_words(flag, value)
    if flag.kind == "repeated":
        return [_Option(f"--{name}", None, [word]) for word in words]
    return [_Option(f"--{name}", None, words)]


def _counts(option: _Option) -> bool:
    """Whether vLLM heeds it. A false in a --config file needs a --no-KEY of that spelling."""
    flag, _ = FLAGS.look_up(option.spelling.replace("_", "-"))
    return (
        not option.off or flag.kind == "unknown" or f"--no{option.spelling[1:]}" in flag.negations
    )


def _set(flags: Flags, flag: Flag, values: list[str], *, negated: bool = False) -> list[str]:
    """Store one flag, and return the words after it that are not its own."""
    match flag.kind:
        case "switch":
            flags[flag.name] = not negated
            return values
        case "optional" | "unknown" if not values:
            flags[flag.name] = not negated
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
        flag, negated = FLAGS.look_up(dashed(name.replace("_", "-")))
        if keys:
            _set_dotted(flags, flag.name, keys, as_word(value))
        elif isinstance(value, dict) and flag.kind == "unknown":
            flags[flag.name] = json_value(as_word(value))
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


def _words(name: str, value: Any, known: KnownFlags) -> Iterator[str]:
    spelling = dashed(name)
    flag, _ = known.look_up(spelling)
    if value is True:
        yield spelling
    elif value is False:
        yield from flag.negations[:1]
    elif flag.kind == "repeated":
        yield from (word for item in _value_words(flag, value) for word in (spelling, item))
    elif isinstance(value, str) and value.startswith("-"):
        yield f"{spelling}={value}"
    else:
        yield from (spelling, *_value_words(flag, value))


def adapter_name(module: object) -> str | None:
    """The name in one value of --lora-modules, which is NAME=PATH or a JSON object."""
    try:
        described = json.loads(module) if isinstance(module, str) else module
    except ValueError:
        return str(module).partition("=")[0]
    return described.get("name") if isinstance(described, dict) else None
