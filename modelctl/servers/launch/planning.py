"""Memory plans for launches and for saved servers."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import chdir
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple

from modelctl.checkpoint import BadCheckpoint, Checkpoint
from modelctl.checkpoint.sources import Folder
from modelctl.errors import BadInput, ModelctlError
from modelctl.memory.facts import read_facts
from modelctl.memory.gpus import Gpu, by_device_ids, names_mig_slice, survey, visible_gpus
from modelctl.memory.parallel import read_parallel
from modelctl.memory.plan import Plan, QuantizedFit
from modelctl.memory.planner import make_plan, unknown_plan
from modelctl.memory.quantization import published_format
from modelctl.memory.releases import NEWEST_RELEASE
from modelctl.memory.settings.conditions import Conditions
from modelctl.memory.speed import SpeedPlan, Workload
from modelctl.runtimes import runtime_named
from modelctl.runtimes.flags import Flags, merged
from modelctl.servers.launch import benches, measurements
from modelctl.servers.launch.model_files import open_as_launched

if TYPE_CHECKING:
    from modelctl.servers.definition.launch import Launch

CHECKPOINTS_SHOWN = 3


class PlanOverrides(NamedTuple):
    """What to plan with, in place of what this machine has."""

    card: Gpu | None = None
    devices: str | None = None
    """As CUDA_VISIBLE_DEVICES would name them."""
    release: tuple[int, ...] | None = None
    warm: bool | None = None
    emulated: bool = False
    search_hub: bool = False
    """Whether to ask the Hub for quantised checkpoints, if the weights are too large."""
    alone: bool = False
    """Whether the memory of the servers that run now counts as free."""
    workload: Workload = Workload()
    as_running: bool = False
    """Whether a server that runs is planned as it was launched, whatever its file says now."""


def gpus_needed(flags: Flags) -> int:
    """Count the GPUs that a launch needs on this node."""
    return read_parallel(flags).local_workers


class PlanInputs(NamedTuple):
    """What a plan needs to know besides the model and its flags."""

    gpus: list[Gpu]
    conditions: Conditions
    warnings: Sequence[str] = ()


def plan_inputs(
    gpus: list[Gpu],
    flags: Flags,
    conditions: Conditions,
    *,
    leaving: Collection[str],
    choose: bool = False,
) -> PlanInputs:
    """Foresee the GPUs as a launch will find them, with `leaving` gone and its neighbours loaded.

    With `choose`, those with the most room come first.
    """
    from modelctl.servers.launch import placement

    emulated = conditions.emulated
    if emulated:
        gpus = placement.emulated_device(besides=leaving)
    else:
        gpus = placement.once_loaded(gpus, besides=leaving)
    gpus, warnings = placement.once_freed(gpus, placement.pids_of_all(leaving), emulated=emulated)
    if choose:
        gpus.sort(key=lambda gpu: -gpu.free_bytes)
    shared = not emulated and bool(placement.sharing(gpus[: gpus_needed(flags)], besides=leaving))
    return PlanInputs(gpus, conditions._replace(shared=shared), warnings)


def plan_launch(checkpoint: Checkpoint | None, flags: Flags, inputs: PlanInputs) -> Plan:
    """Plan for `start`, raising only for flags that vLLM is sure to refuse."""
    gpus, conditions, _ = inputs
    if checkpoint is None:
        return unknown_plan("", flags, gpus, conditions, "Only the runtime can read this model.")
    try:
        return _plan(checkpoint, flags, inputs)
    except ModelctlError as error:
        if error.code not in (BadCheckpoint.code, "hub-unreachable"):
            raise
        return unknown_plan(checkpoint.name, flags, gpus, conditions, error.message)


def plan_model(model: str, flags: Flags, assumed: PlanOverrides) -> Plan:
    """Plan a first launch of `model`, on the GPUs with the most room."""
    if assumed.emulated:
        flags = _as_emulated(flags)
    checkpoint = open_as_launched(model, flags, os.environ)
    release = assumed.release or _installed_release(None)
    warm, workload = bool(assumed.warm), assumed.workload
    conditions = Conditions(release, warm, assumed.emulated, os.environ, workload=workload)
    if assumed.card and not assumed.emulated:
        inputs = PlanInputs([assumed.card], conditions)
    else:
        gpus = _gpus(assumed, flags, os.environ)
        inputs = plan_inputs(gpus, flags, conditions, leaving=_made_way(assumed), choose=True)
    plan = _plan(checkpoint, flags, inputs)
    return with_checkpoints(plan, checkpoint) if assumed.search_hub else plan


def plan_server(name: str, overrides: Flags, assumed: PlanOverrides | None = None) -> Plan:
    """Plan the next launch of a server's file. Its own memory counts as free."""
    from modelctl.runtimes.install import release_of
    from modelctl.servers.definition import store
    from modelctl.servers.launch.container.options import seen_from_host
    from modelctl.servers.launch.placement import within_allocation
    from modelctl.servers.live import compiled, record
    from modelctl.servers.live.instance import pids_of

    pids, launch, assumed = pids_of(name), record.read(name), assumed or PlanOverrides()
    running = launch if pids and assumed.as_running else None
    server = running.server if running else store.load(name)
    if not runtime_named(server.runtime).has_memory_plan:
        raise BadInput(f"{name} runs on {server.runtime}, and plans follow vLLM's allocator.")
    assumed = assumed._replace(emulated=assumed.emulated or (server.emulate and not assumed.card))
    server = seen_from_host(server) if server.image else server
    server, moved = (server, []) if assumed.card else within_allocation(server)
    flags = merged(server.flags | (_added_to(running) if running else {}), overrides)
    flags = _as_emulated(flags) if assumed.emulated else flags
    environ = {**(launch.shell_env if launch and pids else {}), **os.environ, **server.env}
    with chdir(server.working_directory):
        checkpoint = open_as_launched(server.expanded_model, flags, environ)
        if server.image:  # its last launch read the release from the image
            installed = release_of(launch.runtime_version) if launch else NEWEST_RELEASE
        else:
            installed = _installed_release(server.executable)
        release = assumed.release or installed
        warm = compiled.is_warm(name) if assumed.warm is None else assumed.warm
        conditions = Conditions(
            release,
            warm,
            assumed.emulated,
            environ,
            on_demand=server.on_demand,
            workload=assumed.workload,
        )
        named = server.gpus and "device-ids" not in flags
        selection = {"CUDA_VISIBLE_DEVICES": ",".join(map(str, server.gpus or []))}
        gpus = _gpus(assumed, flags, selection if named else environ)
        leaving = [name, *_made_way(assumed)]
        inputs = plan_inputs(gpus, flags, conditions, leaving=leaving, choose=not server.gpus)
        plan = _plan(checkpoint, flags, inputs._replace(warnings=[*moved, *inputs.warnings]))
        return with_checkpoints(plan, checkpoint) if assumed.search_hub else plan


