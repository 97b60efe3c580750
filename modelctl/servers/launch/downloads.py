"""Which models a server loads and at which commit, and fetching what the Hub's cache lacks."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from modelctl.checkpoint import open_checkpoint
from modelctl.checkpoint.hub_cache import is_offline, model_cache
from modelctl.checkpoint.needs import Need, Transfer
from modelctl.errors import BadInput, ModelctlError
from modelctl.runtimes.base import locations
from modelctl.servers.definition.server import Server

if TYPE_CHECKING:
    from modelctl.checkpoint.download import Download

_HUB_ID = re.compile(r"\w[\w.-]*(/[\w.-]+)?")
_COMMIT = re.compile("[0-9a-f]{40}")
_DRAFT_FLAGS = ("speculative-config", "spec-model", "speculative-draft-model-path")


class NotDownloaded(BadInput):
    """A launch needs files from the Hub. Whoever holds its locks lets go of them and fetches."""

    code = "missing-weights"

    def __init__(self, downloads: "list[Download]") -> None:
        model = downloads[0].need.model
        super().__init__(f"{model} is not downloaded yet.", f"modelctl pull {model}")
        self.downloads = downloads

    def fetch(self, show: Callable[[Transfer], None]) -> None:
        from modelctl.checkpoint.download import fetch

        fetch(self.downloads, show)


def needs_of(server: Server, shell_env: Mapping[str, str]) -> list[Need]:
    """List all that a server loads, its own model first. A folder is given by its whole path."""
    environ = {**shell_env, **server.env}
    if server.image:
        from modelctl.servers.launch.container import options

        hub_env, _ = options.hub_cache_of(server, environ, {}, as_root=True)
        in_volume = options.has_hub_volume(server, hub_env)
        server, environ = options.seen_from_host(server), environ | hub_env
        if in_volume:  # which only the container can reach
            return [need for need in _named(server, environ) if need.model.startswith("/")]
    return list(_named(server, environ))


def from_hub(need: Need) -> bool:
    elsewhere = need.environ.get("VLLM_USE_MODELSCOPE") or need.environ.get("SGLANG_USE_MODELSCOPE")
    return bool(_HUB_ID.fullmatch(need.model)) and (elsewhere or "").lower() not in ("1", "true")


def lacks_weights(server: Server, shell_env: Mapping[str, str]) -> bool:
    """Tell from the disk alone whether a launch would begin with a download."""
    needs = filter(from_hub, needs_of(server, shell_env))
    return any(not (is_offline(need.environ) or need.is_cached) for need in needs)


def require_downloaded(
    server: Server, shell_env: Mapping[str, str], *, replacing: bool
) -> list[str]:
    """Raise `NotDownloaded` if the runtime would have to download. Returns warnings."""
    pending, warnings = [], []
    for need in filter(from_hub, needs_of(server, shell_env)):
        if is_offline(need.environ) or (
            need.is_cached and not os.access(need.weights_cache, os.W_OK)
        ):
            continue
        from modelctl.checkpoint.download import survey

        try:
            download = survey(need, patient=not need.is_cached)
        except ModelctlError as error:
            # The runtime may yet manage, but no server is stopped on that hope.
            is_hopeless = isinstance(error, BadInput) and need.model == server.model
            if not need.is_cached and (replacing or is_hopeless):
                raise
            then = "Its cached copy is used." if need.is_cached else "The runtime will try."
            warnings.append(f"{error.message} {then}")
            continue
        snapshot = need.snapshot
        if (
            download.missing
            or not snapshot
            or download.commit not in (snapshot.name, need.revision)
        ):
            pending.append(download)
    if pending:
        raise NotDownloaded(pending)
    return warnings


def cached_commit(
    server: Server, shell_env: Mapping[str, str], revision: str = "main"
) -> str | None:
    """Find the commit of a server's model that `revision` names in the cache.

    None if the cache lacks any of it, or if modelctl may not give the server a --revision.
    """
    with suppress(ModelctlError, OSError, ValueError):
        needs = list(filter(from_hub, needs_of(server, shell_env)))
        if server.flags.get("revision") or not needs or needs[0].model != server.model:
            return None
        need = replace(needs[0], revision=revision)
        if not (need.is_cached and need.snapshot and _COMMIT.fullmatch(need.snapshot.name)):
            return None
        settings = model_cache(need.model, need.environ) / "snapshots" / need.snapshot.name
        config = open_checkpoint(str(settings)).read_json("config.json") or {}
        # The runtime would look for the same commit in the repository that each of these names.
        is_passed_on = (
            "speculators_config" in config
            or "VLLM_MODEL_REDIRECT_PATH" in need.environ
            or any(
                other.model != need.model and (server.runtime != "vllm" or not other.load_format)
                for other in needs
            )
        )
        return None if is_passed_on else need.snapshot.name
    return None


def held_to(commit: str | None, server: Server, shell_env: Mapping[str, str]) -> Server:
    """Give a server the --revision of an earlier launch's commit, while the cache has that."""
    if not (commit and cached_commit(server, shell_env, commit)):
        return server
    return replace(server, flags=server.flags | {"revision": commit})


