"""From a checkpoint, flags and GPUs to a plan."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from modelctl.errors import BadInput
from modelctl.memory import cautions
from modelctl.memory.allocation import Allocation
from modelctl.memory.changes import Search
from modelctl.memory.fields import BadCheckpoint, Unsizable
from modelctl.memory.gpus import Gpu
from modelctl.memory.limits import allocate, free_limit, is_squeezed
from modelctl.memory.parallel import read_parallel
from modelctl.memory.plan import Plan, Verdict
from modelctl.memory.releases import NEWEST_RELEASE, is_newer
from modelctl.memory.settings.conditions import Conditions
from modelctl.memory.settings.dtypes import UnknownDtype
from modelctl.memory.subject import Subject
from modelctl.memory.verdict import NEWER_MAY_ACCEPT, judge

RESTS_ON_A_START = "This rests on a start that was measured on this machine."


def unknown_plan(
    model: str, flags: Mapping[str, Any], gpus: list[Gpu], conditions: Conditions, reason: str
) -> Plan:
    try:
        used = gpus[: max(1, read_parallel(flags).local_workers)]
    except BadInput:
        if not is_newer(conditions.release):
            raise
        used = gpus[:1]
    return Plan(
        model,
        flags,
        used,
        conditions.release,
        conditions.warm,
        conditions.emulated,
        "unknown",
        reason,
        limit=free_limit(flags, used, conditions),
    )


def make_plan(
    model: str,
    read: Callable[[], Subject],
    flags: Mapping[str, Any],
    gpus: list[Gpu],
    conditions: Conditions,
    reasons: Callable[[], bool],
) -> Plan:
    """The launch takes the first of `gpus`; the rest are there for a change to suggest."""
    blank = unknown_plan(model, flags, gpus, conditions, reason="")
    try:
        allocation, limit = allocate(read(), flags, blank.gpus, conditions)
    except Unsizable as error:
        return blank._replace(reason=str(error))
    except BadInput as error:
        new_dtype = isinstance(error, UnknownDtype) and conditions.release > NEWEST_RELEASE
        if error.code == BadCheckpoint.code or not (new_dtype or is_newer(conditions.release)):
            raise
        return blank._replace(reason=f"{error.message} {NEWER_MAY_ACCEPT}")
    verdict, reason = judge(allocation)
    plan = blank._replace(
        verdict=verdict,
        limit=limit,
        squeezed=bool(limit) and is_squeezed(allocation),
        reason=f"{reason} {RESTS_ON_A_START}" if allocation.correction else reason,
        measured=bool(allocation.correction),
        basis=allocation.basis(),
        weights_source="safetensors" if allocation.subject.stored else "config",
        shares=allocation.shares(),
        capacity=allocation.capacity(),
        warnings=tuple(_warnings(allocation, flags, verdict, reasons)),
    )
    needed = allocation.settings.parallel.local_workers
    if gpus[0].uuid and len(gpus) < needed:
        lack = f"The parallel sizes need {needed} GPUs on this node, and it shows {len(gpus)}."
        return plan._replace(verdict="does-not-fit", reason=lack)
    if verdict in ("tight", "does-not-fit"):
        return plan._replace(changes=Search(allocation, flags, gpus, reasons).changes())
    return plan


def _warnings(
    allocation: Allocation, flags: Mapping[str, Any], verdict: Verdict, reasons: Callable[[], bool]
) -> Iterator[str]:
    conditions = allocation.settings.conditions
    if allocation.subject.model.unlisted and verdict != "unknown":
        yield cautions.unlisted(allocation.subject.model.family)
    yield from cautions.missing_method(allocation)
    if verdict != "does-not-fit":
        yield from cautions.little_headroom(allocation)
    if verdict in ("tight", "does-not-fit") and not conditions.warm:
        gpus = [worker.gpu for worker in allocation.workers]
        warm, _ = allocate(allocation.subject, flags, gpus, conditions._replace(warm=True))
        yield from cautions.first_launch(allocation, warm)
    if allocation.context < cautions.REASONING_CONTEXT and reasons():
        yield cautions.short_context(allocation.context)
