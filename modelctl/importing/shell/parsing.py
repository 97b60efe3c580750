"""Parse a script with tree-sitter's grammar of Bash, and read the nodes of its tree.

The grammar misreads some valid lines, which must not hide or alter a launch on another. So such
lines are spelled another way, and the script is parsed again.
"""

import re
from collections.abc import Iterator

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from modelctl.errors import BadInput
from modelctl.importing.shell.expansion import PLACEHOLDER, end_of_first_line

_RESPELLINGS = {
    r"(?<=\s)` *#[^`\n]*`": "",  # how a comment is put inside a continued line
    r"(?m)^([ \t]*for \w+) do\b": r"\1; do",
    r"(?<!\S)\[ ((?:[^][\n]* )?(?:\\[(<>]|~) [^][\n]*) \](?=[\s;])": r"test \1",
}
# A line that the grammar rejects is cut to its command's name, unless it may matter.
_EXPENDABLE = re.compile(
    rb"(?!.*(?:vllm|docker|podman|<<|[;&|{(]\s*(?:\w+\+?=|(?:export|unset|source|cd|\.) )))"
    rb"(\s*(?:(?:if|elif|while|until) )?+(?!for |case )[\w./][\w./-]*) .*?(; *(?:then|do)| \\)?"
)
_BRACKETED = re.compile(rb"<\w[^<>\n;|&\"']*(?<! )>")
_MAX_PASSES = 16

_SIMPLE = ("command", "declaration_command", "unset_command", "test_command", "variable_assignment")


def parse(text: str) -> Node:
    parser = Parser(Language(tree_sitter_bash.language()))
    for pattern, spelling in _RESPELLINGS.items():
        text = re.sub(pattern, spelling, text)
    source = _with_placeholders_marked(f"{text}\n".encode(errors="replace"), parser)
    for _ in range(_MAX_PASSES):
        root = parser.parse(source).root_node
        fault, run_on = _fault_in(root), dict(_run_on(root))
        comes_first = fault and all(fault.start_byte <= end for end in run_on)
        if fault and comes_first and (repaired := _repaired(source, fault.start_point[0])):
            source = repaired
        elif run_on:
            for end in sorted(run_on, reverse=True):
                operand = b'""' * source.endswith((b"==", b"=~"), 0, end)  # It awaits one.
                source = source[:end] + operand + b";" + source[end:]
        elif root.is_error:  # Its statements have lost their nesting.
            break
        else:
            return root  # A fault counts only if the script gets that far.
    raise unreadable(fault or next(iter(run_on.values()), root))


def _with_placeholders_marked(source: bytes, parser: Parser) -> bytes:
    """Respell each unquoted <KEY>, which a shell takes for two redirections."""
    root = parser.parse(source).root_node

    def marked(found: re.Match[bytes]) -> bytes:
        token = root.descendant_for_byte_range(found.start(), found.start() + 1)
        if token is None or token.type != "<":
            return found[0]
        return f"{PLACEHOLDER}{line_of(token)})".encode()

    return _BRACKETED.sub(marked, source)


def _run_on(node: Node) -> Iterator[tuple[int, Node]]:
    """Find commands that took in the next line, as after `a | b | c`, and where each should end."""
    if not (is_simple(node) or node.type == "file_redirect"):
        for child in node.children:
            yield from _run_on(child)
    elif node.type != "test_command" and (end := end_of_first_line(text := text_of(node))):
        yield node.start_byte + len(text[:end].encode()), node


def _fault_in(node: Node) -> Node | None:
    """Find the first syntax error outside simple commands, whose words are read separately."""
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


def is_simple(node: Node) -> bool:
    return node.type.removesuffix("s") in _SIMPLE


def unreadable(node: Node) -> BadInput:
    hint = "If a shell does accept it, import a copy with just the launch."
    return BadInput(f"Line {line_of(node)} cannot be read as shell.", hint)


def text_of(node: Node) -> str:
    return (node.text or b"").decode()


def line_of(node: Node) -> int:
    return node.start_point[0] + 1


def command_text(node: Node) -> str:
    """Give a command with its redirections, under which the grammar files any later arguments."""
    last, parent = node, node.parent
    while parent and parent.type in ("list", "pipeline") and last.next_named_sibling is None:
        last = parent
        parent = last.parent
    if parent is None or parent.type != "redirected_statement":
        return text_of(node)
    redirections = [child for child in parent.children if child.type == "file_redirect"]
    return " ".join(map(text_of, [node, *redirections]))


def chain_of(node: Node) -> list[tuple[str, Node]]:
    """List the commands of `a && b || c`, each with the operator before it."""
    links = []
    while node.type == "list":
        joiner = next(child.type for child in node.children if not child.is_named)
        links.append((joiner, node.named_children[-1]))
        node = node.named_children[0]
    return [("&&", node), *reversed(links)]
