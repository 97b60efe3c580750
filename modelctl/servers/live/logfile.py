"""Reading the log of a server's invocation, across its parts. The one before it is kept too."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from modelctl import paths
from modelctl.runtimes.secrets import is_secret, masked_text, secrets_in
from modelctl.servers import locks
from modelctl.servers.definition.launch import Launch
from modelctl.servers.live.log_filter import full_parts, masker

GAP = b"modelctl: Lines are missing here, since the log was rotated and its old parts deleted.\n"
"""Stands among a log's lines for the parts that are gone."""

_SCANNED_BYTES = 4 * 2**20
_LAST_WORDS_SECONDS = 2.0


def path_of(name: str, *, previous: bool = False) -> Path:
    path = paths.log_file(name)
    return path.with_name("previous.log") if previous else path


def secrets_of(launch: Launch) -> set[str]:
    """Collect the keys, tokens and passwords of a launch, which no log may show."""
    server = launch.server
    found = {*secrets_in("", server.model), *filter(None, [launch.api_key, launch.owner_key])}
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


def files_of(name: str, *, previous: bool = False) -> list[Path]:
    path = path_of(name, previous=previous)
    return [*full_parts(path).values(), *[path] * path.exists()]


def rotate(name: str) -> None:
    """Begin an invocation's log, and keep the last one as the previous."""
    path, files = path_of(name), files_of(name)
    with suppress(OSError):  # a full disk must not keep a server from coming back
        if any(file.stat().st_size for file in files):
            for file in files_of(name, previous=True):
                file.unlink()
            previous = path_of(name, previous=True)
            for file in files:
                file.replace(previous.with_name(file.name.replace(path.name, previous.name)))
        path.touch(0o600)


def note(name: str, text: str) -> None:
    """Add a line of modelctl's own to a server's log."""
    with suppress(OSError), path_of(name).open("a") as log:
        log.write(f"modelctl: {text}\n")


def await_last_words(name: str) -> None:
    """Wait until all that a dead server wrote is in its log. A worker may keep that open."""
    deadline = time.monotonic() + _LAST_WORDS_SECONDS
    while locks.is_held(path_of(name)) and time.monotonic() < deadline:
        time.sleep(0.02)


def tail(name: str) -> str:
    text = b""
    with suppress(FileNotFoundError), _opened(path_of(name)) as files:
        for file in reversed(files):
            room = _SCANNED_BYTES - len(text)
            file.seek(max(0, os.fstat(file.fileno()).st_size - room))
            text = file.read(room) + text
    return text.decode(errors="replace")


def head(name: str) -> str:
    with suppress(FileNotFoundError), _opened(path_of(name)) as files:
        return files[0].read(_SCANNED_BYTES).decode(errors="replace")
    return ""


def lines(path: Path, *, last: int | None, follow: bool) -> Iterator[bytes]:
    """Yield a log's lines. With `follow`, go on as it grows, and into the next invocation's."""
    held = b""
    for piece in _pieces(path, last=last, follow=follow):
        if piece is GAP:
            yield GAP
            continue
        # Half a line waits for its rest, since half a secret would not be recognised.
        held += piece
        if end := max(held.rfind(b"\n"), held.rfind(b"\r")) + 1:
            yield held[:end]
            held = held[end:]
    yield held


def _pieces(path: Path, *, last: int | None, follow: bool) -> Iterator[bytes]:
    finished: set[tuple[int, int, int]] = set()
    reached = 0
    while True:
        with _opened(path) as files:
            parts: list[Iterable[bytes]] = []
            for number, file in _numbered(path, files):
                if _version(file) not in finished:
                    parts += [[GAP], file] if number > reached + 1 else [file]
                    reached = number
            unread = chain.from_iterable(parts)
            yield from unread if last is None else deque(unread, maxlen=last)
            file = files[-1]
            while follow and _still_current(path, file.fileno()):
                if os.fstat(file.fileno()).st_size < file.tell():  # logrotate's copytruncate
                    file.seek(0)
                yield from file
                time.sleep(0.1)
            yield from file
            finished = set(map(_version, files))
        if not follow:
            return
        last = None


@contextmanager
def _opened(path: Path) -> Iterator[list[BinaryIO]]:
    """Open a log's parts, the oldest first, as they were at one moment."""
    with ExitStack() as stack:
        current: list[BinaryIO] = []
        earlier: list[BinaryIO] = []
        with suppress(FileNotFoundError):  # it has just become a part
            current.append(stack.enter_context(path.open("rb")))
        for part in full_parts(path).values():
            with suppress(FileNotFoundError):
                file = stack.enter_context(part.open("rb"))
                if current and os.path.sameopenfile(file.fileno(), current[0].fileno()):
                    break
                earlier.append(file)
        yield earlier + current or [stack.enter_context(path.open("rb"))]


def _numbered(path: Path, files: list[BinaryIO]) -> Iterator[tuple[int, BinaryIO]]:
    """Pair each part with its number. The current file has the one that it is going to get."""
    number = 0
    for file in files:
        number = number + 1 if file.name == str(path) else int(Path(file.name).suffix[1:])
        yield number, file


def _version(file: BinaryIO) -> tuple[int, int, int]:
    """Tell a part from any other, also from a later one that is given the same inode."""
    held = os.fstat(file.fileno())
    return held.st_ino, held.st_size, held.st_mtime_ns


def _still_current(path: Path, descriptor: int) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    except FileNotFoundError:  # between two invocations
        return True
