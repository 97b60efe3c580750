"""Estimate what vLLM holds besides weights and cache.

vLLM measures this by running the model, so the terms follow the tensors that are alive during that
run. Its start-up runs follow one another, and only the highest peak counts. The layers share one
workspace, which grows to the largest need. `FittedSizes` has the few sizes that no source gives.
"""

from typing import NamedTuple

from modelctl.memory.gpus import Gpu
from modelctl.memory.model.attention import LatentAttention
from modelctl.memory.model.feedforward import Experts
from modelctl.memory.model.parts import LayerPart
from modelctl.memory.model.recurrent import GatedDelta, KimiDelta, Recurrent
from modelctl.memory.quantization import MXFP4
from modelctl.memory.settings import MemorySettings
from modelctl.memory.units import GIB, MIB, round_up

COMMUNICATOR_BYTES = GIB  # NCCL's multicast buffers over NVSwitch.
FLASHINFER_WORKSPACE_BYTES = 394 * MIB
EMULATOR_BYTES = 3 * GIB // 2  # Python, PyTorch and vLLM, in the server and in its engine.
SORT_BYTES = 128 * MIB
VERIFIED_BYTES = GIB  # Drafts are checked in pieces, on a copy of their logits in 32 bits.
INDEX_LOGITS_BYTES = 512 * MIB
PROMPT_LOGITS_ROWS = 1024
LATENT_PREFILL_TOKENS = 65536
INDEXED_CONTEXTS = 8  # The index is gathered for this many requests for each that is prefilled.
PADDED_HEADS = 64


class Overhead(NamedTuple):
    peak: int
    """The most that one step needs for a moment."""
    buffers: int
    graphs: int
    context: int
    """CUDA's and NCCL's own memory, which is taken before vLLM starts to count."""
    compiling: int = 0
    """How much higher the peak is when the model is compiled, as it is in a cold start."""


def stage_overhead(settings: MemorySettings, stage: range, gpu: Gpu) -> Overhead:
    """Estimate the overhead on a GPU that holds the layers in `stage`."""
    if settings.emulated:
        return Overhead(peak=0, buffers=0, graphs=0, context=EMULATOR_BYTES)
    peak = _running_peak(settings, stage)
    compiling = max(0, _compile_peak(settings, stage) - peak)
    counted = settings.counts_compile_peak and not settings.conditions.warm
    return Overhead(
        peak=peak + compiling if counted else peak,
        buffers=_buffers(settings, stage, gpu),
        graphs=_graphs(settings, stage),
        context=context_bytes(gpu, settings.parallel.workers),
        compiling=compiling,
    )


def context_bytes(gpu: Gpu, workers: int) -> int:
    own = 300 * MIB + gpu.total_bytes // 370  # Larger cards have more processors to set up.
    if workers == 1:
        return own
    return own + (COMMUNICATOR_BYTES if gpu.has_nvswitch else 150 * MIB)


def _buffers(settings: MemorySettings, stage: range, gpu: Gpu) -> int:
    model, fitted, rules = settings.model, settings.conditions.fitted, settings.rules
    parts = model.distinct_parts(stage)
    grown = _running_workspace(settings, parts) - loaded_workspace(settings, parts)
    total = fitted.libraries + max(0, grown)
    if gpu.is_large:
        total += fitted.large_card_libraries
    if settings.v2_runner and rules.counts_buffers and stage.stop == len(model.layers):
        # For penalties: a 32-bit count and a bit, for each sequence and word.
        total += settings.batch.sequences * model.vocabulary * 33 // 8
    if settings.extensible:
        total += fitted.warm_up + FLASHINFER_WORKSPACE_BYTES * _attends_with_flashinfer(settings)
    if rules.counts_buffers:
        total += _batch_buffers(settings)
    if settings.speculation.layers and (gpu.unified or rules.counts_pinned_blocks):
        total += fitted.drafter
    if gpu.unified:
        total += fitted.unified
    if settings.sharding.tensor > 1 and gpu.has_nvswitch:
        total += fitted.all_reduce + COMMUNICATOR_BYTES * rules.second_communicator
    return total


