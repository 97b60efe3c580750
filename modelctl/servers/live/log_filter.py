"""Copies a server's output to its logs, without the secrets that it was launched with.

vLLM logs its arguments, and an error may quote a URL's login. This file runs beside the server as
`python log_filter.py [FILE]`, and so imports nothing of modelctl's. It is also `tee`.
"""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress

SECRETS_VARIABLE = "MODELCTL_LOG_SECRETS"

_MASK = b"********"
_SHORTEST_ANYWHERE = 8
"""A shorter secret may be a word or a number of the log, so it is masked only as a quoted value."""

_SHORTEST = 3
_CHUNK_BYTES = 2**16


def masker(secrets: Iterable[str]) -> Callable[[bytes], bytes]:
    """Make a function that masks secrets in whole lines, also as Python and JSON escape them."""
    lines = {line.strip() for secret in secrets for line in secret.splitlines()}
    patterns = [
        _pattern(spelling, anywhere=len(line) >= _SHORTEST_ANYWHERE)
        for line in sorted(lines, key=len, reverse=True)
        if len(line) >= _SHORTEST
        for spelling in {line, repr(line)[1:-1], json.dumps(line)[1:-1]}
    ]
    pattern = re.compile("|".join(patterns).encode(errors="replace"))
    return lambda text: pattern.sub(_MASK, text) if patterns else text


def _pattern(secret: str, *, anywhere: bool) -> str:
    """Match a secret under any layers of quoting, each of which adds backslashes."""
    pieces = re.split(r"""\\+|(?=["'])""", secret)
    found = r"\\*".join(map(re.escape, filter(None, pieces))) or re.escape(secret)
    return found if anywhere else rf"""(?<=["':=/ ]){found}(?=["'@&\\])"""


def _copy(outputs: list[int], mask: Callable[[bytes], bytes]) -> None:
    held = b""
    while chunk := os.read(0, _CHUNK_BYTES):
        held += chunk
        end = max(held.rfind(b"\n"), held.rfind(b"\r")) + 1  # a read can end inside a secret
        _write(outputs, mask(held[:end]))
        held = held[end:]
    _write(outputs, mask(held))


def _write(outputs: list[int], text: bytes) -> None:
    for output in outputs:
        rest = text
        with suppress(OSError):  # a full disk or a closed terminal must not end the server
            while rest:
                rest = rest[os.write(output, rest) :]


if __name__ == "__main__":
    _outputs = [1]
    for _path in sys.argv[1:]:
        with suppress(OSError):
            _outputs.append(os.open(_path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600))
    _copy(_outputs, masker(json.loads(os.environ[SECRETS_VARIABLE])))
