"""Make a plan from a model's facts, flags and GPUs, and warn of what can still go wrong."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from modelctl.checkpoint import BadCheckpoint
from modelctl.errors import BadInput
from modelctl.memory import fraction
from modelctl.memory.advice import REASONING_CONTEXT, AdviceSearch
from modelctl.memory.allocation import Allocation
from modelctl.memory.facts import ModelFacts
from modelctl.memory.fields import Unsizable
from modelctl.memory.gpus import Gpu
from modelctl.memory.parallel import read_parallel
from modelctl.memory.plan import FitVerdict, Plan
from modelctl.memory.releases import NEWEST_RELEASE, is_newer
from modelctl.memory.settings.conditions import Conditions
from modelctl.memory.settings.dtypes import UnknownDtype
from modelctl.memory.speed.serving import SpeedModel
from modelctl.memory.units import GIB
from modelctl.memory.verdict import NEWER_MAY_ACCEPT, judge, likely_fits
from modelctl.wording import size

RESTS_ON_A_START = "This rests on a start that was measured on this machine."


def unknown_plan(
    model: str, flags: Mapping[str, Any], gpus: list[Gpu], conditions: Conditions, reason: str
) -> Plan:
    """Make a plan with no figures, which still limits the fraction where memory is shared."""
    try:
        used = gpus[: max(1, read_parallel(flags).local_workers)]
    except BadInput:
        if not is_newer(conditions.release):
            raise
        used = gpus[:1]
    limit = fraction.free_limit(flags, used, conditions)
    return Plan(model, flags, used, conditions, "unknown", reason, limit=limit)


def make_plan(
    model: str,
    read: Callable[[], ModelFacts],
    flags: Mapping[str, Any],
    gpus: list[Gpu],
    conditions: Conditions,
    is_reasoning: Callable[[], bool],
) -> Plan:
    """Plan a launch on the first of `gpus`. The rest are there for advice to suggest."""
    blank = unknown_plan(model, flags, gpus, conditions, reason="")
    try:
        allocation, limit = fraction.allocate(read(), flags, blank.gpus, conditions)
    except Unsizable as error:
        return blank._replace(reason=str(error))
    except BadInput as error:
        new_dtype = isinstance(error, UnknownDtype) and conditions.release > NEWEST_RELEASE
        if isinstance(error, BadCheckpoint) or not (new_dtype or is_newer(conditions.release)):
            raise
        return blank._replace(reason=f"{error.message} {NEWER_MAY_ACCEPT}")
    verdict, reason = judge(allocation)
    plan = blank._replace(
        verdict=verdict,
        limit=limit,
        squeezed=bool(limit) and fraction.lacks_its_share(allocation),
        reason=f"{reason} {RESTS_ON_A_START}" if allocation.correction else reason,
        measured=bool(allocation.correction),
        basis=allocation.basis(),
        weights_source="safetensors" if allocation.settings.facts.stored else "config",
        breakdowns=allocation.breakdowns(),
        capacity=allocation.capacity(),
        speed=SpeedModel(allocation).plan(conditions.workload),
        warnings=tuple(_warnings(allocation, flags, verdict, is_reasoning)),
    )
    needed = allocation.settings.parallel.local_workers
    if gpus[0].uuid and len(gpus) < needed:
        lack = f"The parallel sizes need {needed} GPUs on this node, and it shows {len(gpus)}."
        return plan._replace(verdict="does-not-fit", reason=lack)
    if verdict in ("tight", "does-not-fit"):
        search = AdviceSearch(allocation, flags, gpus, is_reasoning)
        choice = search.start_choice()
        is_short = choice is not None and search.is_too_short_to_reason(choice.max_model_len)
        return plan._replace(
            changes=search.suggestions(),
            start_choice=None if is_short else choice,
            outgrows_the_card=search.outgrows_the_card(),
            too_short_to_reason=is_short,
            quantizations=tuple(search.quantizations()),
        )
    return plan


def _warnings(
    allocation: Allocation,
    flags: Mapping[str, Any],
    verdict: FitVerdict,
    is_reasoning: Callable[[], bool],
) -> Iterator[str]:
    settings, conditions = allocation.settings, allocation.settings.conditions
    if settings.model.unlisted and verdict != "unknown":
        yield (
            f"modelctl does not know the {settings.model.family!r} architecture. Its config reads "
            "as a plain transformer's, so it is sized as one, with a wider range."
        )
    bitsandbytes = settings.quantization.method.startswith("bitsandbytes")
    if bitsandbytes and not settings.rules.has_bitsandbytes:
        yield "This release of vLLM has no bitsandbytes, and starts only if a plugin adds it."
    if settings.cache_format.ssm_bytes == 1:
        yield (
            "vLLM keeps a recurrent state in 8 bits only for Mamba 2 layers, and only with "
            "--use-replayssm and --mamba-backend flashinfer."
        )
    if verdict != "does-not-fit" and not settings.emulated:
        yield from _little_headroom(allocation)
    if verdict in ("tight", "does-not-fit") and not conditions.warm:
        yield from _first_launch(allocation, flags)
    if (context := allocation.context) < REASONING_CONTEXT and is_reasoning():
        spelling = " vLLM reads 32k as 32,000, and 32K as 32,768." if context == 32_000 else ""
        yield (
            f"A context of {context:,} tokens is short for a reasoning model. At 8,192, "
            "DeepSeek-R1-Distill-Qwen-32B had about half its AIME traces cut and lost some 20 "
            f"points. Use --max-model-len {REASONING_CONTEXT} or more if it fits.{spelling}"
        )


def _first_launch(cold: Allocation, flags: Mapping[str, Any]) -> Iterator[str]:
    settings, gpus = cold.settings, [worker.gpu for worker in cold.workers]
    conditions = settings.conditions._replace(warm=True)
    warm, _ = fraction.allocate(settings.facts, flags, gpus, conditions)
    if likely_fits(warm) and not likely_fits(cold):
        extra = max(c.counted - w.counted for c, w in zip(cold.workers, warm.workers, strict=True))
        yield (
            f"A first launch compiles the model, which takes {size(extra)} more. "
            "The same command can fail once and then start."
        )


def _little_headroom(allocation: Allocation) -> Iterator[str]:
    breakdown = min(allocation.breakdowns(), key=lambda breakdown: breakdown.unused_bytes)
    gpu, unused = breakdown.gpu, breakdown.unused_bytes
    if unused < fraction.system_reserve(gpu):
        safer = f"--gpu-memory-utilization {fraction.free_fraction([gpu])}"
        yield (
            f"This leaves {size(unused)} of unified memory for the system. Start-up peaks can "
            "pass the fraction, and running out can freeze the machine. "
            f"{'A smaller cache' if allocation.settings.pool_is_fixed else safer} is safer."
        )
    elif gpu.unified:
        yield (
            "On unified memory, start-up peaks can pass the fraction. This leaves "
            f"{size(unused)} for them and the system, so start nothing large while it loads."
        )
    elif not allocation.settings.extensible and unused < min(2.5 * GIB, 0.03 * gpu.total_bytes):
        yield (
            f"Only {size(unused)} stays free, so warm-up can run out of memory after the cache is "
            "sized. If it does, lower --max-num-seqs or --gpu-memory-utilization."
        )
