"""Cut a command into words, and expand them with a shell's variables.

The grammar finds a script's statements, but parts words where the shell does not: at a continued
line, for one.
"""

import codecs
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from modelctl.errors import BadInput
from modelctl.importing.calls import SourceReading, bounded
from modelctl.importing.unknown import first_unknown, needs_running, unknown

Value = str | list[str]

C_ESCAPE = r"""\\(?:[abfnrtv\\'"]|[0-3][0-7]{2}|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4})"""
PLACEHOLDER = "$(placeholder on line "
"""How a <KEY> is spelled for the grammar. Its text is not kept, since it may be the key."""

_PLAIN = re.compile(r"[\w./=,-]+")
_NAME = re.compile(r"\$([A-Za-z_]\w*|[\d@*#?$!-])", re.A)
_BRACED = re.compile(
    r"\$\{([A-Za-z_]\w*|\d+|[@*])(?:\[([@*]|\d+)\])?(?:(:?[-=+?]|##?|%%?|//?|,,|\^\^)(.*))?\}",
    re.S | re.A,
)
_TILDE = re.compile(r"~([\w.-]*)(?=/|:|$)")
_RANGE = re.compile(r"\{(\d{1,3})\.\.(\d{1,3})\}")
_PROTECTED = re.compile(r"""'[^']*'|"[^"]*"|\$\{[^}]*\}|\\.""")
# The ways in which scripts ask for their own folder, without their quotes and braces.
_OWN_FILE = r"(\$0|\$BASH_SOURCE(\[0\])?|\$\((readlink -f|realpath) \$(0|BASH_SOURCE(\[0\])?)\))"
_OWN_FOLDER = re.compile(
    rf"(\$\(cd )?\$\(dirname {_OWN_FILE}\)(?(1)(?:[^&;]|&>|>&)*(&&|;) pwd( -P)?\))"
)

_CLOSERS = {"${": "}", "$(": ")", "<(": ")", "(": ")", '"': '"', "`": "`"}
_OPENER = re.compile(r"""\$\{|[$<]?\(|["`]""")
_OPENER_IN_QUOTES = re.compile(r"\$[{(]|`")
_SINGLE_QUOTED = re.compile(r"\$'(?:\\.|[^'\\])*'|'[^']*'", re.S)
_GAP = re.compile(r"(?:[ \t\n]|\\\n|#[^\n]*)*")
_REDIRECTION = re.compile(r"(?:\d*|&)(?:<<<|>>|[<>][&|]?)(?!\()")


class Piece(NamedTuple):
    """A stretch of an expanded word."""

    text: str
    splits: bool = False
    """Whether its spaces part words, as those of an unquoted variable do."""


_BREAK = Piece(" ", splits=True)


