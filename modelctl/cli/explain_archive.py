"""Read Inspect's `.eval` format, a zip with one Zstandard member for each sample."""

import json
import re
import sys
import zlib
from collections.abc import Iterator
from typing import IO, Any

from modelctl.cli.explain_files import check_unpacked_size, damaged
from modelctl.errors import BadInput
from modelctl.explain.documents import MAX_CHARACTERS, Document
from modelctl.explain.exchanges import Found
from modelctl.explain.readers.inspect_log import read_log
from modelctl.explain.values import mapping, quoted

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, zipfile

HEADERS = ("header.json", "_journal/start.json")
"""The first is written when the run ends."""
SAMPLE = re.compile(r"samples/.*_epoch_\d+(?:/sample)?\.json", re.DOTALL)
# RuntimeError covers encryption, an unknown method and deep nesting; ValueError covers bad JSON.
DAMAGE = (zipfile.BadZipFile, ZstdError, zlib.error, EOFError, OSError, RuntimeError, ValueError)


def read_eval(name: str, file: IO[bytes]) -> Iterator[Found]:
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
        raise damaged(name, error) from None


def _check_sizes(name: str, members: list[zipfile.ZipInfo], packed: int) -> None:
    largest = max(members, key=lambda member: member.file_size)
    if largest.file_size > MAX_CHARACTERS:
        limit = f"{MAX_CHARACTERS // 2**20} MiB, the limit for one sample"
        message = f"{quoted(largest.filename)} in {name} unpacks to over {limit}."
        raise BadInput(message, "`modelctl exec` can judge a run of any size.", code="too-large")
    check_unpacked_size(name, sum(member.file_size for member in members), packed)


def _load(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Any:
    with archive.open(member) as file:
        # Without a size, a member that lies about its own would be unpacked whole.
        return json.loads(file.read(member.file_size + 1))
