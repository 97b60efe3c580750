"""The `pull` verb, which downloads what a model or a saved server will load."""

import os
from pathlib import Path
from typing import Annotated

import typer

from modelctl.checkpoint import BadCheckpoint, open_checkpoint
from modelctl.checkpoint.download import Download, fetch, survey
from modelctl.checkpoint.hub_cache import is_offline
from modelctl.checkpoint.needs import Need
from modelctl.cli import output, server_line
from modelctl.cli.narration import Narrator
from modelctl.cli.options import Json
from modelctl.cli.settings import ServerOptions
from modelctl.errors import BadInput, DoesNotFit, ModelctlError
from modelctl.runtimes import runtime_named
from modelctl.runtimes.flags import Flags
from modelctl.servers.definition import store
from modelctl.servers.definition.edits import edited
from modelctl.servers.definition.server import Server
from modelctl.servers.launch import downloads, planning
from modelctl.wording import counted, size


def command(
    words: server_line.Words = None,
    force: Annotated[
        bool, typer.Option("--force", help="Download even if the plan says that it does not fit.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the files, and download nothing.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Download the files that a model or a server will load, after checking the disk and the plan.

    Run it again to resume. Exits with 6 when the model fits with no context at all.
    """
    if not words:
        raise BadInput("Name a model or a server.", "For example: modelctl pull Qwen/Qwen3-8B")
    request = server_line.request_from("pull", words, None, None, ServerOptions())
    model = request.edits.scalars.get("model")
    # A server that happens to have the model's name has no say.
    server = edited(
        Server(request.name, model) if model else store.load(request.name), request.edits
    )
    with Narrator(as_json).narrating() as narrator:
        narrator.progress(f"Reading {server.model}")
        found = [survey(need) for need in _needs(server)]
        left = [download.bytes_left for download in found]
        if any(left) and not force:
            _require_fit(server, None if model else request.edits.flags, narrator)
        if not dry_run:
            fetch(found, narrator.downloading)

    def render() -> None:
        for download, count in zip(found, left, strict=True):
            output.say(_summary(download, count, dry_run))
        if not found:
            output.say(f"{server.model} is on the disk, so there is nothing to download.")

    models = [
        {
            "model": download.need.model,
            "commit": download.commit,
            "files": list(map(str, download.files)),
            "download_bytes": count,
        }
        for download, count in zip(found, left, strict=True)
    ]
    result = {"models": models, "dry_run": dry_run, "warnings": narrator.warnings}
    output.report(result, render, as_json=as_json)


def _needs(server: Server) -> list[Need]:
    """List what is to come from the Hub, and refuse what can come from nowhere."""
    needs = downloads.needs_of(server, os.environ)
    own = needs[0] if needs else None
    if own is None or not (downloads.from_hub(own) or Path(own.model).exists()):
        if own and ":" not in own.model:
            open_checkpoint(own.model, environ=own.environ)  # Raises for a path that is not there.
        message = f"Only the runtime can download {server.model}, which it does as it starts."
        raise BadInput(message)
    needs = list(filter(downloads.from_hub, needs))
    if not is_offline(own.environ):
        return needs
    if absent := [need.model for need in needs if not need.is_cached]:
        message = f"{absent[0]} is not whole in the Hub's cache, and HF_HUB_OFFLINE is set."
        raise BadInput(message, "Unset HF_HUB_OFFLINE to download it.", code="missing-weights")
    return []


def _require_fit(server: Server, edits: Flags | None, narrator: Narrator) -> None:
    """Refuse a model that no shorter context would make fit, since `start` can choose that.

    `edits` are the flags to add to a saved server, and None if it is not one.
    """
    if not runtime_named(server.runtime).has_memory_plan:
        return
    assumed = planning.PlanOverrides(alone=True)  # What runs now may have gone by its start.
    try:
        if edits is not None:
            plan = planning.plan_server(server.name, edits, assumed)
        else:
            plan = planning.plan_model(server.model, server.flags, assumed)
    except ModelctlError as error:
        if error.code != BadCheckpoint.code:  # such as an adapter, which has no plan
            narrator.warn(f"Whether it fits is not known. {error.message}")
        return
    if plan.verdict != "does-not-fit":
        return
    choices = f"modelctl plan-memory {server.model if edits is None else server.name}"
    longest = plan.served_context or (plan.capacity.longest_context if plan.capacity else 0)
    if longest <= 0 or "max-model-len" in server.flags:
        raise DoesNotFit(
            f"{server.model} does not fit, so nothing was downloaded. {plan.reason}",
            f"Download it anyway with --force, or see the choices: {choices}",
        )
    narrator.warn(f"Only a context of {longest:,} tokens fits. For the choices: {choices}")


def _summary(download: Download, count: int, dry_run: bool) -> str:
    model = download.need.model
    if not download.missing:
        return f"{model} is already downloaded, and up to date."
    if dry_run:
        lines = [f"  {file.name} ({size(file.size)})" for file in download.missing]
        return "\n".join([f"{model} would download {size(count)}:", *lines])
    files = counted(len(download.missing), "file")
    return f"Downloaded {model} ({files}, {size(count)}) to {download.need.weights_cache}"
