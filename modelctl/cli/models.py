"""The `models` verb, which lists the models on the disk and deletes those that no server uses."""

import os
import sys
from typing import Annotated, Any

import typer

from modelctl.checkpoint.hub_cache import snapshot_folder
from modelctl.cli import layout, output
from modelctl.cli.options import Json
from modelctl.errors import BadInput, ModelctlError
from modelctl.memory.cards import card
from modelctl.memory.speed import Estimate, estimate_json
from modelctl.servers.launch import planning
from modelctl.servers.operations import library
from modelctl.servers.operations.library import StoredModel
from modelctl.wording import size


def command(
    gpu: Annotated[
        str | None,
        typer.Option(metavar="CARD", help="Judge for a card you do not have: rtx4090, h100, ..."),
    ] = None,
    gpu_memory: Annotated[
        str | None, typer.Option(metavar="SIZE", help="That card's size, such as 24GiB.")
    ] = None,
    delete: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="Delete a model that no server uses from the cache."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Delete without asking.")] = False,
    as_json: Json = False,
) -> None:
    """List the models on the disk: their size, the context that fits, their speed and servers.

    With --delete, exits with 4 when a server uses the model.
    """
    if delete is not None:
        _delete(delete, asks=sys.stdin.isatty() and not yes, as_json=as_json)
        return
    named = card(gpu, gpu_memory) if (gpu, gpu_memory) != (None, None) else None
    models, errors = library.stored_models()
    doubts = {error.message: None for error in errors}
    rows = [_row(each, planning.PlanOverrides(card=named, alone=True), doubts) for each in models]

    def render() -> None:
        if not rows:
            output.say("No model is on the disk. Download one: modelctl pull Qwen/Qwen3-8B")
            return
        headings = ("MODEL", "SIZE", "FILES", "FITS", "CONTEXT", "TOKENS/S", "SERVERS")
        output.say(layout.table(headings, list(map(_cells, rows))))
        for doubt in doubts:
            output.note(doubt)

    output.report({"models": rows, "warnings": list(doubts)}, render, as_json=as_json)


def _row(
    stored: StoredModel, assumed: planning.PlanOverrides, doubts: dict[str, None]
) -> dict[str, Any]:
    verdict, context, speed = "unknown", None, None
    folder = stored.folder
    if stored.in_cache and not (folder / "config.json").exists():  # as under --download-dir
        folder = snapshot_folder(stored.model, "main", os.environ) or folder
    try:
        plan = planning.plan_model(str(folder), {}, assumed)
        verdict = plan.verdict
        if plan.capacity and verdict != "unknown":
            longest = max(0, min(plan.capacity.longest_context, plan.capacity.max_model_len))
            context = plan.served_context or longest
        if plan.start_choice:
            speed = plan.start_choice.speed
        elif context != 0 and (alone := plan.speed.alone):
            speed = alone.each
        if plan.capacity and plan.speed.unknown_reason:
            doubts[f"The speed is not known. {plan.speed.unknown_reason}"] = None
    except ModelctlError as error:
        if error.code == "no-gpu":
            doubts[f"{error.message} To judge for a card: modelctl models --gpu rtx4090"] = None
    return {
        "model": stored.model,
        "path": str(stored.path),
        "in_cache": stored.in_cache,
        "size_bytes": stored.bytes,
        "whole": stored.is_whole,
        "verdict": verdict,
        "longest_context": context,
        **estimate_json("tokens_per_second_each", speed),
        "servers": sorted(stored.servers),
    }


def _cells(row: dict[str, Any]) -> list[str]:
    context = row["longest_context"]
    likely, ends = row["tokens_per_second_each"], row["tokens_per_second_each_range"]
    too_large = "shortened" if context else "no"
    return [
        row["model"],
        size(row["size_bytes"]),
        "whole" if row["whole"] else "partial",
        {"fits": "yes", "tight": "tight", "does-not-fit": too_large}.get(row["verdict"], "-"),
        f"{context:,}" if context else "-",
        str(Estimate(likely, *ends)) if likely else "-",
        ", ".join(row["servers"]) or "-",
    ]


def _delete(model: str, *, asks: bool, as_json: bool) -> None:
    copies = library.deletable(model)
    freed = sum(copy.bytes for copy in copies)
    if asks:
        places = " and ".join(str(copy.path.parent) for copy in copies)
        print(
            f"Delete {model} ({size(freed)}) from {places}? [y/N] ",
            end="",
            file=sys.stderr,
            flush=True,
        )
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise BadInput("Nothing was deleted.", code="declined")
        copies = library.deletable(model)  # A server may have taken it up meanwhile.
    for copy in copies:
        library.delete(copy)
    result = {"deleted": [str(copy.path) for copy in copies], "deleted_bytes": freed}
    output.report(result, lambda: output.say(f"Deleted {model} ({size(freed)})."), as_json=as_json)
