"""The flags of `sglang serve` in the tested release, as scripts/sglang_flag_table.py lists them."""

import math
import re
from pathlib import Path

from modelctl.errors import BadInput
from modelctl.runtimes.known_flags import Flag, KnownFlags

TESTED_VERSION = "1.0.1"
FLAGS = KnownFlags(Path(__file__).with_name("flags.tsv").read_text)

_SCALED = re.compile(r"\d+(\.\d+)?[kMGT]|\d+[KMGT]i")
_EXPECTED = {
    "int": "a whole number",
    "size": "a whole number, such as 32768, 32Ki (32,768) or 32k (32,000)",
    "float": "a number, such as 0.8",
}


def look_up(name: str, known: KnownFlags = FLAGS) -> tuple[Flag, bool]:
    return known.look_up("--" + name.lstrip("-").replace("_", "-"))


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
