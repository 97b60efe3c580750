"""Reading the nodes of a script's syntax tree."""

from tree_sitter import Node

from modelctl.errors import BadInput

_SIMPLE = ("command", "declaration_command", "unset_command", "test_command", "variable_assignment")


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