def _batch_buffers(settings: MemorySettings) -> int:
    """Size the lasting copies of a batch: its embeddings, and a drafter's, with its states."""
    embeds = bool(settings.vision or settings.audio) or not settings.v2_runner
    copies = embeds + (1 + embeds) * bool(settings.speculation.layers)
    return copies * settings.batch.tokens * settings.model.hidden * settings.float_bytes


def _attends_with_flashinfer(settings: MemorySettings) -> bool:
    """Whether FlashInfer attends: on B200, or for an fp8 cache except on Hopper."""
    if settings.attention_backend:
        return settings.attention_backend.startswith("FLASHINFER")
    major = settings.gpu.capability[0]
    return major == 10 or (major != 9 and settings.cache_dtype in ("fp8", "fp8_e4m3", "fp8_e5m2"))


def _graphs(settings: MemorySettings, stage: range) -> int:
    """Size the CUDA graphs, which grow with their kernels and share one pool of tensors."""
    model, graphs, fitted = settings.model, settings.graphs, settings.conditions.fitted
    if not graphs.sizes:
        return 0
    layers = [model.layers[index] for index in stage]
    if stage.stop == len(model.layers):
        layers += settings.speculation.layers
    layer_count = sum(2 if any(isinstance(p, Experts) for p in layer) else 1 for layer in layers)
    if settings.lora_slots:  # Each is recorded again, with two more kernels for each projection.
        layer_count *= 1 + 3
    widest = max((p.activations(settings.sharding) for p in model.distinct_parts(stage)), default=0)
    pool = graphs.largest * (widest + 3 * model.hidden) * settings.float_bytes
    layer = fitted.large_card_graph_layer if settings.gpu.is_large else fitted.graph_layer
    layer = settings.rules.graph_layer_kib * 1024 or layer
    return fitted.first_graph + graphs.recorded * layer_count * layer + pool


def _running_peak(settings: MemorySettings, stage: range) -> int:
    model, tokens, float_bytes = settings.model, settings.batch.tokens, settings.float_bytes
    hidden_states = tokens * model.hidden * float_bytes
    widest = max((_part_peak(part, settings) for part in model.distinct_parts(stage)), default=0)
    steps = [forward := widest + 3 * hidden_states]
    if stage.stop == len(model.layers):
        steps.append(max(_sampler(settings), _verifier(settings)) + hidden_states)
        if settings.extensible and settings.gives_logprobs:  # Warm-up asks for a prompt's logprobs.
            steps.append(forward + _logits(settings, min(tokens, PROMPT_LOGITS_ROWS)))
    encoding, encoded = _vision(settings, stage)
    return max(encoding, max(steps) + encoded)


def _compile_peak(settings: MemorySettings, stage: range) -> int:
    """Size a compile's peak. Tuning a kernel copies its inputs, the embedding above all."""
    if not settings.compiles or stage.start:
        return 0
    rows = settings.model.vocabulary // settings.sharding.tensor + 2 * settings.batch.tokens
    _, encoded = _vision(settings, stage)
    return rows * settings.model.hidden * settings.float_bytes + encoded


def _part_peak(part: LayerPart, settings: MemorySettings) -> int:
    values = settings.batch.tokens * part.activations(settings.sharding)
    if isinstance(part, LatentAttention):  # It expands a stretch of the cache to attend to it.
        rows = max(8 * settings.context, 4 * settings.batch.sequences * settings.block_size)
        values += min(rows, LATENT_PREFILL_TOKENS) * part.expanded(settings.sharding)
    return max(values * settings.float_bytes, INDEX_LOGITS_BYTES * settings.model.sparse)


def _sampler(settings: MemorySettings) -> int:
    rules, sequences = settings.rules, settings.batch.sequences
    count = sequences * settings.model.vocabulary
    copies = count * (rules.v2_sampler_bytes if settings.v2_runner else rules.sampler_bytes)
    scratch = 0 if settings.v2_runner else min(count, SORT_BYTES)
    return max(_logits(settings, sequences), count * settings.float_bytes + copies + scratch)


