"""What earlier starts on this machine showed, and how that corrects an estimate."""

import zlib
from typing import NamedTuple

from modelctl.memory.cards import squeezed
from modelctl.memory.model.attention import LatentAttention
from modelctl.memory.model.parts import Split
from modelctl.memory.overhead import Overhead
from modelctl.memory.parallel import Parallel
from modelctl.memory.settings import Settings
from modelctl.memory.settings.adapters import Adapters
from modelctl.memory.settings.batching import Batch, Graphs
from modelctl.memory.settings.conditions import Measurement
from modelctl.memory.subject import Subject
from modelctl.memory.uncertainty import Spread
from modelctl.memory.units import GIB, MIB

REPEATED = Spread(32 * MIB, 32 * MIB)
RESIZED = Spread(96 * MIB, 96 * MIB)
"""For the same launch with another context or fraction."""

# Users' measurements.json files hold digests of this text, so it must outlive any renaming.
HASHED_AS: dict[type, str] = {
    Parallel: "Parallel(tensor={}, pipeline={}, data={}, context={}, local_workers={})",
    Split: "Split(tensor={}, data={}, whole_experts={}, spare_experts={})",
    Batch: "Batch(tokens={}, sequences={})",
    Graphs: "Graphs(sizes={}, whole_model={}, recorded={}, largest={})",
    Adapters: "Adapters(slots={}, rank={}, expert_rank={}, targets={}, shards={})",
}


class Correction(NamedTuple):
    weights: int = 0
    overhead: int = 0
    spread: Spread | None = None
    """Only a start with the same settings narrows the range."""

    def applied_to(self, overhead: Overhead) -> Overhead:
        buffers = max(overhead.buffers + self.overhead, -overhead.peak)
        rest = overhead.buffers + self.overhead - buffers
        return overhead._replace(buffers=buffers, graphs=max(0, overhead.graphs + rest))


def as_measured(subject: Subject, settings: Settings, weights: int, counted: int) -> Measurement:
    """This launch as it would be stored, with its estimates standing in for what a start shows."""
    gpu, conditions = settings.gpu, settings.conditions
    card = squeezed(gpu.name), round(gpu.total_bytes / GIB)
    item = settings.vision.item_tokens if settings.vision else False
    shaping = (
        (settings.parallel, settings.split, settings.batch, settings.graphs, settings.compiles),
        (settings.quantization.method, settings.float_bytes, settings.offloaded_bytes),
        (settings.cache_dtype, settings.block_size, settings.extensible, settings.prefix_caching),
        (item, bool(settings.audio), settings.profiles_vision, settings.adapters),
        (settings.speculation.method, settings.speculation.tokens, settings.attention_backend),
        subject.draft and subject.draft.digest,
    )
    return Measurement(
        model=_digest(card, conditions.release, conditions.warm, subject.digest),
        settings=_digest(*shaping),
        context=settings.context,
        fraction=settings.fraction,
        estimated_weights=weights,
        estimated_overhead=counted,
        weights=weights,
        overhead=counted,
    )


def find_correction(subject: Subject, settings: Settings, now: Measurement) -> Correction | None:
    """From the nearest start of this model on this card, release and compile state."""
    if settings.emulated or settings.parallel.pipeline > 1:
        return None

    def likeness(then: Measurement) -> tuple[bool, ...]:
        resized = then.context != now.context, then.fraction != now.fraction
        return then.settings == now.settings, not resized[0], not resized[1]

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
    if then.context == now.context or not subject.model.has(LatentAttention):
        weights, overhead = then.weights - now.weights, then.overhead - now.overhead
    if settings.pool_is_fixed:
        return Correction(weights, overhead)
    return Correction(weights, overhead, REPEATED if all(likeness(then)) else RESIZED)


def _digest(*facts: object) -> str:
    return f"{zlib.crc32(_hashed_text(facts).encode()):08x}"


def _hashed_text(fact: object) -> str:
    if not isinstance(fact, tuple):
        return repr(fact)
    words = list(map(_hashed_text, fact))
    if type(fact) in HASHED_AS:
        return HASHED_AS[type(fact)].format(*words)
    return f"({', '.join(words)}{',' * (len(words) == 1)})"
