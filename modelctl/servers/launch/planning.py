"""Memory plans for launches and for saved servers."""

import os
from collections.abc import Collection, Mapping
from contextlib import chdir
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from modelctl.checkpoint import BadCheckpoint, Checkpoint
from modelctl.errors import BadInput, ModelctlError
from modelctl.memory.facts import read_facts
from modelctl.memory.gpus import Gpu, by_device_ids, names_mig_slice, survey, visible_gpus
from modelctl.memory.parallel import read_parallel
from modelctl.memory.plan import Plan
from modelctl.memory.planner import make_plan, unknown_plan
from modelctl.memory.releases import NEWEST_RELEASE
from modelctl.memory.settings.conditions import Conditions
from modelctl.runtimes.flags import Flags, merged
from modelctl.servers.launch import measurements
from modelctl.servers.launch.model_files import open_as_launched
from modelctl.servers.launch.placement import once_freed

if TYPE_CHECKING:
    from modelctl.servers.definition.server import Server


class PlanOverrides(NamedTuple):
    """What to plan with, in place of what this machine has."""

    card: Gpu | None = None
    devices: str | None = None
    """As CUDA_VISIBLE_DEVICES would name them."""
    release: tuple[int, ...] | None = None
    warm: bool | None = None
    emulated: bool = False


def gpus_needed(flags: Flags) -> int:
    """On this node."""
    return read_parallel(flags).local_workers


def plan_launch(
    checkpoint: Checkpoint | None,
    flags: Flags,
    gpus: list[Gpu],
    *,
    release: tuple[int, ...],
    warm: bool,
    freed_pids: Collection[int] = (),
    emulated: bool = False,
    environ: Mapping[str, str] = os.environ,
    shared: bool = False,
    on_demand: bool = False,
) -> Plan:
    """For `start`. It raises only for flags that vLLM is sure to refuse."""
    conditions = Conditions(release, warm, emulated, environ, shared, on_demand)
    gpus, warnings = once_freed(gpus, freed_pids, emulated=emulated)
    if checkpoint is None or not gpus:
        reason = "Only the runtime can read this model." if gpus else "NVML shows no GPU."
        return unknown_plan(checkpoint.name if checkpoint else "", flags, gpus, conditions, reason)
    try:
        return _plan(checkpoint, flags, gpus, conditions, warnings)
    except ModelctlError as error:
        if error.code not in (BadCheckpoint.code, "hub-unreachable"):
            raise
        return unknown_plan(checkpoint.name, flags, gpus, conditions, error.message)


def plan_model(model: str, flags: Flags, assumed: PlanOverrides) -> Plan:
    """A first launch of `model`, on the GPUs with the most room."""
    if assumed.emulated:
        flags = _as_emulated(flags)
    checkpoint = open_as_launched(model, flags, os.environ)
    release = assumed.release or _installed_release(None)
    conditions = Conditions(release, bool(assumed.warm), assumed.emulated, os.environ)
    gpus, _ = once_freed(_gpus(assumed, flags, os.environ), (), emulated=assumed.emulated)
    return _plan(checkpoint, flags, _roomiest_first(gpus), conditions, [])


def plan_server(name: str, overrides: Flags, assumed: PlanOverrides | None = None) -> Plan:
    """The next launch of a server's file, with `overrides`. Its own memory counts as free."""
    from modelctl.runtimes.install import release_of
    from modelctl.servers.definition import store
    from modelctl.servers.launch.container.options import seen_from_host
    from modelctl.servers.launch.placement import within_allocation
    from modelctl.servers.live import compiled, record
    from modelctl.servers.live.instance import pids_of

    server, assumed = store.load(name), assumed or PlanOverrides()
    if server.runtime != "vllm":
        raise BadInput(f"{name} runs on {server.runtime}, and plans follow vLLM's allocator.")
    assumed = assumed._replace(emulated=assumed.emulated or (server.emulate and not assumed.card))
    server = seen_from_host(server) if server.image else server
    server, moved = (server, []) if assumed.card else within_allocation(server)
    flags = merged(server.flags, overrides)
    flags = _as_emulated(flags) if assumed.emulated else flags
    pids, launch = pids_of(name), record.read(name)
    environ = {**(launch.shell_env if launch and pids else {}), **os.environ, **server.env}
    with chdir(server.working_directory):
        checkpoint = open_as_launched(server.expanded_model, flags, environ)
        if server.image:  # its last launch read the release from the image
            installed = release_of(launch.runtime_version) if launch else NEWEST_RELEASE
        else:
            installed = _installed_release(server.executable)
        release = assumed.release or installed
        warm = compiled.is_warm(name) if assumed.warm is None else assumed.warm
        selecting = environ if "device-ids" in flags else _selecting(server, environ)
        found = _gpus(assumed, flags, selecting, besides=[name])
        gpus, warnings = once_freed(found, pids, emulated=assumed.emulated)
        gpus = gpus if server.gpus else _roomiest_first(gpus)
        shared = _has_neighbours(name, gpus[: gpus_needed(flags)])
        conditions = Conditions(release, warm, assumed.emulated, environ, shared, server.on_demand)
        return _plan(checkpoint, flags, gpus, conditions, moved + warnings)


def _plan(
    checkpoint: Checkpoint,
    flags: Flags,
    gpus: list[Gpu],
    conditions: Conditions,
    warnings: list[str],
) -> Plan:
    def reasons() -> bool:
        from modelctl.runtimes.vllm.budgeting import is_reasoning_model

        return is_reasoning_model(checkpoint, flags)

    def open_draft(name: str, revision: str | None) -> Checkpoint:
        own = {"revision": revision, "hf-config-path": None}
        return open_as_launched(name, flags | own, conditions.environ)

    earlier, damage = measurements.load()
    conditions = conditions._replace(measurements=earlier)
    read = partial(read_facts, checkpoint, flags, open_draft)
    plan = make_plan(checkpoint.name, read, flags, gpus, conditions, reasons)
    return plan._replace(warnings=(*warnings, *damage, *plan.warnings))


def _gpus(
    assumed: PlanOverrides, flags: Flags, environ: Mapping[str, str], besides: Collection[str] = ()
) -> list[Gpu]:
    if assumed.emulated:
        from modelctl.servers.launch.placement import emulated_device

        device = emulated_device(besides=besides)
        return [device] if device else []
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
        return gpus
    if faults := survey().faults:
        raise faults[0]
    raise BadInput(
        "NVML shows no GPU here"
        + (
            "."
            if selection is None
            else f" among those selected (CUDA_VISIBLE_DEVICES={selection})."
        ),
        "Name a card to plan for: --gpu rtx4090, or --gpu-memory 24GiB.",
        code="no-gpu",
    )


def _roomiest_first(gpus: list[Gpu]) -> list[Gpu]:
    return sorted(gpus, key=lambda gpu: -gpu.free_bytes)


def _selecting(server: "Server", environ: Mapping[str, str]) -> Mapping[str, str]:
    return {"CUDA_VISIBLE_DEVICES": ",".join(map(str, server.gpus))} if server.gpus else environ


def _has_neighbours(name: str, gpus: list[Gpu]) -> bool:
    from modelctl.servers.live import neighbours

    return bool(neighbours.on_gpus([gpu.uuid for gpu in gpus], besides=[name]))


def _as_emulated(flags: Flags) -> Flags:
    from modelctl.runtimes.vllm.emulation import emulation

    return flags | emulation(flags).flags


def _installed_release(executable: str | None) -> tuple[int, ...]:
    from modelctl.runtimes.install import find_install

    try:
        return find_install("vllm", executable).release
    except BadInput:
        return NEWEST_RELEASE
