"""Expand a script's words, from their nodes in its syntax tree."""

import codecs
import fnmatch
import glob
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from tree_sitter import Node

from modelctl.importing.calls import SourceReading, bounded
from modelctl.importing.shell.conditions import Status, calculated, with_classes
from modelctl.importing.shell.parsing import (
    PLACEHOLDER,
    Word,
    line_of,
    parts_of,
    shape_of,
    text_of,
    words_of,
)
from modelctl.importing.shell.state import Array, ShellState, listed, marked
from modelctl.importing.unknown import (
    argument,
    as_tested,
    first_unknown,
    needs_running,
    not_given,
    reason_of,
    to_set,
    unknown,
)

C_ESCAPE = r"""\\(?:[abfnrtv\\'"]|[0-3][0-7]{2}|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4})"""
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(?:\[(.*?)\])?(\+?)=", re.A)

_BRACES = re.compile(r"\{[^{}]*(,|\.\.)[^{}]*\}")
_RANGE = re.compile(r"\{(0|[1-9]\d{0,8})\.\.(0|[1-9]\d{0,8})\}")
_UNREAD = re.compile(r"\$[\w{(\[@*]|`")
_UNREAD_BARE = re.compile(rf"""{_UNREAD.pattern}|["']""")
_CASES = {",,": str.lower, "^^": str.upper}
_MAX_EDITED = 4096
_BARE_BRACES = unknown(
    "it has { } outside quotes, of which the shell makes several words",
    "Put JSON in single quotes, or write out the words.",
)


class Piece(NamedTuple):
    """A stretch of an expanded word."""

    text: str
    quoted: bool
    splits: bool = False
    """Whether its blanks part words, as those of an unquoted variable do."""


_NEXT_ELEMENT = Piece(" ", quoted=True, splits=True)


