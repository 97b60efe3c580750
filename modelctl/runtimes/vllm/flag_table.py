"""The flags of `vllm serve` in the tested release. scripts/vllm_flag_table.py writes the table."""

import json
import math
import re
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from modelctl.errors import BadInput

TESTED_RELEASE = (0, 35)
MAX_JSON_NESTING = 32

_SCALED = re.compile(r"(\d+)([KMGT])|(\d+(?:\.\d+)?)([kmgt])")
_EXPECTED = {
    "int": "a whole number",
    "size": "a whole number, such as 32768, 32K (32,768) or 32k (32,000)",
    "length": "a number of tokens, such as 32768, 32K (32,768), 32k (32,000) or auto",
    "float": "a number, such as 0.9",
    "json": """JSON, quoted for the shell, such as '{"key": "value"}'""",
}


class Flag(NamedTuple):
    name: str
    kind: str
    aliases: list[str]
    negations: list[str]
    choices: list[str]


@cache
def known_flags() -> dict[str, Flag]:
    flags = {}
    for line in Path(__file__).with_name("flags.tsv").read_text().splitlines()[1:]:
        name, kind, *lists = line.split("\t")
        flags[name] = Flag(name, kind, *([] if text == "-" else text.split() for text in lists))
    return flags


@cache
def _spellings() -> dict[str, Flag]:
    flags = known_flags().values()
    return {text: f for f in flags for text in (f"--{f.name}", *f.aliases, *f.negations)}


def look_up(spelling: str) -> tuple[Flag, bool]:
    """The flag meant, and whether it is negated. Another release's flag has the kind `unknown`."""
    if spelling not in _spellings() and spelling.startswith("--"):
        # Like argparse, accept a prefix of exactly one flag.
        longer = [text for text in _spellings() if text.startswith(spelling)]
        spelling = longer[0] if len(longer) == 1 else spelling
    flag = _spellings().get(spelling) or Flag(spelling.removeprefix("--"), "unknown", [], [], [])
    return flag, spelling in flag.negations


def typed(flag: Flag, word: str) -> Any:
    try:
        match flag.kind:
            case "length" if word.lower() == "auto":
                return -1
            case "length" | "size":
                return scaled_int(word)
            case "int":
                return int(word)
            case "float":
                return _finite(word)
            case "json" if word.lstrip().startswith(("{", "[")):
                return json_value(word)
    except (ValueError, OverflowError):
        raise BadInput(f"--{flag.name} takes {_EXPECTED[flag.kind]}, not {word[:80]!r}.") from None
    return word


def scaled_int(word: str) -> int:
    """As in vLLM, a lower-case suffix is decimal and an upper-case one is binary."""
    match = _SCALED.fullmatch(word.strip())
    if match is None:
        return int(word)
    if match[2]:
        return int(match[1]) << 10 * ("KMGT".index(match[2]) + 1)
    return int(float(match[3]) * 1000 ** ("kmgt".index(match[4]) + 1))


def json_value(word: str) -> Any:
    try:
        value = json.loads(word)
        _limit_nesting(value, MAX_JSON_NESTING)
    except RecursionError:
        raise BadInput(f"A flag's JSON nests deeper than {MAX_JSON_NESTING} levels.") from None
    return value


def _limit_nesting(value: Any, levels: int) -> None:
    if not isinstance(value, dict | list):
        return
    if levels == 0:
        raise RecursionError
    for child in value.values() if isinstance(value, dict) else value:
        _limit_nesting(child, levels - 1)


def _finite(word: str) -> float:
    if not math.isfinite(number := float(word)):
        raise ValueError(word)
    return number
