"""Mark the values that cannot be known without running something.

A script may hold many that do not matter, such as a dated log file. So each travels inside the text
as a mark that carries its reason and remedy, and is an error only if it reaches the launch.
"""

import re
from collections.abc import Iterable

from modelctl.errors import BadInput
from modelctl.runtimes.secrets import masked_text

IN_A_COPY = "Write the value in its place, in a copy of the file, and import the copy."
GIVE_ARGUMENTS = "Give the script's arguments after the file: modelctl import FILE -- ARGUMENT..."

_MARK = re.compile("\0(-?)([0-9a-f]*)\0")  # No file that we accept holds a NUL.


def unknown(reason: str, hint: str = IN_A_COPY) -> str:
    return "\0" + f"{reason}\0{hint}".encode(errors="replace").hex() + "\0"


def needs_running(source: str) -> str:
    return unknown(f"{source} cannot be known without running it")


def to_set(variable: str) -> str:
    return f"Set it for the import: {variable}=VALUE modelctl import FILE"


def argument(number: int) -> str:
    return unknown(f"${number} is an argument that the script is given", GIVE_ARGUMENTS)


def not_given(number: int) -> str:
    """Mark an argument that is missing. A script may test for it, but a launch cannot use it."""
    return f"\0-{argument(number)[1:]}"


def as_tested(text: str) -> str:
    """Give a value as the script's own tests see it, to which a missing argument is empty."""
    return _MARK.sub(lambda mark: "" if mark[1] else mark[0], text)


def first_unknown(*texts: str) -> str | None:
    return next((f"\0{mark[2]}\0" for text in texts if (mark := _MARK.search(text))), None)


def reason_of(mark: str) -> tuple[str, str]:
    """Say why a value is unknown, and what to do about it."""
    reason, _, hint = bytes.fromhex(mark.strip("\0")).decode().partition("\0")
    return masked_text(reason), hint


def require_known(texts: Iterable[str]) -> None:
    if mark := first_unknown(*texts):
        reason, hint = reason_of(mark)
        raise BadInput(f"The launch cannot be read: {reason}.", hint, code="unknown-value")