def _added_to(launch: "Launch") -> Flags:
    """Find the flags that modelctl gave a launch, such as a context that it chose."""
    return {k: v for k, v in launch.flags.items() if launch.server.flags.get(k) != v}


def speed_of(name: str) -> SpeedPlan:
    """Plan a server's speed as it runs, or else as it would start. A failure is the reason."""
    try:
        plan = plan_server(name, {}, PlanOverrides(as_running=True))
        if plan.start_choice:
            plan = plan_server(name, plan.start_choice.flags, PlanOverrides(as_running=True))
    except ModelctlError as error:
        return SpeedPlan(Workload(), unknown_reason=error.message)
    except OSError as error:  # Its working directory may be gone.
        return SpeedPlan(Workload(), unknown_reason=f"{error.filename}: {error.strerror}.")
    return plan.speed


def _made_way(assumed: PlanOverrides) -> list[str]:
    from modelctl.servers.launch import placement

    return [claim.name for claim in placement.claims(besides=[])] if assumed.alone else []


def with_checkpoints(plan: Plan, checkpoint: Checkpoint) -> Plan:
    """Name the Hub's checkpoints in each format that would fit, the model's publisher first."""
    if not plan.quantizations or isinstance(checkpoint.source, Folder) or checkpoint.hub_failure:
        return plan
    from modelctl.checkpoint.hub import quantised_checkpoints

    original = re.sub(r"(?i)-fp8\b.*", "", checkpoint.name)
    publisher = original.partition("/")[0] + "/"
    listed = quantised_checkpoints(original, plan.conditions.environ)
    listed.sort(key=lambda found: not found.id.startswith(publisher))
    formats = {found.id: published_format(found.id, found.tags) for found in listed}

    def named(fit: QuantizedFit) -> QuantizedFit:
        names = [name for name, form in formats.items() if form in fit.formats]
        return fit._replace(checkpoints=tuple(names[:CHECKPOINTS_SHOWN]))

    return plan._replace(quantizations=tuple(map(named, plan.quantizations)))


def _plan(checkpoint: Checkpoint, flags: Flags, inputs: PlanInputs) -> Plan:
    gpus, conditions, warnings = inputs

    @cache
    def reasons() -> bool:
        from modelctl.runtimes.reasoning import read_setup

        return read_setup(checkpoint, flags).reasons

    def open_draft(name: str, revision: str | None) -> Checkpoint:
        own = {"revision": revision, "hf-config-path": None}
        return open_as_launched(name, flags | own, conditions.environ)

    earlier, damage = measurements.load()
    benched, lost = benches.load()
    conditions = conditions._replace(measurements=earlier, benched=benches.speeds_in(benched))
    read = partial(read_facts, checkpoint, flags, open_draft)
    plan = make_plan(checkpoint.name, read, flags, gpus, conditions, reasons)
    return plan._replace(warnings=(*warnings, *damage, *lost, *plan.warnings))


def _gpus(assumed: PlanOverrides, flags: Flags, environ: Mapping[str, str]) -> list[Gpu]:
    if assumed.emulated:
        return []
    if assumed.card:
        return [assumed.card]
    if assumed.devices:
        environ = {"CUDA_VISIBLE_DEVICES": assumed.devices}
    selection = environ.get("CUDA_VISIBLE_DEVICES")
    if names_mig_slice(flags.get("device-ids"), selection):
        raise BadInput(
            "modelctl does not read the size of a MIG slice.",
            "Describe it, such as --gpu h100 --gpu-memory 40GiB.",
            code="no-gpu",
        )
    if gpus := by_device_ids(flags.get("device-ids"), environ) or visible_gpus(environ):
        by_device_ids(assumed.devices, {}, "--gpus")  # Refuse the one at which CUDA would stop.
        return gpus
    if faults := survey().faults:
        raise faults[0]
    among = "" if selection is None else f" among those selected (CUDA_VISIBLE_DEVICES={selection})"
    raise BadInput(
        f"NVML shows no GPU here{among}.",
        "Name a card to plan for: --gpu rtx4090, or --gpu-memory 24GiB.",
        code="no-gpu",
    )


def _as_emulated(flags: Flags) -> Flags:
    from modelctl.runtimes.vllm.emulation import emulation

    return flags | emulation(flags).flags


def _installed_release(executable: str | None) -> tuple[int, ...]:
    from modelctl.runtimes.install import find_install

    try:
        return find_install("vllm", executable).release
    except BadInput:
        return NEWEST_RELEASE
