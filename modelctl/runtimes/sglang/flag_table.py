"""The flags of `sglang serve` in the tested release, as scripts/sglang_flag_table.py lists them."""

import math
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from modelctl.errors import BadInput

TESTED_VERSION = "1.0.1"

_SCALED = re.compile(r"\d+(\.\d+)?[kMGT]|\d+[KMGT]i")
_EXPECTED = {
    "int": "a whole number",
    "size": "a whole number, such as 32768, 32Ki (32,768) or 32k (32,000)",
    "float": "a number, such as 0.8",
}


class Flag(NamedTuple):
    name: str
    kind: str
    aliases: list[str]
    negations: list[str]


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


def look_up(name: str) -> tuple[Flag, bool]:
    """The flag meant, and whether it is negated. Another release's flag has the kind `unknown`."""
    spelling = "--" + name.lstrip("-").replace("_", "-")
    if spelling not in _spellings():
        # Like argparse, accept a prefix of exactly one flag, such as --tp.
        longer = [text for text in _spellings() if text.startswith(spelling)]
        spelling = longer[0] if len(longer) == 1 else spelling
    flag = _spellings().get(spelling) or Flag(spelling[2:], "unknown", [], [])
    return flag, spelling in flag.negations


def typed(flag: Flag, word: str) -> int | float | str:
    if flag.kind not in _EXPECTED or (flag.kind == "size" and _SCALED.fullmatch(word)):
        return word
    try:
        number = float(word) if flag.kind == "float" else int(word)
        if math.isfinite(number):
            return number
    except (ValueError, OverflowError):
        pass
    raise BadInput(f"--{flag.name} takes {_EXPECTED[flag.kind]}, not {word[:80]!r}.")
