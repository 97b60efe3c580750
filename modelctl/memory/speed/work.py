"""Count what one GPU reads, multiplies and sends in a step through all of a model's layers."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache
from math import inf
from typing import NamedTuple

from modelctl.memory.facts import ModelFacts
from modelctl.memory.gpus import ADA, BLACKWELL
from modelctl.memory.model.attention import Attention, CompressedAttention, LatentAttention
from modelctl.memory.model.feedforward import Experts, Mlp
from modelctl.memory.model.parts import LayerPart
from modelctl.memory.model.recurrent import Recurrent
from modelctl.memory.quantization import FP8, FP8_BLOCKS, MXFP4, MXFP8, NVFP4, WeightFormat
from modelctl.memory.settings import MemorySettings
from modelctl.memory.weights import LoadSettings, multiplied_tensors

FLOAT32_RATE = 1 / 8
"""Without the tensor cores."""
MIXERS = (Attention, LatentAttention, CompressedAttention, Recurrent)
# The kernels that have no weights: positions, the cache and attention; routing; the activation.
MIXER_KERNELS, EXPERT_KERNELS, MLP_KERNELS = 3, 4, 1


class Matrices(NamedTuple):
    """Some weights that a step multiplies."""

    bytes: float
    flops: float
    """For each token, as the 16-bit operations that would take as long."""
    packed: float
    """The values in a format that the card cannot multiply, which every step unpacks."""


class Lookback(NamedTuple):
    """What attention spends on each earlier token, up to `reach` of them."""

    reach: float
    bytes: float
    prompt_flops: float
    decode_flops: float


class Alike(NamedTuple):
    """What tensors have in common that are summed together."""

    role: str
    scheme: WeightFormat | None
    used: float
    """The share that one token uses."""


class StepWork:
    """The sums from which the time of any step follows."""

    def __init__(self, settings: MemorySettings) -> None:
        model, sharding = settings.model, settings.sharding
        loading = LoadSettings(
            sharding, settings.quantization, settings.float_bytes, settings.rules, on_gpu=True
        )
        weights, parts = _weights(settings.facts, loading), _counted_parts(settings.facts)

        def matrices(role: str) -> Matrices:
            own = {kind: sums for kind, sums in weights.items() if kind.role == role}
            flops = (2 * own[kind]["values"] * kind.used / _rate(settings, kind) for kind in own)
            packed = (own[k]["values"] for k in own if k.scheme and _rate(settings, k) <= 1)
            return Matrices(sum(sums["bytes"] for sums in own.values()), sum(flops), sum(packed))

        def layers_of(*kinds: type[LayerPart]) -> int:
            return sum(count for part, count in parts if isinstance(part, kinds))

        self.dense, self.experts, self.head = map(matrices, ("dense", "experts", "head"))
        self.chosen_share = min(kind.used for kind in weights)
        """The share of a layer's experts that one token takes."""
        self.expert_count = max((p.count for p, _ in parts if isinstance(p, Experts)), default=1)
        self.lookbacks = [
            Lookback(each.reach, *(count * figure for figure in each[1:]))
            for part, count in parts
            for each in _lookbacks(part, settings)
        ]
        self.state_bytes = sum(
            count * part.caches(sharding, settings.cache_format)[0].size
            for part, count in parts
            if isinstance(part, Recurrent)
        )
        self.activation_bytes = settings.float_bytes * sum(
            count * (model.hidden + part.activations(sharding) + part.workspace(sharding))
            for part, count in parts
        )
        """For each token, between the matrices."""
        self.expert_layers = layers_of(Experts)
        self.all_reduces = layers_of(*MIXERS, Mlp, Experts)
        self.mixer_kernels = MIXER_KERNELS * layers_of(*MIXERS)
        """Those that a piecewise CUDA graph leaves out."""
        others = EXPERT_KERNELS * self.expert_layers + MLP_KERNELS * layers_of(Mlp)
        # Each tensor has a kernel, and arithmetic in 8 or 4 bits another to narrow its input.
        multiplying = sum(
            sums["tensors"] * (2 if _rate(settings, kind) > 1 else 1)
            for kind, sums in weights.items()
        )
        self.kernels = multiplying + self.mixer_kernels + others


@lru_cache(maxsize=16)  # Most advice leaves the weights alone.
def _weights(facts: ModelFacts, loading: LoadSettings) -> dict[Alike, Counter[str]]:
    sums: dict[Alike, Counter[str]] = defaultdict(Counter)
    for part, tensor, size in multiplied_tensors(facts, loading):
        if tensor.role == "derived":
            continue
        role = tensor.role if tensor.role in ("experts", "head") else "dense"
        used = part.active / part.count if isinstance(part, Experts) and role == "experts" else 1
        alike = sums[Alike(role, loading.quantization.scheme(tensor), used)]
        alike["bytes"] += int(size)
        alike["values"] += tensor.copies * tensor.rows * tensor.columns
        alike["tensors"] += 1
    return sums


@lru_cache(maxsize=4)
def _counted_parts(facts: ModelFacts) -> list[tuple[LayerPart, int]]:
    counts = Counter(part.shape for layer in facts.model.layers for part in layer)
    return [(part, counts[part.shape]) for part in facts.model.distinct_parts()]


def _rate(settings: MemorySettings, kind: Alike) -> float:
    """Compare a format's arithmetic with 16 bits'. One that the card lacks is unpacked to those."""
    gpu, scheme = settings.gpu, kind.scheme
    backend = "moe-backend" if kind.role == "experts" else "linear-backend"
    if settings.float_bytes == 4:
        return FLOAT32_RATE
    if settings.flags.values.get(backend) == "marlin" or "A16" in settings.quantization.method:
        return 1
    if scheme == NVFP4 and gpu.is_at_least(BLACKWELL):
        return 4
    if scheme in (MXFP4, MXFP8):
        return 2 if gpu.capability[0] == 10 else 1
    return 2 if scheme in (FP8, FP8_BLOCKS) and gpu.is_at_least(ADA) else 1


def _lookbacks(part: LayerPart, settings: MemorySettings) -> Iterator[Lookback]:
    sharding, form, split = settings.sharding, settings.cache_format, settings.parallel.context
    if isinstance(part, Attention):  # A layer that borrows its cache still reads it.
        size = sharding.share_or_copy(part.kv_heads, "KV heads") * form.head_bytes(part.head_size)
        flops = 4 * part.heads * part.head_size / sharding.tensor
        yield Lookback(part.window or inf, size / split, flops, flops)
    elif isinstance(part, LatentAttention):  # Decoding attends to the latent vector as it is.
        cache, heads = part.caches(sharding, form)[0], part.heads / sharding.tensor
        expanded = 2 * heads * (part.key_size + part.rope_size + part.value_size)
        latent = 2 * heads * (2 * part.rank + part.rope_size)
        yield Lookback(part.chosen or inf, cache.size / split, expanded, latent)
        index = part.index_heads * part.index_size / part.index_pooling  # In fp8.
        yield Lookback(inf, cache.index_size / split, index, index)
    elif isinstance(part, CompressedAttention):
        entry = part.head_size + part.rope_size
        flops = 4 * part.heads * part.head_size / sharding.tensor
        yield Lookback(part.window, entry, flops, flops)
        if part.ratio:
            yield Lookback(inf, entry / part.ratio, flops / part.ratio, flops / part.ratio)
