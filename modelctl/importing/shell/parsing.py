"""Parse a script with tree-sitter's grammar of Bash, and read its tree as the shell would.

The grammar is made for editors. It is sure of where each quotation and expansion lies, but not of
where a word ends or whose a redirection is, so `words_of` and `chain_of` regroup its nodes. A valid
line that it misreads is spelled another way, and the script is parsed again.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from modelctl.errors import BadInput

Word = list[str | Node]
"""Its characters, each with any backslash before it, and its quotations and expansions."""

PLACEHOLDER = "$(placeholder)"
"""How a <KEY> is spelled for the grammar. Its text is not kept, since it may be the key."""

_PARTS = {
    *("string", "raw_string", "ansi_c_string", "array", "simple_expansion", "expansion"),
    *("command_substitution", "process_substitution", "arithmetic_expansion"),
}
_REDIRECTIONS = {"file_redirect", "heredoc_redirect", "herestring_redirect"}
_GROUPS = {"list", "pipeline", "redirected_statement", "negated_command"}
_SIMPLE = {"command", "declaration_command", "unset_command", "test_command", "variable_assignment"}
_BLANKS = (" ", "\t", "\n")

_RESPELLINGS = {
    r"(?<=\s)` *#[^`\n]*`": "",  # how a comment is put inside a continued line
    "\0": "\ue001",  # of an unknown value's mark
    r"(\$\{\w+:?[-=+])\{": "\\1\ue002",  # JSON as a default
    r"(?<!\\)\\\}": "\ue003",
    r"(?<!\S)!(?= +(\{\s|\(\())": "\ue004 |",  # before a compound command
    r"(?m)^([ \t]*for \w+) do\b": r"\1; do",
    r"(?<!\S)\[ ((?:[^][\n]* )?(?:\\[(<>]|~) [^][\n]*) \](?=[\s;])": r"test \1",
}
# A line that the grammar rejects is cut to its command's name, unless it may matter.
_EXPENDABLE = re.compile(
    rb"(?!.*(?:vllm|sglang|docker|podman|<<|[;&|{(]\s*(?:\w+\+?=|(?:export|unset|source|cd|\.) )))"
    rb"(\s*(?:(?:if|elif|while|until) )?+(?!for |case )[\w./][\w./-]*) .*?(; *(?:then|do)| \\)?"
)
_BRACKETED = re.compile(rb"<\w[^<>\n;|&\"']*(?<! )>")
_MAX_PASSES = 16
_VARIABLE = re.compile(rb"\$([A-Za-z_]\w*|\d)")
# Text that trips the grammar is parsed as private-use characters, and read back as it was.
_STAND_INS = {"\ue001": "\0", "\ue002": "{", "\ue003": "\\}", "\ue004": "!"}


@dataclass
class Command:
    """A simple or compound command, with its redirections."""

    node: Node
    redirections: list[Node] = field(default_factory=list)


@dataclass
class Pipeline:
    """One link of `a && b | c || d`."""

    joiner: str = "&&"
    negated: bool = False
    commands: list[Command] = field(default_factory=list)


def parse(text: str) -> Node:
    for pattern, spelling in _RESPELLINGS.items():
        text = re.sub(pattern, spelling, text)
    source = _with_placeholders_marked(f"{text}\n".encode(errors="replace"))
    for _ in range(_MAX_PASSES):
        root = tree_of(source)
        fault, misread = _fault_in(root), sorted(set(_misread(root, source)), reverse=True)
        comes_first = fault and all(fault.start_byte <= start for start, *_ in misread)
        if fault and comes_first and (repaired := _repaired(source, fault.start_point[0])):
            source = repaired
        elif misread:
            for start, end, respelled in misread:
                source = source[:start] + respelled + source[end:]
        elif root.is_error:  # Its statements have lost their nesting.
            break
        else:
            return root  # A fault counts only if the script gets that far.
    raise unreadable(fault or root)


def tree_of(source: bytes) -> Node:
    return _parser().parse(source).root_node


def chain_of(node: Node) -> list[Pipeline]:
    """Group a statement's commands by the shell's precedence."""
    chain = [Pipeline()]
    for token in _tokens(node):
        if token.type in ("&&", "||"):
            chain.append(Pipeline(token.type))
        elif text_of(token) == "!":
            chain[-1].negated = True
        elif token.type in _REDIRECTIONS:
            chain[-1].commands = chain[-1].commands or [Command(token)]
            chain[-1].commands[-1].redirections.append(token)
        elif token.is_named and token.type != "comment":
            chain[-1].commands.append(Command(token))
    return chain


def parts_of(node: Node, after: Node | None = None, before: Node | None = None) -> Word:
    """List the characters, quotations and expansions of a node, or those between two inside it."""
    source, base = node.text or b"", node.start_byte
    start, end = after.end_byte if after else base, _start_of(before) if before else node.end_byte
    parts: Word = []
    for inner in _inner_parts(node) if after or node.type not in _PARTS else [node]:
        if start <= _start_of(inner) and inner.end_byte <= end:
            parts += [*_characters(source[start - base : _start_of(inner) - base]), inner]
            start = inner.end_byte
    return parts + _characters(source[start - base : end - base])


def words_of(parts: Word) -> list[Word]:
    """Cut parts into words at their blanks, and drop comments and redirections."""
    words: list[Word] = [[]]
    in_comment = False
    for part in parts:
        in_comment = (in_comment and part != "\n") or (part == "#" and not words[-1])
        if in_comment or part in _BLANKS or (isinstance(part, Node) and part.type in _REDIRECTIONS):
            words.append([])
        else:
            words[-1].append(part)
    return list(filter(None, words))


def shape_of(word: Word) -> str:
    """Give a word's bare characters, which alone can be syntax, with a \\1 for each other part."""
    return "".join(part if isinstance(part, str) and len(part) == 1 else "\1" for part in word)


