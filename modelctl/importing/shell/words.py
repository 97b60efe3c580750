"""Cutting a simple command into its words, each still as it was typed.

The grammar finds a script's statements, but parts words where the shell does not: at a continued
line, for one.
"""

import re
from contextlib import suppress

from modelctl.errors import BadInput

_CLOSERS = {"${": "}", "$(": ")", "<(": ")", "(": ")", '"': '"', "`": "`"}
_OPENER = re.compile(r"""\$\{|[$<]?\(|["`]""")
_OPENER_IN_QUOTES = re.compile(r"\$[{(]|`")
_SINGLE_QUOTED = re.compile(r"\$'(?:\\.|[^'\\])*'|'[^']*'", re.S)
_GAP = re.compile(r"(?:[ \t\n]|\\\n|#[^\n]*)*")
_REDIRECTION = re.compile(r"(?:\d*|&)(?:<<<|>>|[<>][&|]?)(?!\()")


def split(text: str) -> list[str]:
    """Comments and redirections are dropped."""
    words, redirected, position = [], False, 0
    while (start := _end_of(_GAP, text, position)) < len(text):
        if (position := _end_of(_REDIRECTION, text, start)) > start:
            redirected = True
            continue
        position = end_of_part(text, start)
        while position < len(text) and text[position] not in " \t\n<>":
            position = end_of_part(text, position)
        if not redirected:
            words.append(text[start:position])
        redirected = False
    return words


def end_of_first_line(text: str) -> int | None:
    """Where the last word before a line break ends. None if all the words are one command's."""
    position = 0
    with suppress(BadInput):  # An open quote is reported if the command is ever read.
        while (start := _end_of(_GAP, text, position)) < len(text):
            if re.search(r"(?<!\\)\n|#.*\n", text[position:start]):
                return position
            position = end_of_part(text, start)
            while position < len(text) and text[position] not in " \t\n":
                position = end_of_part(text, position)
    return None


def end_of_part(text: str, start: int, *, quoted: bool = False) -> int:
    """Where the character, escape, quotation or substitution that begins at `start` ends."""
    if text[start] == "\\":
        return min(start + 2, len(text))
    if not quoted and text.startswith(("'", "$'"), start):
        if (end := _end_of(_SINGLE_QUOTED, text, start)) == start:
            raise BadInput("A ' in it is never closed.")
        return end
    opener = (_OPENER_IN_QUOTES if quoted else _OPENER).match(text, start)
    if opener is None:
        return start + 1
    position, closer = opener.end(), _CLOSERS[opener[0]]
    inside_quotes = closer in '"`' or (quoted and closer == "}")
    while position < len(text) and text[position] != closer:
        if opener[0] == "(" and text[position] == "#" and text[position - 1] in " \t\n(":
            position = _end_of(_GAP, text, position)
        elif quoted and text[position] == '"':
            position = end_of_part(text, position)
        else:
            position = end_of_part(text, position, quoted=inside_quotes)
    if position == len(text):
        raise BadInput(f"A {opener[0]} in it is never closed.")
    return position + 1


def _end_of(pattern: re.Pattern[str], text: str, start: int) -> int:
    found = pattern.match(text, start)
    return found.end() if found else start
