"""One log for each invocation of a server. The one before it is kept too."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

from modelctl import paths
from modelctl.runtimes.secrets import is_secret, masked_text, secrets_in
from modelctl.servers.definition.launch import Launch
from modelctl.servers.live.log_filter import masker

_SCANNED_BYTES = 4 * 2**20


def path_of(name: str, *, previous: bool = False) -> Path:
    path = paths.log_file(name)
    return path.with_name("previous.log") if previous else path


def secrets_of(launch: Launch) -> set[str]:
    """Collect the keys, tokens and passwords of a launch, which no log may show."""
    server = launch.server
    found = {*secrets_in("", server.model), *filter(None, [launch.api_key])}
    for name, value in server.flags.items():
        found.update(secrets_in(name, value))
    for name, value in launch.env.items():
        if is_secret(name, value) and not os.access(value, os.F_OK):  # as HF_TOKEN_PATH is a file
            found.update(set(secrets_in(name, value)) or [value])
    return found


def redactor(launch: Launch | None) -> Callable[[bytes], bytes]:
    """Return a function that masks a log as it is read, since an older modelctl masked nothing."""
    mask = masker(secrets_of(launch) if launch else [])

    def redact(text: bytes) -> bytes:
        shown = masked_text(mask(text).decode(errors="surrogateescape"))
        return shown.encode(errors="surrogateescape")

    return redact


def rotate(name: str) -> None:
    path = path_of(name)
    if path.exists() and path.stat().st_size:
        path.replace(path_of(name, previous=True))
    path.touch(0o600)


def tail(name: str) -> str:
    return _read(path_of(name), from_end=True)


def head(name: str) -> str:
    return _read(path_of(name), from_end=False)


def lines(path: Path, *, last: int | None, follow: bool) -> Iterator[bytes]:
    """Yield a log's lines. With `follow`, go on as it grows, and into the next invocation's."""
    held = b""
    for piece in _pieces(path, last=last, follow=follow):
        # Half a line waits for its rest, since half a secret would not be recognised.
        held += piece
        if end := max(held.rfind(b"\n"), held.rfind(b"\r")) + 1:
            yield held[:end]
            held = held[end:]
    yield held


def _pieces(path: Path, *, last: int | None, follow: bool) -> Iterator[bytes]:
    while True:
        with path.open("rb") as file:
            yield from file if last is None else deque(file, maxlen=last)
            while follow and _still_current(path, file.fileno()):
                if os.fstat(file.fileno()).st_size < file.tell():  # logrotate's copytruncate
                    file.seek(0)
                yield from file
                time.sleep(0.1)
            yield from file
        if not follow:
            return
        last = None


def _still_current(path: Path, descriptor: int) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    except FileNotFoundError:  # between two invocations
        return True


def _read(path: Path, *, from_end: bool) -> str:
    if not path.exists():
        return ""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _SCANNED_BYTES) if from_end else 0)
        return file.read(_SCANNED_BYTES).decode(errors="replace")