def redirection_of(node: Node) -> tuple[str, Word, list[Word]]:
    """Give a redirection's operator and operand, and the arguments that the grammar files there."""
    operator = next(child for child in node.children if not child.is_named)
    name = "".join(map(text_of, node.children[: node.children.index(operator) + 1]))
    if node.type == "heredoc_redirect":
        return name, [], list(map(parts_of, node.children_by_field_name("argument")))
    words = words_of(parts_of(node, operator))
    return (name, words[0], words[1:]) if words and not name.endswith("-") else (name, [], words)


def is_simple(node: Node) -> bool:
    return node.type.removesuffix("s") in _SIMPLE


def text_of(node: Node) -> str:
    return decoded((node.text or b"")[_start_of(node) - node.start_byte :])


def decoded(source: bytes | None) -> str:
    return (source or b"").decode().replace("\ue004 |", "!").translate(str.maketrans(_STAND_INS))


def line_of(node: Node) -> int:
    return node.start_point[0] + 1


def unreadable(node: Node) -> BadInput:
    hint = "If a shell does accept it, import a copy with just the launch."
    return BadInput(f"Line {line_of(node)} cannot be read as shell.", hint)


@cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_bash.language()))


def _start_of(node: Node) -> int:
    """Find where a node begins. In a quotation, its first token takes in the blanks before it."""
    return node.end_byte - len((node.text or b"").lstrip(b" \t\n\\"))


def _tokens(node: Node) -> Iterator[Node]:
    if node.type in _GROUPS:
        yield from (token for child in node.children for token in _tokens(child))
        return
    yield node
    if is_simple(node):
        yield from (child for child in node.children if child.type in _REDIRECTIONS)
    elif node.type == "heredoc_redirect":  # It holds the rest of its line.
        for index, child in enumerate(node.children):
            role = node.field_name_for_child(index)
            if role in ("redirect", "operator", "right") or child.type == "pipeline":
                yield from _tokens(child)


def _inner_parts(node: Node) -> Iterator[Node]:
    for child in node.children:
        is_part = child.type in _PARTS or child.type in _REDIRECTIONS
        yield from [child] if is_part else _inner_parts(child)


def _characters(source: bytes) -> Word:
    return [each for each in re.findall(r"\\.|.", decoded(source), re.S) if each != "\\\n"]


def _with_placeholders_marked(source: bytes) -> bytes:
    """Respell each unquoted <KEY>, which a shell takes for two redirections."""
    root = tree_of(source)

    def marked(found: re.Match[bytes]) -> bytes:
        token = root.descendant_for_byte_range(found.start(), found.start() + 1)
        return PLACEHOLDER.encode() if token and token.type == "<" else found[0]

    return _BRACKETED.sub(marked, source)


def _misread(node: Node, source: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Find what the grammar misreads: where it begins and ends, and how else to spell it."""
    text, base = node.text or b"", node.start_byte
    if node.type == "$" and (name := _VARIABLE.match(source, node.end_byte - 1)):
        if not (
            node.next_sibling
            and node.next_sibling.byte_range == name.span(1)
            and node.parent
            and node.parent.type == "simple_expansion"
        ):
            yield *name.span(), b"${%s}" % name[1]
    elif node.type in ("command", "declaration_command", "unset_command", "file_redirect"):
        bare = bytearray(text)
        for inner in _inner_parts(node):
            start, end = _start_of(inner) - base, inner.end_byte - base
            bare[start:end] = b"_" * (end - start)
        # It took in the next line, as after `a | b | c`.
        if line := re.match(rb"((?:\\.|[^\\\n])*?)(?:(?:[ \t]|\\\n)+#[^\n]*)?\n", bare, re.S):
            operand = b'""' * line[1].endswith((b"==", b"=~"))  # It awaits one.
            yield base + line.end(1), base + line.end(1), operand + b";"
    for child in node.children:
        yield from _misread(child, source)


def _fault_in(node: Node) -> Node | None:
    """Find the first syntax error outside simple commands, where it spoils only a word."""
    if not node.has_error or is_simple(node):
        return None
    inner = next(filter(None, map(_fault_in, node.children)), None)
    return inner or (node if node.is_error else None)


def _repaired(source: bytes, row: int) -> bytes | None:
    lines = source.split(b"\n")
    parts = _EXPENDABLE.fullmatch(lines[row])
    if not parts or b"$(...)" in lines[row] or (row and lines[row - 1].endswith(b"\\")):
        return None
    lines[row] = parts.expand(rb"\1 $(...)\2")
    return b"\n".join(lines)