@dataclass
class Expander(ABC):
    """The part of a shell that turns words into text."""

    reading: SourceReading
    state: ShellState
    name: str
    """What $0 stands for."""

    status: Status = True
    """That of the last command."""

    @abstractmethod
    def output_of(self, substitution: Node) -> str:
        """Follow the commands of a `$(...)`, and give what they would print."""

    def fields(self, *words: Word) -> list[str]:
        """Expand the words of a command into the arguments that they become."""
        return [text for word in words for text in self._fields(word)]

    def text(self, word: Word, *, quoted: bool = False) -> str:
        """Expand a word without splitting it, as in an assignment."""
        text = ""
        for piece in self._pieces(word, quoted=quoted, assigning=True):
            text = bounded(text + piece.text)
        return text

    def pattern(self, word: Word, *, regex: bool = False) -> str:
        """Expand a word into a pattern, in which what was quoted stands for itself."""
        pieces, escape = list(self._pieces(word, quoted=False)), re.escape if regex else glob.escape
        text = "".join(escape(piece.text) if piece.quoted else piece.text for piece in pieces)
        if not regex and re.search(r"[@!+*?]\(", shape_of(word)):
            return needs_running(f"the pattern {text}")
        plain = first_unknown(as_tested("".join(piece.text for piece in pieces)))
        return plain or (text if regex else with_classes(as_tested(text)).replace("[^", "[!"))

    def assign(self, word: Word) -> str:
        """Carry out an assignment, and return the variable's name."""
        parsed = ASSIGNMENT.match(shape_of(word))
        assert parsed
        (name, subscript, appends), value = parsed.groups(), word[parsed.end() :]
        array = dict(self.state.values.get(name, {}))
        match value:
            case [Node(type="array") as node]:
                array = array if appends else {}
                for item in words_of(parts_of(node, node.children[0], node.children[-1])):
                    if keyed := re.match(r"\[(.*?)\]=", shape_of(item)):
                        key = self._key(name, item[1 : keyed.end(1)])
                        array[key] = self.text(item[keyed.end() :])
                    else:
                        first = max(map(int, filter(str.isdecimal, array)), default=-1) + 1
                        array |= {str(i): text for i, text in enumerate(self.fields(item), first)}
            case _ if name in self.state.integers and not subscript:
                before = self.state.get(name, "0") if appends else "0"
                array["0"] = calculated(f"{before} + ({self.text(value) or 0})", self.state)
            case _ if subscript or appends:
                key = self._key(name, word[slice(*parsed.span(2))]) if subscript else "0"
                array[key] = (array.get(key, "") if appends else "") + self.text(value)
            case _:
                array = {key: array[key] for key in array if key.isdecimal()}
                array["0"] = self.text(value)
        self.state.put(name, array)
        return name

    def _fields(self, word: Word) -> Iterator[str]:
        if _BRACES.search(shape := shape_of(word)):
            yield from _counted(shape) or [_BARE_BRACES]
            return
        fields: list[list[Piece]] = [[]]
        for piece in self._pieces(word, quoted=False):
            if piece is _NEXT_ELEMENT:
                fields.append([])
                continue
            texts = self.state.split(piece.text) if piece.splits else [piece.text]
            for index, text in enumerate(texts):
                fields += [[]] if index else []
                if text or piece.quoted or 0 < index < len(texts) - 1:
                    fields[-1].append(piece._replace(text=text))
        for pieces in filter(None, fields):
            text = bounded("".join(piece.text for piece in pieces))
            if "/" in text and any("*" in piece.text for piece in pieces if not piece.quoted):
                yield from self._files(text)
            else:
                yield text

    def _files(self, pattern: str) -> list[str]:
        place = self.state.place
        if mark := first_unknown(place.absolute(pattern)):
            return [mark]
        found = [] if place.container else glob.glob(pattern, root_dir=place.directory)  # noqa: PTH207
        return sorted(found) or [unknown(f"no file here matches {pattern}")]

    def _pieces(self, word: Word, *, quoted: bool, assigning: bool = False) -> Iterator[Piece]:
        shape, index = shape_of(word), 0
        if (_UNREAD if quoted else _UNREAD_BARE).search(shape):  # The grammar took it for text.
            yield Piece(unknown("a quote or $ in it could not be read"), quoted)
        assigned = ASSIGNMENT.match(shape)
        after = f"|(?<=^.{{{assigned.end()}}})|(?<=:)" if assigned else "|(?<=:)" * assigning
        tildes = re.finditer(rf"(?:^{after})~[\w.-]*(?=[/:]|$)", "" if quoted else shape)
        homes = {found.start(): found[0] for found in tildes}
        while index < len(word):
            part = word[index]
            if tilde := homes.get(index):
                home = os.path.expanduser(tilde) if tilde[1:] else self.state.get("HOME")  # noqa: PTH111
                yield Piece(home, quoted=True)
            elif isinstance(part, Node):
                yield from self._part(part, quoted=quoted)
            elif part[1:]:
                yield Piece(part if quoted and part[1] not in '$`"\\' else part[1], quoted=True)
            else:
                yield Piece(part, quoted, splits=part.isspace() and not quoted)
            index += len(tilde or "_")

    def _part(self, node: Node, *, quoted: bool) -> Iterator[Piece]:
        source = text_of(node)
        inside = parts_of(node, node.children[0], node.children[-1]) if node.children else []
        match node.type:
            case _ if source == PLACEHOLDER:
                yield Piece(unknown(f"line {line_of(node)} has a placeholder in < >"), quoted)
            case "string" if not node.children[-1].is_missing:
                yield from self._pieces(inside, quoted=True) if inside else [Piece("", True)]
            case "raw_string" if not (quoted and "$" in source):
                yield Piece(source if quoted else source[1:-1], quoted=True)
            case "ansi_c_string":
                yield Piece(c_unescaped(source[2:-1]), quoted=True)
            case _ if node.has_error:
                yield Piece(unknown(f"line {line_of(node)} cannot be read as shell"), quoted)
            case "command_substitution":
                yield Piece(self.output_of(node).rstrip("\n"), quoted, splits=not quoted)
            case "arithmetic_expansion":
                number = calculated(expression := self.text(inside), self.state)
                for name in re.findall(r"\b[A-Za-z_]\w*", expression):
                    if not (name in self.state.values or first_unknown(number)):
                        self.reading.unset(name)
                yield Piece(number, quoted)
            case "simple_expansion" | "expansion":
                yield from self._parameter(node, quoted=quoted)
            case _:
                yield Piece(needs_running(source), quoted)

    def _parameter(self, node: Node, *, quoted: bool) -> Iterator[Piece]:
        """Expand `$NAME`, or `${NAME[subscript] operator operand}` with a # or ! before it."""
        children, source = node.children[1:], text_of(node)
        prefix = children.pop(0).type if not children[0].is_named and len(children) > 2 else ""
        variable, subscript = children[0], None
        if variable.type == "subscript":
            subscript = parts_of(variable, variable.children[1], variable.children[-1])
            variable = variable.children[0]
        name = text_of(variable)
        whole = name if name in ("@", "*") else shape_of(subscript or [])
        whole = whole if whole in ("@", "*") else ""
        operator = children[1].type if children[2:] else ""
        operand = parts_of(node, children[1], children[-1]) if operator else []

        if prefix == "!" and not whole:
            name, subscript = "".join(self._look_up(name, subscript).values()), None
        array = self._look_up(name, subscript)
        items = [*array] if prefix == "!" and whole else [*array.values()]
        if operator.lstrip(":") in ("-", "=", "+", "?"):
            items = list(map(as_tested, items))
            is_set = any(items) or (bool(items) and operator[0] != ":")
            if mark := first_unknown(*items) or (not items and self.state.hidden):
                items = [mark]
            elif is_set == (operator[-1] == "+"):
                yield from self._otherwise(name, operator[-1], operand, source, quoted=quoted)
                return
            elif not is_set:
                items = [] if whole else [""]
        else:
            items = items if items or whole else [self._unset(name)]
            if prefix == "#":
                items = [first_unknown(*items) or str(len(items if whole else items[0]))]
            elif operator == ":" and whole:
                items = self._sliced([self.name] * (name == whole) + items, operand, source)
            elif operator:
                items = [self._edited(item, operator, operand, source) for item in items]
        if whole == "*":
            items = [self.state.get("IFS", " ")[:1].join(items)] if quoted else items
        for position, item in enumerate(items):
            yield from [_NEXT_ELEMENT] if position else []
            yield Piece(item, quoted, splits=not quoted)

    def _otherwise(
        self, name: str, sign: str, operand: Word, source: str, *, quoted: bool
    ) -> list[Piece]:
        """Expand what `${NAME:-operand}` or its kin gives in place of the variable."""
        operand = ["}" if part == "\\}" else part for part in operand]
        pieces = [Piece("", quoted), *self._pieces(operand, quoted=quoted)]
        text = _required(name, source) if sign == "?" else "".join(each.text for each in pieces)
        if (mark := first_unknown(text)) and sign != "+" and name.isidentifier():
            text = unknown(reason_of(mark)[0], to_set(name))
        if name.isdecimal() and self.state.arguments is None and not text:
            self.reading.warnings.append(f"${name} is not given, so it was read as empty.")
        if sign in "=?":
            self.state.put(name, text)
        is_whole = sign in "=?" or (mark and sign == "-")
        return [Piece(text, quoted, splits=not quoted)] if is_whole else pieces

    def _look_up(self, name: str, subscript: Word | None) -> Array:
        """Find the elements that a name and subscript stand for."""
        arguments, array = self.state.arguments or [], self.state.values.get(name, {})
        if name in ("@", "*"):
            return listed(arguments)
        if name == "#":
            array = {"0": first_unknown(*arguments) or str(len(arguments))}
        elif name == "?":
            array = {"0": first_unknown(str(self.status)) or str(int(not self.status))}
        elif name.isdecimal():
            array = listed([self.name, *arguments][int(name) :][:1])
        elif not (array or name.isidentifier()):
            return {"0": first_unknown(name) or needs_running(f"${name}")}
        if mark := first_unknown(*array):
            return marked(mark)
        if subscript in (["@"], ["*"]):
            is_list = name not in self.state.associative
            return dict(sorted(array.items(), key=lambda pair: int(pair[0]))) if is_list else array
        key = self._key(name, subscript) if subscript else "0"
        if key.startswith("-") and name not in self.state.associative:
            key = str(max(map(int, array), default=0) + 1 + int(key))
        return marked(key) if first_unknown(key) else {key: array[key]} if key in array else {}

    def _key(self, name: str, subscript: Word) -> str:
        text = self.text(subscript)
        return text if name in self.state.associative else calculated(text, self.state)

    def _unset(self, name: str) -> str:
        if name.isdecimal():
            return "" if self.state.arguments is not None else not_given(int(name))
        if self.state.hidden or "u" in self.state.options:
            return self.state.hidden or _required(name, "`set -u`")
        return self.reading.unset(name)

    def _sliced(self, items: list[str], operand: Word, source: str) -> list[str]:
        bounds = [calculated(text, self.state) for text in self.text(operand).split(":")]
        if mark := first_unknown(*bounds) or (bounds[2:] and needs_running(source)):
            return [mark]
        return items[int(bounds[0]) :][: int(bounds[1]) if bounds[1:] else None]

    def _edited(self, value: str, operator: str, operand: Word, source: str) -> str:
        """Expand `${NAME##pattern}` and its kin."""
        if first_unknown(value) or len(value) > _MAX_EDITED:
            return first_unknown(value) or needs_running(source)
        if operator == ":":
            return "".join(self._sliced([*value], operand, source))
        if operator in _CASES and not operand:
            return _CASES[operator](value)
        end = shape_of(operand).find("/", 1) if operator[0] == "/" else -1
        pattern = self.pattern(operand[:end] if end > 0 else operand)
        new = self.text(operand[end + 1 :]) if end > 0 else ""
        if mark := first_unknown(pattern, new):
            return mark
        if operator in ("#", "##", "%", "%%"):
            # The shortest prefix and the longest suffix both end at the first cut that fits.
            cuts = sorted(range(len(value) + 1), reverse=operator in ("##", "%"))
            fits = partial(fnmatch.fnmatchcase, pat=pattern)
            if operator[0] == "#":
                return next((value[cut:] for cut in cuts if fits(value[:cut])), value)
            return next((value[:cut] for cut in cuts if fits(value[cut:])), value)
        if operator not in ("/", "//") or not pattern or pattern.count("*") > 1 or "&" in new:
            return needs_running(source)
        regex = fnmatch.translate(pattern)[:-2]  # without the anchor at its end
        return re.sub(regex, lambda _: new, value, count=operator == "/")


def c_unescaped(text: str) -> str:
    return re.sub(C_ESCAPE, lambda each: codecs.decode(each[0], "unicode_escape").strip("\0"), text)


def _required(name: str, cause: str) -> str:
    if name.isdecimal():
        return argument(int(name))
    return unknown(f"${name} is not set, and the script has {cause}", to_set(name))


def _counted(shape: str) -> list[str]:
    """List the numbers that a word such as `{1..4}` stands for."""
    if not (ends := _RANGE.fullmatch(shape)):
        return []
    first, last = map(int, ends.groups())
    numbers = range(first, last + 1) or range(first, last - 1, -1)
    return list(map(str, numbers)) if len(numbers) <= 1000 else [needs_running(shape)]
