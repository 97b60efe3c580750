"""Open what `explain` was pointed at: a file, standard input, an archive or a folder of them."""

import gzip
import io
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, TextIO

from modelctl.errors import BadInput
from modelctl.explain.documents import MAX_CHARACTERS, Unreadable
from modelctl.explain.exchanges import Found, read_file
from modelctl.explain.readers.base import Caveat

STDIN = "-"
GZIP, ZIP = b"\x1f\x8b", b"PK\x03\x04"
MAX_RATIO = 500
"""Responses pack to a tenth, and identical ones to about a three-hundredth."""
FOR_DATA = {".json", ".jsonl", ".ndjson", ".sse", ".eval"}
FOR_ANYTHING = {"", ".txt", ".log", ".out", ".http"}


def responses_in(name: str) -> Iterator[Found]:
    with _bytes_of(name) as file:
        if _begins(file, ZIP):
            from modelctl.cli.explain_archive import read_eval

            yield from read_eval(name, file)
        else:
            with _as_text(file) as text:
                yield from read_file(name, text)


@contextmanager
def open_text(name: str) -> Iterator[TextIO]:
    with _bytes_of(name) as file, _as_text(file) as text:
        yield text


def files_in(folder: Path) -> list[Path]:
    """The files that may hold responses, at any depth."""
    return sorted(
        path
        for path in folder.rglob("*")
        if not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and _suffix(path) in FOR_DATA | FOR_ANYTHING
        and path.is_file()
    )


def holds_something_else(path: Path) -> bool:
    """Whether a folder's file is scores, settings or the like. A damaged data file is not."""
    is_data = _suffix(path) in FOR_DATA
    for found in responses_in(str(path)):
        if isinstance(found, Unreadable):
            if is_data and not found.is_foreign:
                return False
        elif not isinstance(found, Caveat):
            return False
    return not is_data or path.stat().st_size > 0


def check_unpacked_size(name: str, unpacked: int, packed: int) -> None:
    if unpacked > max(MAX_CHARACTERS, MAX_RATIO * packed):
        message = f"{name} unpacks to over {MAX_RATIO} times its size, the limit for an archive."
        raise BadInput(message, "If you trust it, unpack it first.", code="too-large")


def damaged(name: str, error: Exception) -> BadInput:
    hint = "Copy it again, or wait until it has been written."
    return BadInput(f"{name} is a damaged archive: {error}.", hint, code="damaged-archive")


@contextmanager
def _bytes_of(name: str) -> Iterator[IO[bytes]]:
    source = sys.stdin.fileno() if name == STDIN else name
    with ExitStack() as stack:
        try:
            file: IO[bytes] = stack.enter_context(open(source, "rb", closefd=name != STDIN))
            if not file.seekable() and _begins(file, GZIP, ZIP):
                piped, file = file, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(piped, file)
                file.seek(0)
            if _begins(file, GZIP):
                file = stack.enter_context(_gunzipped(name, file))
        except OSError as error:
            raise BadInput(f"Cannot read {name}: {error.strerror}.") from None
        yield file


def _gunzipped(name: str, packed: IO[bytes]) -> IO[bytes]:
    """Unpacking is far quicker than judging, so a first pass refuses a bad archive at once."""
    file = gzip.GzipFile(fileobj=packed)
    try:
        while file.read(2**20):
            check_unpacked_size(name, file.tell(), packed.tell())
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise damaged(name, error) from None
    file.rewind()
    return io.BufferedReader(file)


def _begins(file: IO[bytes], *magic: bytes) -> bool:
    return isinstance(file, io.BufferedReader | io.BufferedRandom) and file.peek().startswith(magic)


def _as_text(file: IO[bytes]) -> TextIO:
    return io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace")


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix
