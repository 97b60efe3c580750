"""The `plan-memory` verb, which plans for a model or a saved server without loading it."""

import os
import re
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import typer

from modelctl.cli import output, plan_view, runtime_line
from modelctl.cli.options import Json
from modelctl.errors import BadInput, Exit
from modelctl.memory.cards import card
from modelctl.memory.model.attention import LONGEST_CONTEXT
from modelctl.memory.plan import Plan
from modelctl.memory.speed import USUAL_TOKENS, Workload
from modelctl.runtimes.flags import Flags
from modelctl.runtimes.install import Install
from modelctl.runtimes.vllm import installed_flags
from modelctl.runtimes.vllm.flag_table import FLAGS, TESTED_RELEASE
from modelctl.runtimes.vllm.runtime import RUNTIME
from modelctl.servers.definition.edits import Edits
from modelctl.servers.launch import planning
from modelctl.servers.launch.model_files import require_loadable
from modelctl.wording import did_you_mean

OLDEST_IN_FLAG_TABLE = (0, 35)  # Older releases have flags that have since been removed.
MOST_USERS = 100_000


class CompileCache(StrEnum):
    cold = "cold"
    warm = "warm"


def _length(part: str) -> Any:
    about = f"The length of each request's {part}. By default {USUAL_TOKENS:,}."
    return typer.Option(min=1, max=LONGEST_CONTEXT, metavar="N", help=about)


def command(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[MODEL|NAME] [vLLM flags]",
            help="A server, a Hub id, a folder or a config.json, then flags as for `vllm serve`.",
        ),
    ] = None,
    gpu: Annotated[
        str | None,
        typer.Option(metavar="CARD", help="Plan for a card you do not have: rtx4090, h100, ..."),
    ] = None,
    gpu_memory: Annotated[
        str | None, typer.Option(metavar="SIZE", help="That card's size, such as 24GiB.")
    ] = None,
    gpus: Annotated[
        str | None, typer.Option(metavar="0,1", help="Plan on these of this machine's GPUs.")
    ] = None,
    vllm_version: Annotated[
        str | None,
        typer.Option(metavar="X.Y", help="Follow this release, not the one that would run."),
    ] = None,
    compile_cache: Annotated[
        CompileCache | None,
        typer.Option(help="A first launch is cold and needs more. Detected for a server."),
    ] = None,
    emulate: Annotated[
        bool, typer.Option("--emulate", help="Plan for the CPU emulator, in this machine's RAM.")
    ] = False,
    users: Annotated[
        int, typer.Option(min=1, max=MOST_USERS, metavar="N", help="Give the speed for N at once.")
    ] = 1,
    prompt_tokens: Annotated[int | None, _length("prompt")] = None,
    output_tokens: Annotated[int | None, _length("output, thinking included")] = None,
    as_json: Json = False,
) -> Exit:
    """Predict whether a model fits, its context and its speed, and what to change if it does not.

    No weights are downloaded. Exits with 6 when the model does not fit.
    """

    @cache
    def install() -> Install | None:
        saved = runtime_line.first_saved(words or [])
        return None if vllm_version else runtime_line.install_for(RUNTIME, saved, Edits())

    target, flags = runtime_line.read(words or [], RUNTIME, install)
    require_loadable(target or "", RUNTIME.name, flags)
    if emulate and (gpu, gpu_memory, gpus) != (None, None, None):
        message = "--emulate plans for this machine's RAM, so it cannot go with a choice of GPU."
        raise BadInput(message, "Leave one of them out.", code="usage")
    if gpus is not None and (gpu, gpu_memory) != (None, None):
        raise BadInput(
            "--gpus picks this machine's GPUs, so it cannot go with --gpu or --gpu-memory.",
            "For several cards of one kind, give --tensor-parallel-size.",
            code="usage",
        )
    assumed = planning.PlanOverrides(
        card=card(gpu, gpu_memory) if (gpu, gpu_memory) != (None, None) else None,
        devices=gpus,
        release=None if vllm_version is None else _release(vllm_version),
        warm=None if compile_cache is None else compile_cache is CompileCache.warm,
        emulated=emulate,
        search_hub=True,
        workload=Workload(users, prompt_tokens or 0, output_tokens or 0),
    )
    plan = _plan(target, flags, assumed)
    if flags.keys() - FLAGS.by_name.keys():
        _check_unknown(flags, plan.conditions.release, install())

    def render() -> None:
        plan_view.show(plan)
        for warning in plan.warnings:
            output.warn(warning)

    output.report(plan.to_json(), render, as_json=as_json)
    return Exit.DOES_NOT_FIT if plan.verdict == "does-not-fit" else Exit.DONE


def _plan(target: str | None, flags: Flags, assumed: planning.PlanOverrides) -> Plan:
    name = _server_named(target)
    if target and not name and Path(target).exists():  # Too quick to need a spinner.
        return planning.plan_model(target, flags, assumed)
    with output.progress() as step:
        step("Reading the model's config and headers")
        if name:
            return planning.plan_server(name, flags, assumed)
        return planning.plan_model(target or "", flags, assumed)


def _server_named(target: str | None) -> str | None:
    """Find the server that is meant. As for `start`, it comes before a folder of that name."""
    if target and "/" in target:
        return None
    from modelctl.cli.names import refuse_if_elsewhere
    from modelctl.servers.definition import store

    refuse_if_elsewhere(target, "plan-memory NAME")
    names = store.names()
    if target is None and not names:
        raise BadInput("Name a model to plan.", "For example: modelctl plan-memory Qwen/Qwen3-8B")
    mistyped = target and not Path(target).exists() and did_you_mean(target, names)
    return store.resolve_name(target) if target is None or target in names or mistyped else None


def _release(version: str) -> tuple[int, ...]:
    found = re.match(r"v?(\d{1,4})\.(\d{1,4})(?:\.(\d{1,4}))?", version)
    if found is None:
        raise BadInput(f"--vllm-version {version!r} is not a version.", "Write it like 0.36.0.")
    return tuple(int(number or 0) for number in found.groups())


def _check_unknown(flags: Flags, release: tuple[int, ...], install: Install | None) -> None:
    """Refuse a mistyped flag, which the plan would otherwise leave out without a word."""
    if install is None:
        known = FLAGS if OLDEST_IN_FLAG_TABLE <= release[:2] <= TESTED_RELEASE else None
        version = ".".join(map(str, release[:2]))
        install = Install(Path("vllm"), Path(), version, Path("vllm"), known)
    for doubt in installed_flags.check(flags, install, os.environ):
        output.warn(doubt)
