"""A repository on the Hugging Face Hub, reached through huggingface_hub.

Nothing here writes to the cache. Downloading one file into it would move the revision to a
snapshot that has no weights, and the next offline launch would fail.
"""

import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

from huggingface_hub import constants, errors, get_session, get_token, hf_hub_url
from huggingface_hub.utils import (  # type: ignore[attr-defined]
    build_hf_headers,
    hf_raise_for_status,
    http_stream_backoff,
    validate_repo_id,
)
from huggingface_hub.utils import httpx as hub_httpx  # type: ignore[attr-defined]

from modelctl.checkpoint import hub_cache
from modelctl.checkpoint.sources import MODEL_HINT, FileSource, Folder
from modelctl.errors import BadInput, ModelctlError

RETRIES = 4
SEARCH_SECONDS = 3
UNREACHABLE = "hub-unreachable"

T = TypeVar("T")

# The library logs each retry with its URL, which may be signed. Only a long wait needs a word.
for _name in ("huggingface_hub.utils._http", "huggingface_hub.file_download"):
    logging.getLogger(_name).addFilter(lambda line: line.getMessage().startswith("Rate limited"))


@dataclass(frozen=True)
class Repository:
    """One revision of a model on the Hub."""

    id: str
    revision: str
    endpoint: str
    cache: Path
    headers: dict[str, str] = field(repr=False)  # They hold the token.
    retries: int = RETRIES

    def read(self, filename: str, limit: int) -> bytes | None:
        cached = Folder(self.cache / "snapshots" / self.revision).read(filename, limit)
        if cached is not None:
            return cached
        with self.request("GET", self.url(filename), Range=f"bytes=0-{limit - 1}") as reply:
            if reply.status_code == 404:
                return None
            if reply.status_code == 416:  # An empty file has no range.
                return b""
            hf_raise_for_status(reply)
            return _first_bytes(reply.iter_bytes(), limit)

    def filenames(self) -> list[str]:
        return sorted(name for name in self.sizes() if "/" not in name)

    def sizes(self) -> dict[str, int | None]:
        """List every file with its size, which a mirror may leave out."""
        url = f"{self.endpoint}/api/models/{self.id}/revision/{quote(self.revision, safe='')}"
        # HfApi.model_info would give up at the first 429.
        with self.request("GET", f"{url}?blobs=true") as reply:
            hf_raise_for_status(reply)
            reply.read()
            try:
                files = reply.json().get("siblings") or []
                return {file["rfilename"]: file.get("size") for file in files}
            except (AttributeError, LookupError, TypeError):
                raise ValueError("its reply is not a list of files") from None

    def pinned(self) -> "Repository":
        """Pin the revision to the commit that it names now, which the cache may hold."""
        with self.request("HEAD", self.url("config.json")) as reply:
            with suppress(errors.EntryNotFoundError):  # The repository exists, without a config.
                hf_raise_for_status(reply)
            hops = [*reply.history, reply]
        commits = (hop.headers.get("X-Repo-Commit", "") for hop in hops)
        return replace(self, revision=next(filter(str.isalnum, commits), self.revision))

    def url(self, filename: str) -> str:
        return hf_hub_url(self.id, filename, revision=self.revision, endpoint=self.endpoint)

    @contextmanager
    def request(self, method: Any, url: str, **headers: str) -> Iterator[Any]:
        """Ask again after a 429 or a 5xx. With no network, fail at once."""
        is_read = "Range" in headers
        with (
            self.explaining(),
            http_stream_backoff(
                method,
                url,
                headers=self.headers | headers,
                timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT
                if is_read
                else constants.HF_HUB_ETAG_TIMEOUT,
                max_retries=self.retries,
                base_wait_time=0.5,
                retry_on_exceptions=(hub_httpx.RemoteProtocolError, hub_httpx.ReadError),
            ) as reply,
        ):
            yield reply

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Turn the library's failures into errors that say what to do."""
        try:
            yield
        except errors.HfHubHTTPError as error:
            raise self._refusal(error) from None
        except (hub_httpx.HTTPError, hub_httpx.InvalidURL, OSError, ValueError) as error:
            if isinstance(error, OSError) and error.errno:  # the disk's, not the network's
                raise
            raise self._unreachable(str(error).partition("\n")[0] or type(error).__name__) from None
        except ImportError:  # httpx's, for a socks5:// proxy
            raise ModelctlError(
                f"The Hub could not be reached to read {self.id}: a SOCKS proxy is set, "
                "and the package socksio is not installed beside modelctl.",
                "Install socksio there and beside the runtime, or use an HTTP proxy.",
                code=UNREACHABLE,
            ) from None

    def _refusal(self, error: errors.HfHubHTTPError) -> ModelctlError:
        status, page = error.response.status_code, f"{self.endpoint}/{self.id}"
        reason = error.response.headers.get("X-Error-Message", "")
        log_in = f"set HF_TOKEN to a token from {self.endpoint}/settings/tokens"
        if isinstance(error, errors.GatedRepoError):
            return BadInput(
                f"{self.id} is gated, and this account has not been given access.",
                f"Accept its terms at {page}, then {log_in}",
                code="gated-model",
            )
        if isinstance(error, errors.DisabledRepoError):
            return BadInput(
                f"The Hub has disabled {self.id}.", f"See {page}", code="disabled-model"
            )
        if isinstance(error, errors.RevisionNotFoundError):
            return BadInput(
                f"{self.id} has no revision {self.revision!r}.",
                "Give --revision a branch, a tag or a commit.",
                code="unknown-model",
            )
        if status == 401 and ("Invalid credentials" in reason or "expired" in reason):
            return BadInput(
                f"The Hub refused the token for {self.id}: it is invalid or has expired.",
                f"Remove it, or {log_in}",
                code="bad-token",
            )
        if status == 403 and not isinstance(error, errors.RepositoryNotFoundError):
            return BadInput(
                f"The Hub forbids this account to read {self.id}. {reason}".strip(),
                f"Check the token's permissions at {self.endpoint}/settings/tokens",
                code="hub-forbidden",
            )
        if status in (401, 403, 404):
            return BadInput(
                f"{self.id} is not a folder here, and the Hub has no such model for this account.",
                f"Check the spelling. If it is private, {log_in}",
                code="unknown-model",
            )
        if status == 429:
            return ModelctlError(
                f"The Hub is limiting requests (HTTP 429), so {self.id} was not read.",
                f"Try again in five minutes. For a higher limit, {log_in}",
                code=UNREACHABLE,
            )
        return self._unreachable(f"HTTP {status}", "The fault is the Hub's. Try again later.")

    def _unreachable(self, cause: str, hint: str | None = None) -> ModelctlError:
        return ModelctlError(
            f"The Hub could not be reached to read {self.id} ({cause}).",
            hint or "Check the network and HTTPS_PROXY, or give the model's folder.",
            code=UNREACHABLE,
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


def repository_of(model: str, revision: str, environ: Mapping[str, str]) -> Repository:
    """Address a Hub id with the endpoint, login and timeouts that `environ` sets."""
    try:
        validate_repo_id(model)
    except errors.HFValidationError:
        message = f"{model!r} is neither a path that exists nor a Hub id."
        raise BadInput(message, MODEL_HINT, code="unknown-model") from None
    _configure(environ)
    return Repository(
        id=model,
        revision=revision,
        endpoint=(environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/"),
        headers=build_hf_headers(token=_token(environ) or False, library_name="modelctl"),
        cache=hub_cache.model_cache(model, environ),
    )


def open_repository(model: str, revision: str, environ: Mapping[str, str]) -> FileSource:
    """Open a Hub id, falling back at once to what the cache has of it when the Hub fails."""
    repository = repository_of(model, revision, environ)
    if hub_cache.is_offline(environ):
        raise BadInput(
            f"{model} ({revision}) is not in the Hub's cache, and HF_HUB_OFFLINE is set.",
            "Unset HF_HUB_OFFLINE, or point HF_HOME at the cache that holds it.",
            code="unknown-model",
        )
    snapshot = hub_cache.snapshot_folder(model, revision, environ)
    if snapshot is None:
        return repository.pinned()
    repository = replace(repository, retries=0)
    try:
        return HubOrCache(repository.pinned(), Folder(snapshot))
    except ModelctlError as error:
        return HubOrCache(repository, Folder(snapshot), error)


class QuantisedCheckpoint(NamedTuple):
    """A repository that the Hub lists as a quantisation of another."""

    id: str
    tags: tuple[str, ...]
    """In lower case, such as awq, gptq, fp8, compressed-tensors, 4-bit, gguf or mlx."""


def quantised_checkpoints(model: str, environ: Mapping[str, str]) -> list[QuantisedCheckpoint]:
    """List a model's quantisations, the most downloaded first. Any failure gives an empty list."""
    if hub_cache.is_offline(environ) or os.path.exists(model):  # noqa: PTH110 (never raises)
        return []
    query = {"filter": f"base_model:quantized:{model}", "sort": "downloads", "limit": "100"}
    with suppress(ModelctlError, OSError, AttributeError, LookupError, TypeError):
        hub = repository_of(model, "main", environ)
        with hub.explaining():  # HfApi.list_models has no timeout.
            reply = get_session().get(
                f"{hub.endpoint}/api/models",
                params=query,
                headers=hub.headers,
                timeout=SEARCH_SECONDS,
            )
            hf_raise_for_status(reply)
            return [
                QuantisedCheckpoint(found["id"], tuple(map(str.lower, found.get("tags") or ())))
                for found in reply.json()
            ]
    return []


def _configure(environ: Mapping[str, str]) -> None:
    """Give the library a server's own settings. It read the shell's when it was imported."""

    def seconds(variable: str) -> int:
        given = environ.get(variable, "")
        return (given.isdecimal() and int(given)) or constants.DEFAULT_REQUEST_TIMEOUT

    login = hub_cache.token_path(environ)
    constants.HF_HUB_OFFLINE = hub_cache.is_offline(environ)
    constants.HF_HUB_ETAG_TIMEOUT = seconds("HF_HUB_ETAG_TIMEOUT")
    constants.HF_HUB_DOWNLOAD_TIMEOUT = seconds("HF_HUB_DOWNLOAD_TIMEOUT")
    constants.HF_TOKEN_PATH = str(login)
    constants.HF_STORED_TOKENS_PATH = str(login.with_name("stored_tokens"))


def _token(environ: Mapping[str, str]) -> str:
    if hub_cache.is_on(environ.get("HF_HUB_DISABLE_IMPLICIT_TOKEN")):
        return ""
    token = _given_token(environ)
    # get_token renews a browser's login, but would prefer a token that the server has unset.
    if not token and not _given_token(os.environ):
        token = get_token() or ""
    # A line break would make an invalid header, whose error message quotes the token.
    return "".join(token.removeprefix("\ufeff").split())


def _given_token(environ: Mapping[str, str]) -> str:
    return environ.get("HF_TOKEN") or environ.get("HUGGING_FACE_HUB_TOKEN") or ""


def _first_bytes(chunks: Iterator[bytes], limit: int) -> bytes:
    """Stop reading at the limit, since a mirror may ignore Range and send a whole shard."""
    content = bytearray()
    for chunk in chunks:
        content += chunk
        if len(content) >= limit:
            break
    return bytes(content[:limit])
