"""Reading a runtime's log: how far a start has come, and what first went wrong."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_PROCESS = r"(?:\([\w ]+ pid=\d+\) |\[rank\d+\]: ?|\[\d{4}-\d\d-\d\d [^\]]*\] )*"
_PREFIX = re.compile(rf"{_PROCESS}(?:(?P<level>[A-Z]+) \d\d-\d\d [\d:]+ \[[^\]]*\] ?)?")
_ERROR = re.compile(r"(?:[\w.]*(?:Error|Exception)\b(?::|$)|(?:[\w ]+: )?error: |ERROR: +\[Errno)")
_NOT_ERRORS = ("DEBUG", "INFO", "WARNING")
_LONGEST_CAUSE = 1000


class KnownFailure(NamedTuple):
    """`cause` and `fix` may use the pattern's named groups, and `{name}` for the server's."""

    code: str
    pattern: str
    cause: str
    fix: str


class Failure(NamedTuple):
    code: str
    cause: str
    fix: str | None = None


def phase_reached(log: str, phases: Mapping[str, str]) -> str | None:
    return next((name for name in reversed(list(phases)) if re.search(phases[name], log)), None)


def first_failure(log: str, known: Sequence[KnownFailure], name: str) -> Failure | None:
    """The last traceback only says that a child process died. The first error says why."""
    lines = list(_serious_lines(log))
    for number, line in enumerate(lines):
        if not _ERROR.match(line):
            continue
        # An error's text can run on, and its cause can be wrapped in the next exception.
        following = "\n".join(lines[number : number + 60])
        for failure in known:
            if found := re.search(failure.pattern, following):
                values = {"name": name, **found.groupdict()}
                cause, fix = failure.cause.format(**values), failure.fix.format(**values)
                return Failure(failure.code, f"{cause}\n  {_line_at(following, found)}", fix)
        return Failure("runtime-error", _message(lines[number:]))
    return None


def _serious_lines(log: str) -> Iterable[str]:
    """Lines without their prefixes. A traceback logged as a warning was survived."""
    for line in _COLOUR.sub("", log).splitlines():
        prefix = _PREFIX.match(line)
        if prefix and prefix["level"] not in _NOT_ERRORS:
            yield line[prefix.end() :]


def _line_at(text: str, found: re.Match[str]) -> str:
    start = text.rfind("\n", 0, found.start()) + 1
    return text[start:].partition("\n")[0].strip()[:_LONGEST_CAUSE]


def _message(lines: list[str]) -> str:
    # Pydantic's first line only counts the errors that follow it.
    wanted = lines[:3] if "validation error" in lines[0] else lines[:1]
    text = " ".join(line.strip() for line in wanted if "For further information" not in line)
    return text.partition(" [type=")[0][:_LONGEST_CAUSE]
