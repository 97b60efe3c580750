"""Interpolation, and the `.env` format."""

import re
from collections.abc import Mapping
from pathlib import Path

from modelctl.errors import BadInput
from modelctl.importing.calls import Reading, bounded, read_source
from modelctl.importing.unknown import unknown

_REFERENCE = re.compile(r"\$(?:(\$)|([A-Za-z_]\w*)|\{([A-Za-z_]\w*)(\}|:?[-+?])|\{)", re.A)
_ENTRY = re.compile(
    r"""(?:export[ \t]+)?([\w.-]+)[ \t]*
    (?:[=:][ \t]*(?:'((?:\\'|[^'])*)'|"((?:\\.|[^"\\])*)"|(?!['"])([^\n]*))|(?=\n|\Z))""",
    re.S | re.X,
)
_GAP = re.compile(r"(?:\s|#[^\n]*)*")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\", '"': '"', "$": "$$"}


def interpolated(text: str, variables: Mapping[str, str], reading: Reading) -> str:
    result, position = "", 0
    while found := _REFERENCE.search(text, position):
        dollar, bare, braced, operator = found.groups()
        result += text[position : found.start()]
        position, name = found.end(), bare or braced
        if dollar:
            value = "$"
        elif bare or operator == "}":
            value = variables[name] if name in variables else reading.unset(name)
        else:
            position = _closing_brace(text, position) + 1
            source = text[found.start() : position]
            is_set = bool(variables.get(name)) if ":" in (operator or "") else name in variables
            if not operator or not source.endswith("}"):
                value = unknown(f"Compose cannot interpolate {source}")
            elif is_set == operator.endswith("+"):
                value = interpolated(text[found.end() : position - 1], variables, reading)
                if operator.endswith("?"):
                    value = unknown(f"{source} needs a variable that is not set")
            else:
                value = variables[name] if is_set else ""
        result = bounded(result + value)
    return result + text[position:]


def read_dotenv(path: Path, outer: Mapping[str, str], reading: Reading) -> dict[str, str]:
    """Values may refer to earlier lines, but `outer` comes first."""
    text, position = read_source(path), 0
    variables: dict[str, str] = {}
    while (gap := _GAP.match(text, position)) and gap.end() < len(text):
        reading.step()
        if not (entry := _ENTRY.match(text, gap.end())):
            line = text.count("\n", 0, gap.end()) + 1
            raise BadInput(f"Line {line} of {path} is not NAME=VALUE, or its quote is not closed.")
        position = entry.end()
        name, single, double, bare = entry.groups()
        if single is not None:
            variables[name] = single.replace("\\'", "'")
        elif double is not None or bare is not None:
            value = re.sub(r"\\(.)", lambda e: _ESCAPES.get(e[1], e[0]), double or "")
            value = value or (bare or "").partition(" #")[0].rstrip()
            variables[name] = interpolated(value, {**variables, **outer}, reading)
        elif name in outer:
            variables[name] = outer[name]
    return variables


def _closing_brace(text: str, start: int) -> int:
    depth = 1
    for brace in re.compile("[{}]").finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.start()
    return len(text)
