"""What vLLM holds besides weights and cache.

vLLM measures this by running the model. The terms follow the tensors that are alive during that
run, and `fitted.py` has the few sizes that no source gives.
"""

from typing import NamedTuple

from modelctl.memory import peaks, workspace
from modelctl.memory.fitted import Fitted
from modelctl.memory.gpus import Gpu
from modelctl.memory.model import Model
from modelctl.memory.model.feedforward import Experts
from modelctl.memory.model.parts import Part
from modelctl.memory.peaks import compile_peak, running_peak
from modelctl.memory.settings import Settings
from modelctl.memory.units import GIB, MIB
from modelctl.memory.workspace import loaded_workspace, running_workspace

COMMUNICATOR_BYTES = GIB  # NCCL's multicast buffers over NVSwitch.
FLASHINFER_WORKSPACE_BYTES = 394 * MIB
EMULATOR_BYTES = 3 * GIB // 2  # Python, PyTorch and vLLM, in the server and in its engine.

# Released under these names. Plans read `fitted.py`, `peaks.py` and `workspace.py`.
LIBRARY_BYTES = Fitted().libraries + Fitted().large_card_libraries
DRAFTER_BYTES, UNIFIED_BYTES = Fitted().drafter, Fitted().unified
FUSED_ALL_REDUCE_BYTES, RECURRENT_KERNEL_BYTES = Fitted().all_reduce, 0
SORT_BYTES, INDEXED_CONTEXTS = peaks.SORT_BYTES, workspace.INDEXED_CONTEXTS


class Overhead(NamedTuple):
    peak: int
    """The most that one step needs for a moment."""
    buffers: int
    graphs: int
    context: int
    """CUDA's and NCCL's own memory, which is taken before vLLM starts to count."""
    compiling: int = 0
    """How much higher the peak is when the model is compiled, as it is in a cold start."""


def stage_overhead(model: Model, settings: Settings, stage: range, gpu: Gpu) -> Overhead:
    if settings.emulated:
        return Overhead(peak=0, buffers=0, graphs=0, context=EMULATOR_BYTES)
    parts = model.distinct_parts(stage)
    peak = running_peak(model, settings, stage, parts)
    compiling = max(0, compile_peak(model, settings, stage) - peak)
    return Overhead(
        peak=peak if settings.conditions.warm else peak + compiling,
        buffers=_buffers(model, settings, stage, parts, gpu),
        graphs=_graphs(model, settings, stage, parts),
        context=context_bytes(gpu, settings.parallel.workers),
        compiling=compiling,
    )


def context_bytes(gpu: Gpu, workers: int) -> int:
    own = 300 * MIB + gpu.total_bytes // 370  # Larger cards have more processors to set up.
    if workers == 1:
        return own
    return own + (COMMUNICATOR_BYTES if gpu.has_nvswitch else 150 * MIB)


def _buffers(model: Model, settings: Settings, stage: range, parts: list[Part], gpu: Gpu) -> int:
    fitted, rules = settings.conditions.fitted, settings.rules
    grown = running_workspace(settings, parts) - loaded_workspace(settings, parts)
    total = fitted.libraries + max(0, grown)
    if gpu.is_large:
        total += fitted.large_card_libraries
    if settings.v2_runner and rules.counts_buffers and stage.stop == len(model.layers):
        # For penalties: a 32-bit count and a bit, for each sequence and word.
        total += settings.batch.sequences * model.vocabulary * 33 // 8
    if settings.extensible:
        total += fitted.warm_up + FLASHINFER_WORKSPACE_BYTES * _attends_with_flashinfer(settings)
    if settings.speculation.layers:
        total += fitted.drafter
    if gpu.unified:
        total += fitted.unified
    if settings.split.tensor > 1 and gpu.has_nvswitch:
        total += fitted.all_reduce + COMMUNICATOR_BYTES * rules.second_communicator
    return total


def _attends_with_flashinfer(settings: Settings) -> bool:
    """It comes first on B200, and FlashAttention reads an fp8 cache only on Hopper."""
    if settings.attention_backend:
        return settings.attention_backend.startswith("FLASHINFER")
    major = settings.gpu.capability[0]
    return major == 10 or (major != 9 and settings.cache_dtype in ("fp8", "fp8_e4m3", "fp8_e5m2"))


def _graphs(model: Model, settings: Settings, stage: range, parts: list[Part]) -> int:
    """Graphs grow with the kernels they record, and share a pool for the largest one's tensors."""
    graphs, fitted = settings.graphs, settings.conditions.fitted
    if not graphs.sizes:
        return 0
    layers = (model.layers[index] for index in stage)
    layer_count = sum(2 if any(isinstance(p, Experts) for p in layer) else 1 for layer in layers)
    if settings.adapters:  # Each is recorded again, with two more kernels for each projection.
        layer_count *= 1 + 3
    widest = max((part.activations(settings.split) for part in parts), default=0)
    pool = graphs.largest * (widest + 3 * model.hidden) * settings.float_bytes
    layer = fitted.large_card_graph_layer if settings.gpu.is_large else fitted.graph_layer
    layer = settings.rules.graph_layer_kib * 1024 or layer
    return fitted.first_graph + graphs.recorded * layer_count * layer + pool
