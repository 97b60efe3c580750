"""Download the files that a runtime will load into the Hub's cache, resuming any that was cut."""

import errno
import hashlib
import os
import shutil
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from multiprocessing import TimeoutError as StillRunning
from multiprocessing.pool import ThreadPool
from pathlib import Path

from huggingface_hub import constants, errors, get_hf_file_metadata, hf_hub_download
from huggingface_hub.file_download import http_get
from huggingface_hub.utils import WeakFileLock, tqdm  # type: ignore[attr-defined]

from modelctl.checkpoint.hub import RETRIES, UNREACHABLE, Repository, repository_of
from modelctl.checkpoint.needs import Need, Transfer
from modelctl.checkpoint.weights import damage, index_of, weight_files
from modelctl.errors import BadInput, ModelctlError
from modelctl.wording import size

WORKERS = 8
SPARE_BYTES = 64 * 2**20

_SETTINGS = (
    "*.json",
    "*.jinja",
    "*.model",
    "*.model.v*",
    "*.tiktoken",
    "*vocab*.txt",
    "merges.txt",
)
# The others are the stages of a sentence-transformers model, such as 1_Pooling.
_IN_FOLDERS = ("additional_chat_templates/*.jinja", "[0-9]_*/*.json", "[0-9]_*/model.safetensors")
_NOT_SETTINGS = ("*.index.json", "trainer_state.json", "*results.json")
_NAME_CODE = ("config.json", "tokenizer_config.json", "preprocessor_config.json")

# With the library's 10 MiB, the bar would jump and an interruption would lose as much of each file.
constants.DOWNLOAD_CHUNK_SIZE = 2**16


@dataclass(frozen=True)
class HubFile:
    """A file that the cache lacks, and its place there."""

    repository: Repository
    name: str
    etag: str
    size: int

    @property
    def link(self) -> Path:
        return _snapshot(self.repository) / self.name

    @property
    def blob(self) -> Path:
        return self.repository.cache / "blobs" / self.etag

    @property
    def part(self) -> Path:
        return self.blob.with_name(f"{self.etag}.incomplete")

    def bytes_done(self) -> int:
        for path in (self.part, self.blob, self.link):
            with suppress(FileNotFoundError):
                return min(path.stat().st_size, self.size)
        return 0

    def matches(self, path: Path) -> bool:
        """Compare a copy with the Hub's size and, for a large file, its SHA-256."""
        if path.stat().st_size != self.size:
            return False
        with path.open("rb") as file:
            return (
                len(self.etag) != 64 or hashlib.file_digest(file, "sha256").hexdigest() == self.etag
            )


@dataclass(frozen=True)
class Download:
    """The files that meet a need, and those of them that are still to be fetched."""

    need: Need
    commit: str
    files: list[Path]
    missing: list[HubFile]
    homes: list[Repository]
    """The repository once for each cache that holds some of the files."""

    @property
    def bytes_left(self) -> int:
        return sum(file.size - file.bytes_done() for file in self.missing)


def survey(need: Need, *, patient: bool = True) -> Download:
    """Ask the Hub which files are needed, and see which of them the cache lacks or has damaged."""
    named = repository_of(need.model, need.revision, need.environ)
    usual = replace(named, retries=RETRIES if patient else 0).pinned()
    of_weights = replace(usual, cache=need.weights_cache)
    sizes = usual.sizes()
    if not sizes:
        raise BadInput(f"The Hub lists no files of {need.model}.", code="missing-weights")
    weights = _weights(need, usual, sizes)
    places = dict.fromkeys(_settings(usual, sizes), usual)
    places |= {name: of_weights for name in (index_of(weights), *weights) if name in sizes}

    def lacking(name: str) -> HubFile | None:
        path = _snapshot(places[name]) / name
        if not path.exists():
            return _described(places[name], name)
        if sizes[name] in (None, path.stat().st_size) and not (name in weights and damage(path)):
            return None
        file = _described(places[name], name)
        return None if file.matches(path) else file

    with ThreadPool(WORKERS) as pool:
        missing = list(filter(None, pool.map(lacking, places)))
    files = [_snapshot(home) / name for name, home in places.items()]
    homes = {home.cache: home for home in places.values()}
    return Download(need, usual.revision, files, missing, list(homes.values()))


def fetch(downloads: Sequence[Download], show: Callable[[Transfer], None]) -> None:
    """Download what is missing, if the disk has room for all of it."""
    for file in (file for download in downloads for file in download.missing):
        if file.link.exists() and not file.matches(file.link):
            file.link.unlink()
            file.blob.unlink(missing_ok=True)
    _require_room(downloads)
    for download in downloads:
        if download.missing:
            _fetch_all(download, show)
        _name_commit(download)


def _weights(need: Need, repository: Repository, names: Collection[str]) -> list[str]:
    kept = [name for name in names if not _matches(name, need.ignored)]
    weights = weight_files(repository, kept, need.load_format) if need.load_format else None
    if weights is None:
        return []
    if absent := [name for name in weights if name not in names]:
        message = f"The index of {need.model} names {absent[0]}, which the Hub does not have."
        raise BadInput(message, "Try another --revision.", code="missing-weights")
    if not weights:
        only_gguf = any(name.endswith(".gguf") for name in names)
        raise BadInput(
            f"{need.model} has no weights that --load-format {need.load_format} reads.",
            "It is in GGUF format. Use a safetensors release of it." if only_gguf else None,
            code="missing-weights",
        )
    return weights


