"""A repository on the Hugging Face Hub, or its copy in the Hub's cache.

The cache is only read. Downloading one file into it would move the revision to a snapshot that
has no weights, and the next offline launch would fail.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from huggingface_hub import errors, get_session, hf_hub_url
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, validate_repo_id  # type: ignore[attr-defined]
from huggingface_hub.utils import httpx as hub_httpx  # type: ignore[attr-defined]

from modelctl.checkpoint.hub_cache import is_offline, model_cache, snapshot_folder, token
from modelctl.checkpoint.sources import MODEL_HINT, FileSource, Folder
from modelctl.errors import BadInput, ModelctlError

TIMEOUT_SECONDS = 10
LOGIN_HINT = "run `hf auth login` or set HF_TOKEN"

T = TypeVar("T")


@dataclass(frozen=True)
class Repository:
    """One revision of a model on the Hub, read by HTTP range requests."""

    id: str
    revision: str
    endpoint: str
    cache: Path
    headers: dict[str, str] = field(repr=False)  # They hold the token.

    def read(self, filename: str, limit: int) -> bytes | None:
        cached = Folder(self.cache / "snapshots" / self.revision).read(filename, limit)
        if cached is not None:
            return cached
        with self._request("GET", self._url(filename), Range=f"bytes=0-{limit - 1}") as reply:
            if reply.status_code == 404:
                return None
            hf_raise_for_status(reply)
            return _first_bytes(reply.iter_bytes(), limit)

    def filenames(self) -> list[str]:
        url = f"{self.endpoint}/api/models/{self.id}/revision/{quote(self.revision, safe='')}"
        with self._request("GET", url) as reply:
            hf_raise_for_status(reply)
            reply.read()
            names = [file["rfilename"] for file in reply.json().get("siblings", [])]
        return sorted(name for name in names if "/" not in name)

    def pinned(self) -> "Repository":
        """Pin the revision to the commit that it names now, which the cache may hold."""
        with self._request("HEAD", self._url("config.json")) as reply:
            with suppress(errors.EntryNotFoundError):  # The repository exists, without a config.
                hf_raise_for_status(reply)
            hops = [*reply.history, reply]
        commits = (hop.headers["X-Repo-Commit"] for hop in hops if "X-Repo-Commit" in hop.headers)
        return replace(self, revision=next(commits, self.revision))

    def _url(self, filename: str) -> str:
        return hf_hub_url(self.id, filename, revision=self.revision, endpoint=self.endpoint)

    @contextmanager
    def _request(self, method: str, url: str, **extra: str) -> Iterator[Any]:
        headers = self.headers | extra
        try:
            with get_session().stream(
                method, url, headers=headers, timeout=TIMEOUT_SECONDS, follow_redirects=True
            ) as reply:
                yield reply
        except (hub_httpx.HTTPError, hub_httpx.InvalidURL, OSError, ValueError) as error:
            raise self._explained(error) from None
        except ImportError:  # httpx's, for a socks5:// proxy
            raise ModelctlError(
                f"The Hub could not be reached to read {self.id}: a SOCKS proxy is set, "
                "and the package socksio is not installed beside modelctl.",
                "Install socksio there and beside the runtime, or use an HTTP proxy.",
                code="hub-unreachable",
            ) from None

    def _explained(self, error: Exception) -> ModelctlError:
        status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
        if isinstance(error, errors.GatedRepoError):
            return BadInput(
                f"{self.id} is gated, and this account has not been given access.",
                f"Accept its terms at {self.endpoint}/{self.id}, then {LOGIN_HINT}.",
                code="gated-model",
            )
        if isinstance(error, errors.RevisionNotFoundError):
            return BadInput(
                f"{self.id} has no revision {self.revision!r}.",
                "Give --revision a branch, a tag or a commit.",
                code="unknown-model",
            )
        if status in (401, 403, 404):
            return BadInput(
                f"{self.id} is not a folder here, and the Hub has no such model for this account.",
                f"Check the spelling. If it is private, {LOGIN_HINT}.",
                code="unknown-model",
            )
        cause = f"HTTP {status}" if status else str(error) or type(error).__name__
        return ModelctlError(
            f"The Hub could not be reached to read {self.id} ({cause}).",
            "Check the network and HTTPS_PROXY, or give the model's folder.",
            code="hub-unreachable",
        )


@dataclass
class HubOrCache:
    """Reads the repository until a request to it fails, and the cached snapshot from then on."""

    repository: Repository
    snapshot: Folder
    failure: ModelctlError | None = None

    def read(self, filename: str, limit: int) -> bytes | None:
        return self._from_either(lambda source: source.read(filename, limit))

    def filenames(self) -> list[str]:
        return self._from_either(lambda source: source.filenames())

    def _from_either(self, ask: Callable[[FileSource], T]) -> T:
        if self.failure is None:
            try:
                return ask(self.repository)
            except ModelctlError as error:
                self.failure = error
        return ask(self.snapshot)


def open_repository(model: str, revision: str, environ: Mapping[str, str]) -> FileSource:
    """Open a Hub id, falling back to the cache when the Hub cannot or must not be asked."""
    try:
        validate_repo_id(model)
    except errors.HFValidationError:
        message = f"{model!r} is neither a path that exists nor a Hub id."
        raise BadInput(message, MODEL_HINT, code="unknown-model") from None
    repository = Repository(
        id=model,
        revision=revision,
        endpoint=(environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/"),
        headers=build_hf_headers(token=token(environ) or False, library_name="modelctl"),
        cache=model_cache(model, environ),
    )
    snapshot = snapshot_folder(model, revision, environ)
    if is_offline(environ):
        if snapshot:
            return Folder(snapshot)
        raise BadInput(
            f"{model} ({revision}) is not in the Hub's cache, and HF_HUB_OFFLINE is set.",
            "Unset HF_HUB_OFFLINE, or point HF_HOME at the cache that holds it.",
            code="unknown-model",
        )
    if snapshot is None:
        return repository.pinned()
    try:
        return HubOrCache(repository.pinned(), Folder(snapshot))
    except ModelctlError as error:
        return HubOrCache(repository, Folder(snapshot), error)


def _first_bytes(chunks: Iterator[bytes], limit: int) -> bytes:
    """Stop reading at the limit, since a mirror may ignore Range and send a whole shard."""
    content = bytearray()
    for chunk in chunks:
        content += chunk
        if len(content) >= limit:
            break
    return bytes(content[:limit])
