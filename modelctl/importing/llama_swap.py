"""Read each model of a llama-swap config as the call that llama-swap would make for it."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from modelctl.errors import BadInput
from modelctl.importing.calls import Call, SourceReading, bounded
from modelctl.importing.unknown import require_known, to_set, unknown
from modelctl.runtimes.command_line import config_entries
from modelctl.runtimes.flags import as_word

_Table = Mapping[Any, Any]
_MACRO = re.compile(r"\$\{([\w-]+|env\.\w+)\}", re.A)
_READ = ("models", "macros", "globalTTL", "startPort")
_READ_OF_A_MODEL = ("cmd", "env", "macros", "aliases", "ttl", "useModelName", "proxy")
_KINDS = {dict: "a mapping", list: "a list", str: "text", int: "a number of seconds, unquoted"}
_ANY_PORT = "5800"
_MAX_NESTING = 16


class SwappedModel(NamedTuple):
    """What llama-swap does for a model besides starting it."""

    aliases: list[str]
    idle_seconds: int
    """0 is for ever."""

    upstream_name: str
    """The name that requests are given before they reach the server."""


def read_llama_swap(
    text: str, path: Path | None, here: Call, reading: SourceReading
) -> dict[str, SwappedModel]:
    """Search every model's command, and describe those that are launches."""
    config = dict(config_entries(path or Path("The input"), text))
    reading.left_out += [key for key in config if key not in _READ]
    if config.get("apiKeys"):
        reading.warnings.append(
            "llama-swap's apiKeys are not imported. Give the router a key, or each person one: "
            "see `modelctl router start --help`."
        )
    found = {}
    for key, settings in _typed(config, "models", dict).items():
        name, model = str(key), _typed({key: settings}, key, dict)
        macros = _typed(config, "macros", dict) | _typed(model, "macros", dict)
        values = {str(macro): as_word(text) for macro, text in macros.items() if text is not None}
        values |= {f"env.{variable}": value for variable, value in here.inherited.items()}
        values |= {"PORT": _ANY_PORT, "MODEL_ID": name}
        call = _call(name, model, values, here)
        if reading.follow(call):
            found[name] = _swapped(model, values, config)
        else:
            require_known([call.program])
            reading.left_out.append(f"the model {name}, which runs {call.program or 'nothing'}")
            if re.search("vllm|sglang", " ".join(call.words)):
                require_known(call.words)
                reading.warnings.append(f"The command of {name} could not be followed to a launch.")
    return found


def _call(name: str, model: _Table, macros: Mapping[str, str], here: Call) -> Call:
    line = _expanded(_typed(model, "cmd", str), macros)
    try:  # No shell reads it.
        words = shlex.split(re.sub(r"\\[ \t]*$", " ", line, flags=re.M))
    except ValueError:
        raise BadInput(f"The command of {name} has a quote that is never closed.") from None
    pairs = [_expanded(str(entry), macros).partition("=") for entry in _typed(model, "env", list)]
    call = replace(here, words=tuple(words), env={k: value for k, _, value in pairs}, label=name)
    rest = (f"{key} of {name}" for key in model if key not in _READ_OF_A_MODEL)
    return call.written_as(line).without(*rest)


def _swapped(model: _Table, macros: Mapping[str, str], config: _Table) -> SwappedModel:
    aliases = [_expanded(str(alias), macros) for alias in _typed(model, "aliases", list)]
    upstream_name = _expanded(str(model.get("useModelName") or "${MODEL_ID}"), macros)
    require_known([*aliases, upstream_name])
    has_own = model.get("ttl") not in (None, -1)
    seconds = _typed(model, "ttl", int) if has_own else _typed(config, "globalTTL", int)
    return SwappedModel(aliases, max(seconds, 0), upstream_name)


def _expanded(text: str, macros: Mapping[str, str]) -> str:
    """Fill in macros, which may hold others, and drop the lines that are comments."""

    def undefined(found: re.Match[str]) -> str:
        if variable := found[1].partition("env.")[2]:
            return unknown(f"the config needs ${variable}, which is not set", to_set(variable))
        return unknown(f"the macro {found[0]} is not defined", "Define it under macros.")

    for _ in range(_MAX_NESTING):
        text = re.sub(r"(?m)^[ \t]*#.*", "", text)
        text = bounded(_MACRO.sub(lambda found: macros.get(found[1], found[0]), text))
    return _MACRO.sub(undefined, text)


def _typed(table: _Table, key: Any, kind: type) -> Any:
    value = kind() if table.get(key) is None else table[key]
    if type(value) is not kind:
        raise BadInput(f"In a llama-swap config, {key} must be {_KINDS[kind]}.")
    return value