def _settings(repository: Repository, names: Collection[str]) -> list[str]:
    """Choose the config, tokenizer, template and processor files, and any code that they name."""
    has_code = any(name.endswith(".py") for name in names) and any(
        b'"auto_map"' in (repository.read(name, 2**24) or b"")
        for name in _NAME_CODE
        if name in names
    )
    at_top = (*_SETTINGS, "*.py") if has_code else _SETTINGS
    return [
        name
        for name in names
        if _matches(name, _IN_FOLDERS if "/" in name else at_top)
        and not _matches(name, _NOT_SETTINGS)
    ]


def _matches(name: str, patterns: Collection[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _snapshot(repository: Repository) -> Path:
    return repository.cache / "snapshots" / repository.revision


def _described(repository: Repository, name: str) -> HubFile:
    with repository.explaining():
        found = get_hf_file_metadata(
            repository.url(name),
            token=False,
            headers=repository.headers,
            endpoint=repository.endpoint,
            timeout=constants.HF_HUB_ETAG_TIMEOUT,
            retry_on_errors=bool(repository.retries),
        )
        # Both become paths, which must stay inside the cache.
        if not found.etag or "/" in found.etag or name.startswith("/") or ".." in Path(name).parts:
            raise ValueError(f"it gives {name} no usable ETag or name")
    return HubFile(repository, name, found.etag, found.size or 0)


def _require_room(downloads: Sequence[Download]) -> None:
    needed: Counter[int] = Counter()
    for file in (file for download in downloads for file in download.missing):
        needed[_nearest(file.repository.cache).stat().st_dev] += file.size - file.bytes_done()
    for home in (home for download in downloads for home in download.homes):
        folder = _nearest(home.cache)
        wanted, free = needed[folder.stat().st_dev], shutil.disk_usage(folder).free
        if wanted and wanted + SPARE_BYTES > free:
            raise _no_room(
                f"The download needs {size(wanted)}, and {folder} has {size(free)} free."
            )


def _nearest(folder: Path) -> Path:
    return next(path for path in (folder, *folder.absolute().parents) if path.exists())


def _no_room(message: str) -> BadInput:
    hint = "Point HF_HOME at a larger disk, or see what can be deleted: modelctl models"
    return BadInput(message, hint, code="disk")


def _fetch_all(download: Download, show: Callable[[Transfer], None]) -> None:
    total = sum(file.size for file in download.missing)

    def report() -> None:
        show(Transfer(download.need.model, total - download.bytes_left, total))

    report()
    with ThreadPool(WORKERS) as pool:  # Unlike an executor's, its threads do not delay a Ctrl-C.
        results = pool.imap_unordered(_fetch, sorted(download.missing, key=lambda file: file.size))
        while True:
            try:
                results.next(timeout=0.2)
            except StillRunning:
                pass
            except StopIteration:
                return
            except OSError as error:
                message = f"Cannot write {error.filename or 'to the cache'}: {error.strerror}."
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    raise _no_room(message) from None
                raise BadInput(
                    message, "Point HF_HOME at a folder of yours.", code="disk"
                ) from None
            except ModelctlError as error:
                if error.code == UNREACHABLE:
                    error.hint = "What has arrived is kept. Run the command again to resume."
                raise
            report()


def _fetch(file: HubFile) -> None:
    repository = file.repository
    with repository.explaining():
        if file.size <= constants.MAX_HTTP_DOWNLOAD_SIZE:  # A larger one comes only through Xet.
            lock = repository.cache.parent / ".locks" / repository.cache.name / f"{file.etag}.lock"
            for folder in (lock.parent, file.blob.parent):
                folder.mkdir(parents=True, exist_ok=True)
            with WeakFileLock(lock):
                if not (file.blob.exists() or file.link.exists()):
                    _fetch_blob(file)
        hf_hub_download(
            repository.id,
            file.name,
            revision=repository.revision,
            cache_dir=repository.cache.parent,
            endpoint=repository.endpoint,
            token=False,
            headers=repository.headers,
        )


def _fetch_blob(file: HubFile) -> None:
    """Fetch a file's content, since hf_hub_download throws away one that is interrupted."""
    if file.part.exists() and file.part.stat().st_size > file.size:
        file.part.unlink()
    resumed = file.part.exists()
    _append(file)
    if resumed and not file.matches(file.part):  # as after a power cut
        file.part.unlink()
        _append(file)
    file.part.replace(file.blob)


def _append(file: HubFile) -> None:
    for attempt in range(RETRIES + 1):
        try:
            with file.part.open("ab") as part:
                http_get(
                    file.repository.url(file.name),
                    part,
                    resume_size=part.tell(),
                    headers=file.repository.headers,
                    expected_size=file.size or None,
                    tqdm_class=partial(tqdm, disable=True),  # type: ignore[arg-type]
                )
            return
        except errors.HfHubHTTPError as error:  # The library retries a 429, but no 5xx.
            if error.response.status_code < 500 or attempt == RETRIES:
                raise
            time.sleep(0.5 * 2**attempt)


def _name_commit(download: Download) -> None:
    """Point the branch at the new snapshot. Done last, so that an older one serves until then."""
    if download.need.revision == download.commit:
        return
    for home in download.homes:
        reference = home.cache / "refs" / download.need.revision
        if not reference.is_file() or reference.read_text() != download.commit:
            reference.parent.mkdir(parents=True, exist_ok=True)
            draft = home.cache / f"ref-{os.getpid()}"
            draft.write_text(download.commit)
            draft.replace(reference)
