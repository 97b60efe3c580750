"""Say how far a plan may be off, and correct it by what earlier starts on this machine showed."""

import zlib
from collections.abc import Iterator
from math import hypot
from typing import NamedTuple

from modelctl.memory.cards import normalized_name
from modelctl.memory.model.attention import LatentAttention
from modelctl.memory.model.feedforward import Experts
from modelctl.memory.overhead import Overhead
from modelctl.memory.parallel import ParallelSizes, Sharding
from modelctl.memory.releases import is_known
from modelctl.memory.settings import MemorySettings
from modelctl.memory.settings.batching import BatchLimits, CudaGraphs
from modelctl.memory.settings.conditions import Measurement
from modelctl.memory.settings.features import LoraSlots
from modelctl.memory.units import GIB, MIB

COMPILE_ERROR = 0.7
"""How much of what compiling adds to the peak is added to the range."""
# Users' measurements.json files hold digests of this text, so it must outlive any renaming.
HASHED_AS: dict[type, str] = {
    ParallelSizes: "Parallel(tensor={}, pipeline={}, data={}, context={}, local_workers={})",
    Sharding: "Split(tensor={}, data={}, whole_experts={}, spare_experts={})",
    BatchLimits: "Batch(tokens={}, sequences={})",
    CudaGraphs: "Graphs(sizes={}, whole_model={}, recorded={}, largest={})",
    LoraSlots: "Adapters(slots={}, rank={}, expert_rank={}, targets={}, shards={})",
}


class ErrorRange(NamedTuple):
    """How many bytes less or more room there may be for the cache than was estimated."""

    below: int
    above: int


def estimated_error(settings: MemorySettings, weights: int, overhead: Overhead) -> ErrorRange:
    """Combine the errors that apply. They have separate causes, so they add as squares."""
    error = hypot(_weights_error(settings) * weights, *_errors(settings, overhead))
    compiling = COMPILE_ERROR * overhead.compiling
    warm, counted = settings.conditions.warm, settings.counts_compile_peak
    if warm and not counted:
        return ErrorRange(int(error), int(error))
    # A warm compile cache misses after some changes of flags. That a cold compile goes uncounted
    # is read from vLLM's source, and no log has shown it yet.
    if warm or not counted:
        return ErrorRange(int(error + compiling), int(error))
    return ErrorRange(int(error + compiling / 2), int(error + compiling / 2))


def _weights_error(settings: MemorySettings) -> float:
    if settings.model.unlisted:
        return 0.01 if settings.facts.stored else 0.08
    if settings.facts.stored and not settings.quantizes_at_load:
        return 0.002
    return 0.008 if settings.quantization.method else 0.005


def _errors(settings: MemorySettings, overhead: Overhead) -> Iterator[float]:
    conditions, gpu = settings.conditions, settings.gpu
    yield 0.08 * (overhead.peak + overhead.buffers)
    yield 0.4 * overhead.graphs * settings.counts_graphs
    # These allowances, in GiB, were chosen by judgement against published launches, not fitted.
    causes = (
        (0.25, True),
        (0.25, settings.compiles and not conditions.warm),
        (0.6, not is_known(conditions.release)),
        (0.6, settings.model.unlisted),
        (0.2, settings.quantization.method),
        (0.3, settings.model.has(Experts)),
        (0.3, settings.vision),
        (0.3, settings.lora_slots),
        (0.6, settings.speculation.layers),
        (0.5 if gpu.has_nvswitch else 0.2, settings.parallel.workers > 1),
        (0.9, gpu.unified),
    )
    yield from (gib * GIB for gib, applies in causes if applies)


REPEATED = ErrorRange(32 * MIB, 32 * MIB)
RESIZED = ErrorRange(96 * MIB, 96 * MIB)
"""For the same launch with another context or fraction."""


class Correction(NamedTuple):
    """The bytes that a measured start adds to an estimate."""

    weights: int = 0
    overhead: int = 0
    error: ErrorRange | None = None
    """Only a start with the same settings narrows the range."""


def as_measured(settings: MemorySettings, weights: int, counted: int) -> Measurement:
    """Describe this launch as it would be stored, with estimates for what a start shows."""
    gpu, conditions = settings.gpu, settings.conditions
    card = normalized_name(gpu.name), round(gpu.total_bytes / GIB)
    item = settings.vision.item_tokens if settings.vision else False
    shaping = (
        (settings.parallel, settings.sharding, settings.batch, settings.graphs, settings.compiles),
        (settings.quantization.method, settings.float_bytes, settings.offloaded_bytes),
        (settings.cache_dtype, settings.block_size, settings.extensible, settings.prefix_caching),
        (item, bool(settings.audio), settings.profiles_vision, settings.lora_slots),
        (settings.speculation.method, settings.speculation.tokens, settings.attention_backend),
        settings.facts.draft and settings.facts.draft.digest,
    )
    return Measurement(
        model=digest_of(card, conditions.release, conditions.warm, settings.facts.digest),
        settings=digest_of(*shaping),
        context=settings.context,
        fraction=settings.fraction,
        estimated_weights=weights,
        estimated_overhead=counted,
        weights=weights,
        overhead=counted,
    )


def find_correction(settings: MemorySettings, now: Measurement) -> Correction | None:
    """Learn from the most alike start of this model, card, release and compile state."""
    if settings.emulated or settings.parallel.pipeline > 1:
        return None

    def likeness(then: Measurement) -> tuple[bool, ...]:
        same_size = then.context == now.context, then.fraction == now.fraction
        return then.settings == now.settings, *same_size

    newest_first = (m for m in reversed(settings.conditions.measurements) if m.model == now.model)
    if (then := max(newest_first, key=likeness, default=None)) is None:
        return None
    weights = then.weights - then.estimated_weights
    overhead = then.overhead - then.estimated_overhead
    if then.settings != now.settings:  # What was worse than estimated may be so again.
        same_weights = then.estimated_weights == now.estimated_weights
        correction = Correction(weights if same_weights else 0, max(0, overhead))
        return correction if correction != Correction() else None
    # Only latent attention has buffers that grow with the context.
    if then.context == now.context or not settings.model.has(LatentAttention):
        weights, overhead = then.weights - now.weights, then.overhead - now.overhead
    if settings.pool_is_fixed:
        return Correction(weights, overhead)
    return Correction(weights, overhead, REPEATED if all(likeness(then)) else RESIZED)


def digest_of(*values: object) -> str:
    return f"{zlib.crc32(_hashed_text(values).encode()):08x}"


def _hashed_text(fact: object) -> str:
    if not isinstance(fact, tuple):
        return repr(fact)
    words = list(map(_hashed_text, fact))
    if type(fact) in HASHED_AS:
        return HASHED_AS[type(fact)].format(*words)
    return f"({', '.join(words)}{',' * (len(words) == 1)})"
