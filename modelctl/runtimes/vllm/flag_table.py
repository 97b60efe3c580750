"""The flags of `vllm serve` in the tested release. list_flags.py writes the table."""

import json
import re
from pathlib import Path
from typing import Any

from modelctl.errors import BadInput
from modelctl.runtimes.flags import Flag, KnownFlags

TESTED_RELEASE = (0, 36)
TESTED_VERSION = ".".join(map(str, TESTED_RELEASE))
FLAGS = KnownFlags(Path(__file__).with_name("flags.tsv").read_text)
MAX_JSON_NESTING = 32

_SCALED = re.compile(r"(\d+)([KMGT])|(\d+(?:\.\d+)?)([kmgt])")
_EXPECTED = {
    "size": "a whole number, such as 32768, 32K (32,768) or 32k (32,000)",
    "length": "a number of tokens, such as 32768, 32K (32,768), 32k (32,000) or auto",
    "json": """JSON, quoted for the shell, such as '{"key": "value"}'""",
}


def typed(flag: Flag, word: str) -> Any:
    try:
        match flag.kind:
            case "length" if word.lower() == "auto":
                return -1
            case "length" | "size":
                return scaled_int(word)
            case "int" | "float":
                return flag.number(word)
            case "json" if word.lstrip().startswith(("{", "[")):
                return json_value(word)
    except (ValueError, OverflowError):
        raise flag.refusal(word, _EXPECTED[flag.kind]) from None
    return word


def scaled_int(word: str) -> int:
    """Read a number such as 32K. As in vLLM, k is decimal and K is binary."""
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
