"""A script's syntax tree, from tree-sitter's grammar of Bash."""

import re

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

# `# like this` is how a comment is put inside a continued line. The grammar trips over it.
_INLINE_COMMENT = re.compile(r"(?<=\s)` *#[^`\n]*`")


def parse(text: str) -> Node:
    parser = Parser(Language(tree_sitter_bash.language()))
    return parser.parse(f"{_INLINE_COMMENT.sub('', text)}\n".encode(errors="replace")).root_node


def text_of(node: Node) -> str:
    return (node.text or b"").decode()


def line_of(node: Node) -> int:
    return node.start_point[0] + 1


def command_text(node: Node) -> str:
    """With its redirections, since the grammar files the arguments after one under it."""
    last, parent = node, node.parent
    while parent and parent.type in ("list", "pipeline") and last.next_named_sibling is None:
        last = parent
        parent = last.parent
    if parent is None or parent.type != "redirected_statement":
        return text_of(node)
    redirections = [child for child in parent.children if child.type == "file_redirect"]
    return " ".join(map(text_of, [node, *redirections]))


def chain_of(node: Node) -> list[tuple[str, Node]]:
    """The commands of `a && b || c`, each with the operator before it."""
    links = []
    while node.type == "list":
        joiner = next(child.type for child in node.children if not child.is_named)
        links.append((joiner, node.named_children[-1]))
        node = node.named_children[0]
    return [("&&", node), *reversed(links)]