def _verifier(settings: MemorySettings) -> int:
    """Size the check of a batch of drafts, in the releases whose start measures one."""
    drafts, (tokens, sequences) = settings.speculation.tokens, settings.batch
    if drafts and settings.extensible:  # Warm-up's prompts are a token longer than a step.
        rows = min(sequences, tokens // (drafts + 2)) * (drafts + 1)
        return _logits(settings, rows) + min(4 * rows * settings.model.vocabulary, VERIFIED_BYTES)
    if drafts and not settings.v2_runner:  # It samples again, from logits for one draft each.
        return _sampler(settings) + 2 * sequences * settings.model.vocabulary * settings.float_bytes
    return 0


def _logits(settings: MemorySettings, rows: int) -> int:
    """Size the logits, which are copied when they are capped or gathered from several GPUs."""
    copies = 2 if settings.model.caps_logits or settings.sharding.tensor > 1 else 1
    return copies * rows * settings.model.vocabulary * settings.float_bytes


def _vision(settings: MemorySettings, stage: range) -> tuple[int, int]:
    """Size the vision tower's peak, and its output, which stays while the language model runs."""
    tower, tokens, float_bytes = settings.vision, settings.batch.tokens, settings.float_bytes
    if not (tower and settings.profiles_vision and stage.start == 0):
        return 0, 0
    items = tower.profiled_items(tokens, settings.batch.sequences)
    output = items * tower.item_tokens * tower.mergers * settings.model.hidden
    card_bytes = settings.gpu.total_bytes if settings.rules.batches_frames else 0
    peak = tower.activations(settings.sharding, items, card_bytes)
    return peak * float_bytes, output * float_bytes


def loaded_workspace(settings: MemorySettings, parts: list[LayerPart]) -> int:
    """Size what is reserved while the model is built, which vLLM logs with the weights."""
    return max(_sparse_attention(settings, parts), _saved_states(settings, parts, KimiDelta))


def _sparse_attention(settings: MemorySettings, parts: list[LayerPart]) -> int:
    sparse = (part for part in parts if isinstance(part, LatentAttention) and part.sparse)
    attention, fp8 = next(sparse, None), settings.cache_format.kv_bytes == 1
    major = settings.gpu.capability[0]
    runs_on_flashinfer = major == 12 or (major == 10 and fp8)
    if attention is None or settings.emulated or runs_on_flashinfer:
        return 0
    rules, tokens = settings.rules, settings.batch.tokens
    heads, width = attention.heads // settings.sharding.tensor, attention.rank + attention.rope_size
    padded = round_up(heads, PADDED_HEADS)
    values = tokens * (padded if rules.pads_sparse_queries and not fp8 else heads) * width
    if fp8 and heads >= rules.sparse_prefill_heads:
        values += _prefilled_tokens(settings) * width
        if rules.sparse_prefill_outputs:
            values += tokens * (padded * width + (padded + heads) * attention.rank)
    return 2 * values


def _running_workspace(settings: MemorySettings, parts: list[LayerPart]) -> int:
    """Size the workspace that the profiling run asks for."""
    sharding, form = settings.sharding, settings.cache_format
    caches = (cache for part in parts for cache in part.caches(sharding, form))
    index = max((cache.index_size for cache in caches), default=0)
    experts = max((part.workspace(sharding) for part in parts), default=0)
    if MXFP4 in (settings.quantization.default, settings.quantization.experts):
        experts = 0  # Its kernels keep no workspace.
    saves_states = settings.prefix_caching and not settings.gpu.is_large  # FlashInfer needs few.
    return max(
        _saved_states(settings, parts, GatedDelta) * saves_states,
        INDEXED_CONTEXTS * _prefilled_tokens(settings) * index,
        settings.batch.tokens * experts * settings.float_bytes,
    )


def _saved_states(settings: MemorySettings, parts: list[LayerPart], kind: type[Recurrent]) -> int:
    """Size one layer's state for each sequence, on its way into the prefix cache."""
    layer = next((part for part in parts if isinstance(part, kind)), None)
    if layer is None or settings.emulated or not settings.rules.prefill_checkpoints:
        return 0
    return settings.batch.sequences * layer.state_bytes(settings.sharding, settings.cache_format)


def _prefilled_tokens(settings: MemorySettings) -> int:
    shrunk = settings.rules.sparse_prefill_shrinks and settings.context > 256 * 1024
    return (2 if shrunk else 5) * settings.context
