"""What vLLM holds besides weights and cache.

vLLM measures this by running the model, so it cannot be read from source. The terms follow what
is alive during that run, and their constants are fitted to published start-up logs.
"""

from typing import NamedTuple

from modelctl.memory.gpus import Gpu
from modelctl.memory.model import Model
from modelctl.memory.model.feedforward import Experts
from modelctl.memory.model.parts import Part
from modelctl.memory.model.recurrent import Recurrent
from modelctl.memory.quantization import MXFP4
from modelctl.memory.settings import Settings
from modelctl.memory.units import GIB, MIB

LIBRARY_BYTES = 250 * MIB  # cuBLAS workspaces and loaded kernels.
RECURRENT_KERNEL_BYTES = 400 * MIB
DRAFTER_BYTES = 1100 * MIB
UNIFIED_BYTES = 900 * MIB  # The process's own growth comes out of the same memory.
FUSED_ALL_REDUCE_BYTES = 1900 * MIB
SORT_BYTES = 128 * MIB
INDEXED_CONTEXTS = 40  # A prefill gathers the index of up to this many full-length requests.
EMULATOR_BYTES = 3 * GIB // 2  # Python, PyTorch and vLLM, in the server and in its engine.


class Overhead(NamedTuple):
    peak: int
    """The most that one step needs for a moment."""
    buffers: int
    graphs: int
    context: int
    """CUDA's and NCCL's own memory, which is taken before vLLM starts to count."""


def stage_overhead(model: Model, settings: Settings, stage: range, gpu: Gpu) -> Overhead:
    if settings.emulated:
        return Overhead(peak=0, buffers=0, graphs=0, context=EMULATOR_BYTES)
    parts = [part for index in stage for part in model.layers[index]]
    return Overhead(
        peak=_peak(model, settings, stage, parts),
        buffers=_buffers(model, settings, parts, gpu),
        graphs=_graphs(model, settings, stage),
        context=context_bytes(gpu, settings.parallel.workers),
    )


def context_bytes(gpu: Gpu, workers: int) -> int:
    own = 300 * MIB + gpu.total_bytes // 370  # Larger cards have more processors to set up.
    if workers == 1:
        return own
    return own + (GIB if _has_nvswitch(gpu) else 150 * MIB)


def _peak(model: Model, settings: Settings, stage: range, parts: list[Part]) -> int:
    """The steps of a profiling run follow one another, so only the largest counts."""
    split, tokens, float_bytes = settings.split, settings.batch.tokens, settings.float_bytes
    widest = max((part.activations(split) for part in parts), default=0)
    steps = [tokens * (widest + 3 * model.hidden) * float_bytes]
    if stage.stop == len(model.layers):
        logits = settings.batch.sequences * model.vocabulary
        sampler = logits * (float_bytes + settings.rules.sampler_bytes)
        steps.append(sampler + min(logits, SORT_BYTES) + tokens * model.hidden * float_bytes)
    if settings.compiles and not settings.conditions.warm:
        # Tuning a kernel copies its inputs, and the embedding is the largest of them.
        steps.append(model.vocabulary * model.hidden * float_bytes // split.tensor)
    if settings.vision and settings.profiles_vision and stage.start == 0:
        encoded = settings.vision.encoded_tokens(tokens) * model.hidden * float_bytes
        return max(settings.vision.activations(split, tokens) * float_bytes, *steps) + encoded
    return max(steps)


def _buffers(model: Model, settings: Settings, parts: list[Part], gpu: Gpu) -> int:
    total = LIBRARY_BYTES + _workspace(settings, parts)
    if model.has(Recurrent):
        total += RECURRENT_KERNEL_BYTES
    if settings.speculation.layers:
        total += DRAFTER_BYTES
    if gpu.unified:
        total += UNIFIED_BYTES
    if settings.split.tensor > 1 and _has_nvswitch(gpu):
        total += FUSED_ALL_REDUCE_BYTES
    return total


def _workspace(settings: Settings, parts: list[Part]) -> int:
    """Experts and a sparse-attention index share one buffer, which grows to the largest need."""
    split, form = settings.split, settings.cache_format
    index = max(
        (cache.index_size for part in parts for cache in part.caches(split, form)), default=0
    )
    experts = max((part.workspace(split) for part in parts), default=0)
    if settings.quantization.default == MXFP4:  # Its kernels keep no workspace.
        experts = 0
    return max(
        INDEXED_CONTEXTS * settings.context * index,
        settings.batch.tokens * experts * settings.float_bytes,
    )


def _graphs(model: Model, settings: Settings, stage: range) -> int:
    """Graphs grow with the kernels they record. A layer with experts has twice as many."""
    layers = (model.layers[index] for index in stage)
    recorded = sum(2 if any(isinstance(p, Experts) for p in layer) else 1 for layer in layers)
    return settings.graphs.sizes * recorded * settings.rules.graph_layer_kib * 1024


def _has_nvswitch(gpu: Gpu) -> bool:
    """Hopper and data-centre Blackwell, where vLLM and NCCL set up multicast buffers."""
    return gpu.capability[0] in (9, 10)
