"""Answer a script's tests, and work out its arithmetic."""

import operator
import os
import re
from collections.abc import Callable
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial

from tree_sitter import Node

from modelctl.importing.calls import Call
from modelctl.importing.shell.parsing import text_of, tree_of
from modelctl.importing.shell.state import ShellState
from modelctl.importing.unknown import as_tested, first_unknown, needs_running

Status = bool | str
"""Whether a command succeeds, or the mark of why that is not known."""

_CLASSES = {"space": " \t\n\r", "blank": " \t", "digit": "0-9", "lower": "a-z", "upper": "A-Z"}
_CLASSES |= {"alpha": "A-Za-z", "alnum": "0-9A-Za-z"}

_FILE_TESTS: dict[str, Callable[[str], bool]] = {
    **{"-e": os.path.exists, "-f": os.path.isfile, "-d": os.path.isdir},
    "-L": os.path.islink,
    "-s": lambda path: os.path.isfile(path) and os.path.getsize(path) > 0,  # noqa: PTH113, PTH202
    "-r": lambda path: os.access(path, os.R_OK),
    "-w": lambda path: os.access(path, os.W_OK),
    "-x": lambda path: os.access(path, os.X_OK),
}
_ORDERINGS = {"-eq": "==", "-ne": "!=", "-lt": "<", "-le": "<=", "-gt": ">", "-ge": ">="}
OPERATORS: dict[str, Callable[[int, int], int]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "==": operator.eq},
    **{"!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    "/": lambda a, b: abs(a) // abs(b) * (1 if a * b >= 0 else -1),
    "%": lambda a, b: abs(a) % abs(b) * (1 if a >= 0 else -1),
    "**": lambda a, b: a ** range(64)[b],
}


def holds(words: list[str], place: Call, doubt: str, *, patterns: bool = False) -> Status:
    """Answer as `test` or `[` would, or with `patterns` as `[[` would."""
    part = partial(holds, place=place, doubt=doubt, patterns=patterns)
    joiners = {"||": True, "&&": False} if patterns else {"-o": True, "-a": False}
    for joiner, decisive in joiners.items():
        for index, word in enumerate(words[1:-1], 1):
            if word == joiner and words[:index].count("(") == words[:index].count(")"):
                halves = [part(words[:index]), part(words[index + 1 :])]
                doubts = (half for half in halves if isinstance(half, str))
                return decisive if decisive in halves else next(doubts, not decisive)
    words = list(map(as_tested, words))
    match words:
        case ["!", _, *_] if words[1:-1] not in (["="], ["=="], ["!="]):
            return negated(part(words[1:]))
        case ["(", *inner, ")"]:
            return part(inner)
        case _ if mark := first_unknown(*words):
            return mark
        case [] | [_]:
            return any(words)
        case ["-n" | "-z" as test, text]:
            return bool(text) == (test == "-n")
        case ["-t", _]:  # A server has no terminal.
            return False
        case [test, name] if test in _FILE_TESTS and (path := place.host_path(name)):
            return first_unknown(str(path)) or (bool(name) and _FILE_TESTS[test](str(path)))
        case [left, "=" | "==" | "!=" as test, right]:
            return (fnmatchcase(left, right) if patterns else left == right) == (test != "!=")
        case [left, "=~", right]:
            with suppress(re.error):
                return bool(re.search(with_classes(right), left))
        case [left, test, right] if test in _ORDERINGS:
            try:
                numbers = (int(each or 0) if patterns else int(each) for each in (left, right))
                return bool(OPERATORS[_ORDERINGS[test]](*numbers))
            except ValueError:
                return doubt if patterns else False
        case [test, _] if test in ("=", "==", "!=", *_ORDERINGS):
            return False  # An unquoted variable was empty, which is an error.
    return doubt


def negated(status: Status) -> Status:
    return status if isinstance(status, str) else not status


def with_classes(pattern: str) -> str:
    """Spell out the classes such as [:digit:], which Python does not know."""
    return re.sub(r"\[:(\w+):\]", lambda found: _CLASSES.get(found[1], found[0]), pattern)


def calculated(expression: str, state: ShellState) -> str:
    """Work out `$((expression))`, whose own expansions have been made."""
    if mark := first_unknown(expression):
        return mark
    root = tree_of(f"(({expression.strip() or 0}))".encode())
    names = re.findall(r"[A-Za-z_]\w*", expression)
    with suppress(ArithmeticError, LookupError, ValueError):
        if not root.has_error:
            return [str(_number(each, state)) for each in root.children[0].named_children][-1]
    mark = first_unknown(*map(state.get, names)) or needs_running(f"$(({expression}))")
    for name in names if re.search(r"(?<![=!<>])=(?!=)|<<=|>>=|\+\+|--", expression) else []:
        state.put(name, mark)  # It may have been assigned.
    return mark


def _number(node: Node, state: ShellState) -> int:
    value, operands = partial(_number, state=state), node.named_children

    def assigned(number: int) -> int:
        state.put(text_of(operands[0]), str(number))
        return number

    match [None if child.is_named else child.type for child in node.children]:
        case []:
            text = text_of(node)
            text = state.get(text, state.hidden or "") if text.isidentifier() else text
            return int(text.strip() or "0", 0)
        case ["(", None, ")"]:
            return value(operands[0])
        case ["-", None]:
            return -value(operands[0])
        case ["++" | "--" as step, None]:
            return assigned(OPERATORS[step[0]](value(operands[0]), 1))
        case [None, "++" | "--" as step]:
            assigned(OPERATORS[step[0]](before := value(operands[0]), 1))
            return before
        case [None, "=", None]:
            return assigned(value(operands[1]))
        case [None, "+=" | "-=" as sign, None]:
            return assigned(OPERATORS[sign[0]](*map(value, operands)))
        case [None, str(sign), None]:
            if abs(number := OPERATORS[sign](*map(value, operands))) < 2**63:
                return int(number)
    raise ValueError(node.type)
