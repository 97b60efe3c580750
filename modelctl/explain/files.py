"""Open what `explain` was pointed at: a file, standard input, an archive or a folder of them."""

import fcntl
import gzip
import io
import json
import os
import re
import select
import shutil
import stat
import sys
import tempfile
import termios
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TextIO

from modelctl.errors import BadInput
from modelctl.explain.choice import Caveat, Found
from modelctl.explain.documents import MAX_CHARACTERS, Document, Unreadable
from modelctl.explain.exchanges import read_file
from modelctl.explain.inspect_log import read_log
from modelctl.explain.values import mapping, quoted

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, zipfile

STDIN = "-"
SILENT_SECONDS = 2
HOLDS_A_PIPE_OPEN = re.compile(rb"(?:[^\0]*/)?(?:sleep|tail\0-f\0/dev/null)\0")
GZIP, ZIP = b"\x1f\x8b", b"PK\x03\x04"
MAX_RATIO = 500
"""Responses pack to a tenth, and identical ones to about a three-hundredth."""
FOR_DATA = {".json", ".jsonl", ".ndjson", ".sse", ".eval"}
SESSION_FILE = re.compile(r"[0-9a-f-]{36}\.jsonl")
"""Claude Code's, which may be empty."""
FOR_ANYTHING = {"", ".txt", ".log", ".out", ".http"}


def responses_in(name: str) -> Iterator[Found]:
    with _bytes_of(name) as file:
        if _begins(file, ZIP):
            yield from _read_eval(name, file)
        else:
            with _as_text(file) as text:
                yield from read_file(name, text)


@contextmanager
def open_text(name: str) -> Iterator[TextIO]:
    with _bytes_of(name) as file, _as_text(file) as text:
        yield text


def stdin_has_data() -> bool:
    """Whether standard input has something to read, or will have, without taking any of it.

    A command in a pipeline, such as curl, may be silent for minutes and is waited for. A pipe that
    is no command's output was only left open by whatever started this one.
    """
    source = os.fstat(descriptor := sys.stdin.fileno())
    if not (stat.S_ISFIFO(source.st_mode) or stat.S_ISSOCK(source.st_mode)):
        return stat.S_ISREG(source.st_mode)
    if not select.select([descriptor], [], [], SILENT_SECONDS)[0] and _is_piped_into(source):
        return True
    return any(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)))


def _is_piped_into(pipe: os.stat_result) -> bool:
    for process in Path("/proc").glob("[0-9]*") if stat.S_ISFIFO(pipe.st_mode) else ():
        with suppress(OSError):
            is_its_output = os.path.samestat(pipe, (process / "fd/1").stat())
            if is_its_output and not HOLDS_A_PIPE_OPEN.match((process / "cmdline").read_bytes()):
                return True
    return False


def files_in(folder: Path) -> list[Path]:
    """List the files that may hold responses, at any depth."""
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
    return not is_data or path.stat().st_size > 0 or bool(SESSION_FILE.fullmatch(path.name))


def _check_unpacked_size(name: str, unpacked: int, packed: int) -> None:
    if unpacked > max(MAX_CHARACTERS, MAX_RATIO * packed):
        message = f"{name} unpacks to over {MAX_RATIO} times its size, the limit for an archive."
        raise BadInput(message, "If you trust it, unpack it first.", code="too-large")


def _damaged(name: str, error: Exception) -> BadInput:
    hint = "Copy it again, or wait until it has been written."
    return BadInput(f"{name} is a damaged archive: {error}.", hint, code="damaged-archive")


@contextmanager
def _bytes_of(name: str) -> Iterator[IO[bytes]]:
    if name == STDIN and sys.stdin is None:
        raise BadInput("Cannot read standard input: it is closed.")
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
    """Open a gzip file, after a quick first pass that refuses a bad one before any judging."""
    file = gzip.GzipFile(fileobj=packed)
    try:
        while file.read(2**20):
            _check_unpacked_size(name, file.tell(), packed.tell())
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise _damaged(name, error) from None
    file.rewind()
    return io.BufferedReader(file)


def _begins(file: IO[bytes], *magic: bytes) -> bool:
    return isinstance(file, io.BufferedReader | io.BufferedRandom) and file.peek().startswith(magic)


def _as_text(file: IO[bytes]) -> TextIO:
    return io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace")


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


HEADERS = ("header.json", "_journal/start.json")
"""The first is written when the run ends."""
SAMPLE = re.compile(r"samples/.*_epoch_\d+(?:/sample)?\.json", re.DOTALL)
# RuntimeError covers encryption, an unknown method and deep nesting; ValueError covers bad JSON.
DAMAGE = (zipfile.BadZipFile, ZstdError, zlib.error, EOFError, OSError, RuntimeError, ValueError)


def _read_eval(name: str, file: IO[bytes]) -> Iterator[Found]:
    """Read Inspect's `.eval` format, a zip with one Zstandard member for each sample."""
    try:
        with zipfile.ZipFile(file) as archive:
            # A sample that was run again is appended under the same name, and the last one counts.
            members = archive.NameToInfo
            header = next((members[each] for each in HEADERS if each in members), None)
            if header is None:
                raise BadInput(f"{name} is a zip, but no Inspect log.", "Unpack it first.")
            samples = [member for path, member in members.items() if SAMPLE.fullmatch(path)]
            _check_sizes(name, [header, *samples], packed=file.seek(0, 2))
            documents = (Document(n, _load(archive, each)) for n, each in enumerate(samples, 1))
            yield from read_log(mapping(_load(archive, header)), documents)
    except DAMAGE as error:
        raise _damaged(name, error) from None


def _check_sizes(name: str, members: list[zipfile.ZipInfo], packed: int) -> None:
    largest = max(members, key=lambda member: member.file_size)
    if largest.file_size > MAX_CHARACTERS:
        limit = f"{MAX_CHARACTERS // 2**20} MiB, the limit for one sample"
        message = f"{quoted(largest.filename)} in {name} unpacks to over {limit}."
        raise BadInput(message, "`modelctl exec` can judge a run of any size.", code="too-large")
    _check_unpacked_size(name, sum(member.file_size for member in members), packed)


def _load(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Any:
    with archive.open(member) as file:
        # Without a size, a member that lies about its own would be unpacked whole.
        return json.loads(file.read(member.file_size + 1))
