"""The one scratch buffer that the layers share. It grows to the largest need."""

from modelctl.memory.model.attention import LatentAttention
from modelctl.memory.model.parts import Part
from modelctl.memory.model.recurrent import GatedDelta, KimiDelta, Recurrent
from modelctl.memory.quantization import MXFP4
from modelctl.memory.settings import Settings
from modelctl.memory.units import round_up

INDEXED_CONTEXTS = 8  # The index is gathered for this many requests for each that is prefilled.
PADDED_HEADS = 64


def loaded_workspace(settings: Settings, parts: list[Part]) -> int:
    """What is reserved while the model is built. vLLM logs it with the weights."""
    return max(_sparse_attention(settings, parts), _saved_states(settings, parts, KimiDelta))


def _sparse_attention(settings: Settings, parts: list[Part]) -> int:
    sparse = (part for part in parts if isinstance(part, LatentAttention) and part.sparse)
    attention, fp8 = next(sparse, None), settings.cache_format.kv_bytes == 1
    major = settings.gpu.capability[0]
    runs_on_flashinfer = major == 12 or (major == 10 and fp8)
    if attention is None or settings.emulated or runs_on_flashinfer:
        return 0
    rules, tokens = settings.rules, settings.batch.tokens
    heads, width = attention.heads // settings.split.tensor, attention.rank + attention.rope_size
    padded = round_up(heads, PADDED_HEADS)
    values = tokens * (padded if rules.pads_sparse_queries and not fp8 else heads) * width
    if fp8 and heads >= rules.sparse_prefill_heads:
        values += _prefilled_tokens(settings) * width
        if rules.sparse_prefill_outputs:
            values += tokens * (padded * width + (padded + heads) * attention.rank)
    return 2 * values


def running_workspace(settings: Settings, parts: list[Part]) -> int:
    """What the profiling run asks of it."""
    split, form = settings.split, settings.cache_format
    caches = (cache for part in parts for cache in part.caches(split, form))
    index = max((cache.index_size for cache in caches), default=0)
    experts = max((part.workspace(split) for part in parts), default=0)
    if MXFP4 in (settings.quantization.default, settings.quantization.experts):
        experts = 0  # Its kernels keep no workspace.
    saves_states = settings.prefix_caching and not settings.gpu.is_large  # FlashInfer needs few.
    return max(
        _saved_states(settings, parts, GatedDelta) * saves_states,
        INDEXED_CONTEXTS * _prefilled_tokens(settings) * index,
        settings.batch.tokens * experts * settings.float_bytes,
    )


def _saved_states(settings: Settings, parts: list[Part], kind: type[Recurrent]) -> int:
    """One layer's state for each sequence, on its way into the prefix cache."""
    layer = next((part for part in parts if isinstance(part, kind)), None)
    if layer is None or settings.emulated or not settings.rules.prefill_checkpoints:
        return 0
    return settings.batch.sequences * layer.state_bytes(settings.split, settings.cache_format)


def _prefilled_tokens(settings: Settings) -> int:
    shrunk = settings.rules.sparse_prefill_shrinks and settings.context > 256 * 1024
    return (2 if shrunk else 5) * settings.context
