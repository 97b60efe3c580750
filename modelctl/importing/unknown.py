"""Mark the values that cannot be known without running something.

A script may hold many that do not matter, such as a dated log file. So each travels inside the text
as a mark that carries its reason, and is an error only if it reaches the launch.
"""

import re
from collections.abc import Iterable

from modelctl.errors import BadInput
from modelctl.runtimes.secrets import masked_text

_MARK = re.compile("\0([0-9a-f]*)\0")  # No file that we accept holds a NUL.


def unknown(reason: str) -> str:
    return f"\0{reason.encode(errors='replace').hex()}\0"


def needs_running(source: str) -> str:
    return unknown(f"{source} cannot be known without running it")


def first_unknown(*texts: str) -> str | None:
    return next((mark[0] for text in texts if (mark := _MARK.search(text))), None)


def require_known(texts: Iterable[str]) -> None:
    if mark := first_unknown(*texts):
        reason = masked_text(bytes.fromhex(mark.strip("\0")).decode())
        hint = "Write the value in its place, in a copy of the file, and import the copy."
        raise BadInput(f"The launch cannot be read: {reason}.", hint, code="unknown-value")