def hub_failure(server: Server, shell_env: Mapping[str, str]) -> ModelctlError | None:
    """Ask once whether the Hub can give what the cache already holds, and return its failure.

    vLLM fails on a Hub that is down or has lost the commit, unless it is told to stay offline.
    """
    with suppress(ModelctlError, OSError, ValueError):
        needs = list(filter(from_hub, needs_of(server, shell_env)))
        if not needs or any(is_offline(need.environ) or not need.is_cached for need in needs):
            return None
        from modelctl.checkpoint.hub import repository_of

        repository = repository_of(needs[0].model, needs[0].revision, needs[0].environ)
        try:
            replace(repository, retries=0).pinned()
        except ModelctlError as error:
            return error
    return None


def _named(server: Server, environ: Mapping[str, str]) -> Iterator[Need]:
    flags, directory = server.flags, server.working_directory

    def located(name: str) -> str:
        path = directory / os.path.expanduser(name)  # noqa: PTH111
        return str(path) if os.path.exists(path) else name  # noqa: PTH110 (never raises)

    if isinstance(token := flags.get("hf-token"), str):
        environ = {**environ, "HF_TOKEN": token}
    folders = ("HF_HOME", "HF_HUB_CACHE")
    relative = [key for key in folders if environ.get(key, "/")[:1] not in ("", "/", "~", "$")]
    environ = {**environ, **{key: str(directory / environ[key]) for key in relative}}
    load_format = str(flags.get("load-format", "auto")).lower()
    if load_format == "auto" and server.runtime != "vllm":  # Only vLLM prefers Mistral's files.
        load_format = "hf"
    folder, ignored = flags.get("download-dir"), flags.get("ignore-patterns") or ()
    folder = None if load_format == "dummy" else folder  # only weights go there
    model = Need(
        located(server.model),
        str(flags.get("revision") or "main"),
        environ,
        None if load_format == "dummy" else load_format,
        folder and str(directory / os.path.expanduser(folder)),  # noqa: PTH111
        (ignored,) if isinstance(ignored, str) else tuple(ignored),
    )
    yield model
    speculative = flags.get("speculative-config")
    revision = speculative.get("revision") if isinstance(speculative, dict) else None
    revision = revision or flags.get("speculative-draft-model-revision") or "main"
    for draft in (name for flag in _DRAFT_FLAGS for name in locations(flags.get(flag))):
        # A name with no slash may be a method, such as ngram, or a proposer's class.
        if draft != server.model and "/" in located(draft):
            yield replace(model, model=located(draft), revision=str(revision))
    for adapter in locations(flags.get("lora-modules") or flags.get("lora-paths")):
        yield Need(located(adapter), "main", environ, "hf")
    tokenizer = flags.get("tokenizer") or flags.get("tokenizer-path")
    if tokenizer or "tokenizer-revision" in flags:
        revision = flags.get("tokenizer-revision") or model.revision
        yield Need(located(tokenizer or server.model), str(revision), environ, None)
    if config := flags.get("hf-config-path"):
        yield Need(located(config), model.revision, environ, None)