@dataclass
class Variables:
    """A shell's variables and arguments, with which words are expanded."""

    reading: SourceReading
    values: dict[str, Value]
    exported: set[str]
    assigned: set[str] = field(default_factory=set)
    local: set[str] = field(default_factory=set)
    arguments: list[str] | None = None
    """None for a script that someone else would give them to."""

    script: str | None = None
    hidden: str | None = None
    """The mark of something unreadable that may have set any variable."""

    strict: bool = False
    exports_all: bool = False

    def copy(self) -> "Variables":
        sets = {"exported": set(self.exported), "assigned": set(self.assigned)}
        return replace(self, values=dict(self.values), **sets)  # type: ignore[arg-type]

    def leave_function(self, outer: "Variables") -> None:
        self.values = {name: v for name, v in self.values.items() if name not in self.local}
        self.values |= {name: v for name, v in outer.values.items() if name in self.local}
        self.arguments, self.local = outer.arguments, outer.local

    def set(self, name: str, value: Value) -> None:
        bounded(" ".join(_items(value)))
        self.values[name] = value
        self.assigned.add(name)
        if self.exports_all:
            self.exported.add(name)

    def fields(self, word: str) -> list[str]:
        """Expand one word of a command into the arguments that it becomes."""
        if span := _RANGE.fullmatch(word):
            return [str(number) for number in range(int(span[1]), int(span[2]) + 1)]
        if {"*", "/"} <= set(_PROTECTED.sub("", word)):  # It stands for whichever files there are.
            return [needs_running(word)]
        fields: list[str | None] = [None]
        for text, splits in self._pieces(word, quoted=False):
            for index, part in enumerate(re.split("[ \t\n]+", text) if splits else [text]):
                fields += [None] * bool(index)
                if part or not splits:
                    fields[-1] = bounded((fields[-1] or "") + part)
        return [text for text in fields if text is not None]

    def text(self, word: str) -> str:
        """Expand a word without splitting it, as in an assignment."""
        text = ""
        for piece in self._pieces(word, quoted=False, assigning=True):
            text = bounded(text + piece.text)
        return text

    def _pieces(self, word: str, *, quoted: bool, assigning: bool = False) -> Iterator[Piece]:
        start = 0
        while start < len(word):
            at_front = start == 0 or (assigning and word[start - 1] == ":")
            if at_front and not quoted and (tilde := _TILDE.match(word, start)):
                home = os.path.expanduser(tilde[0]) if tilde[1] else self.text("$HOME")  # noqa: PTH111
                yield Piece(home)
                start = tilde.end()
                continue
            if plain := _PLAIN.match(word, start):
                yield Piece(plain[0])
                start = plain.end()
                continue
            name = _NAME.match(word, start)
            end = name.end() if name else end_of_part(word, start, quoted=quoted)
            yield from self._part(f"${{{name[1]}}}" if name else word[start:end], quoted=quoted)
            start = end

    def _part(self, part: str, *, quoted: bool) -> Iterator[Piece]:
        if len(part) == 1:
            yield Piece(part, splits=part.isspace() and not quoted)
        elif part[0] == "\\":
            if part[1] != "\n":
                yield Piece(part if quoted and part[1] not in '$`"\\' else part[1])
        elif part[0] == "'":
            yield Piece(part[1:-1])
        elif part.startswith("$'"):
            yield Piece(c_unescaped(part[2:-1]))
        elif part[0] == '"':
            if "@" not in part:  # "$@" of nothing is no word at all
                yield Piece("")
            yield from self._pieces(part[1:-1], quoted=True)
        elif part.startswith(PLACEHOLDER):
            yield Piece(unknown(f"line {part[len(PLACEHOLDER) : -1]} has a placeholder in < >"))
        elif part == "${#}":
            yield Piece(str(len(self.arguments or [])))
        elif part.startswith("${"):
            yield from self._parameter(part, quoted=quoted)
        elif self.script and _OWN_FOLDER.fullmatch(
            re.sub(r'["{}]|-- |(?<=\() | (?= *\))', "", part)
        ):
            yield Piece(self.script.rpartition("/")[0])
        else:
            yield Piece(needs_running(part))

    def _parameter(self, part: str, *, quoted: bool) -> Iterator[Piece]:
        if not (parsed := _BRACED.fullmatch(part)):
            yield Piece(needs_running(part))
            return
        name, index, operator, operand = parsed.groups("")
        items = self._look_up(name, index)
        if operator[-1:] in ("-", "=", "+", "?"):
            is_set = bool(items) and (any(items) or operator[0] != ":")
            if mark := first_unknown(*items) or (not items and self.hidden):
                items = [mark]
            elif operator[-1] == "+" and not is_set:
                items = [""]
            elif operator[-1] == "?" and not is_set:
                items = [unknown(f"{part} needs a variable that is not set")]
            elif operator[-1] == "=" and not is_set:
                self.set(name, (items := [self.text(operand)])[0])
            elif is_set == (operator[-1] == "+"):
                inner = operand.replace('"', "") if quoted and '\\"' not in operand else operand
                yield from self._pieces(inner.replace("\\}", "}"), quoted=quoted)
                return
        else:
            if not items and not {"@", "*"} & {name, index}:
                items = [self._unset(name)]
            items = [_edited(item, operator, self.text(operand), part) for item in items]
        for position, item in enumerate([" ".join(items)] if "*" in (name, index) else items):
            yield from [_BREAK] * bool(position)
            yield Piece(item, splits=not quoted)

    def _look_up(self, name: str, index: str) -> list[str]:
        if name in ("@", "*"):
            return self.arguments or []
        if name.isdecimal():
            return [self.script or "sh", *(self.arguments or [])][int(name) :][:1]
        items = _items(self.values.get(name, []))
        return items if index in ("@", "*") else items[int(index or 0) :][:1]

    def _unset(self, name: str) -> str:
        if name.isdecimal():
            given = self.arguments is not None
            return "" if given else unknown(f"${name} is an argument that the script is given")
        if self.strict and not self.hidden:
            return unknown(f"${name} is not set, and the script has `set -u`")
        return self.hidden or self.reading.unset(name)


def c_unescaped(text: str) -> str:
    return re.sub(C_ESCAPE, lambda each: codecs.decode(each[0], "unicode_escape").strip("\0"), text)


def _items(value: Value) -> list[str]:
    return value if isinstance(value, list) else [value]


def _edited(value: str, operator: str, pattern: str, source: str) -> str:
    """Expand `${NAME##pattern}` and its kin."""
    if not operator or first_unknown(value, pattern):
        return first_unknown(value, pattern) or value if operator else value
    if operator in (",,", "^^"):
        return value.lower() if operator == ",," else value.upper()
    if operator[0] == "/":
        simple = re.fullmatch(r"(/|[^*?\[/#%]+)(?:/(.*))?", pattern)
        count = -1 if operator == "//" else 1
        return value.replace(simple[1], simple[2] or "", count) if simple else needs_running(source)
    for size in range(min(len(value), 4096) + 1)[:: -1 if len(operator) == 2 else 1]:
        cut = size if operator[0] == "#" else len(value) - size
        dropped, kept = (value[:cut], value[cut:])[:: 1 if operator[0] == "#" else -1]
        if fnmatchcase(dropped, pattern):
            return kept
    return value


def split_words(text: str) -> list[str]:
    """Cut a simple command into its words as typed, without comments and redirections."""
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
    """Find where the last word before a line break ends, or None if all are one command's."""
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
    """Find the end of the character, escape, quotation or substitution that begins at `start`."""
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
