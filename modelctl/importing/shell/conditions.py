"""What `test`, `[` and `[[` would answer. None is an answer that cannot be known."""

import operator
import os
from fnmatch import fnmatchcase

from modelctl.importing.calls import Call
from modelctl.importing.unknown import first_unknown

_ORDERINGS = ("eq", "ne", "lt", "le", "gt", "ge")


def holds(words: list[str], place: Call, *, patterns: bool = False) -> bool | None:
    for joiners, decisive in ((("||", "-o"), True), (("&&", "-a"), False)):
        for index, word in enumerate(words[1:-1], 1):
            if word in joiners:
                halves = (words[:index], words[index + 1 :])
                answers = {holds(half, place, patterns=patterns) for half in halves}
                return (
                    decisive if decisive in answers else None if None in answers else not decisive
                )
    if first_unknown(*words):
        return None
    match words:
        case ["!", _, *_]:
            return negated(holds(words[1:], place, patterns=patterns))
        case [] | [_]:
            return any(words)
        case ["-n" | "-z" as test, text]:
            return bool(text) == (test == "-n")
        case ["-e" | "-f" | "-d" | "-r" | "-s" | "-x", name]:
            path = place.host_path(name)
            return bool(name) and os.access(path, os.F_OK) if path else None
        case [left, "=" | "==" | "!=" as test, right]:
            return (fnmatchcase(left, right) if patterns else left == right) == (test != "!=")
        case [left, test, right] if (
            test[1:] in _ORDERINGS and left.isdecimal() and right.isdecimal()
        ):
            return bool(getattr(operator, test[1:])(int(left), int(right)))
    return None


def negated(answer: bool | None) -> bool | None:
    return None if answer is None else not answer
