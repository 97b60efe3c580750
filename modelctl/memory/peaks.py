"""The most that vLLM's start-up runs hold for a moment. They follow one another, so one counts."""

from modelctl.memory.model import Model
from modelctl.memory.model.attention import LatentAttention
from modelctl.memory.model.parts import Part
from modelctl.memory.settings import Settings
from modelctl.memory.units import MIB

SORT_BYTES = 128 * MIB
INDEX_LOGITS_BYTES = 512 * MIB
PROMPT_LOGITS_ROWS = 1024
LATENT_PREFILL_TOKENS = 65536


def running_peak(model: Model, settings: Settings, stage: range, parts: list[Part]) -> int:
    split, tokens, float_bytes = settings.split, settings.batch.tokens, settings.float_bytes
    hidden_states = tokens * model.hidden * float_bytes
    widest = max((_part_peak(part, model, settings) for part in parts), default=0)
    steps = [forward := widest + 3 * hidden_states]
    if stage.stop == len(model.layers):
        steps.append(_sampler(model, settings) + hidden_states)
        if (
            settings.extensible and settings.gives_logprobs
        ):  # Its last run asks for a prompt's log-probabilities.
            steps.append(forward + _logits(model, settings, min(tokens, PROMPT_LOGITS_ROWS)))
    encoder = 0
    if settings.vision and settings.profiles_vision and stage.start == 0:
        encoder = settings.vision.activations(split, tokens) * float_bytes
    return max(encoder, max(steps) + _encoded(model, settings, stage))


def compile_peak(model: Model, settings: Settings, stage: range) -> int:
    """Tuning a kernel copies its inputs, and the embedding is the largest of them."""
    if not (settings.compiles and settings.counts_compile_peak) or stage.start:
        return 0
    rows = model.vocabulary // settings.split.tensor + 2 * settings.batch.tokens
    return rows * model.hidden * settings.float_bytes + _encoded(model, settings, stage)


def _part_peak(part: Part, model: Model, settings: Settings) -> int:
    values = settings.batch.tokens * part.activations(settings.split)
    if isinstance(part, LatentAttention):  # It expands a stretch of the cache to attend to it.
        rows = max(8 * settings.context, 4 * settings.batch.sequences * settings.block_size)
        values += min(rows, LATENT_PREFILL_TOKENS) * part.expanded(settings.split)
    return max(values * settings.float_bytes, INDEX_LOGITS_BYTES * model.sparse)


def _sampler(model: Model, settings: Settings) -> int:
    rules, sequences = settings.rules, settings.batch.sequences
    count = sequences * model.vocabulary
    copies = count * (rules.v2_sampler_bytes if settings.v2_runner else rules.sampler_bytes)
    scratch = 0 if settings.v2_runner else min(count, SORT_BYTES)
    return max(_logits(model, settings, sequences), count * settings.float_bytes + copies + scratch)


def _logits(model: Model, settings: Settings, rows: int) -> int:
    """Capping them, or gathering them from several GPUs, makes a copy."""
    copies = 2 if model.caps_logits or settings.split.tensor > 1 else 1
    return copies * rows * model.vocabulary * settings.float_bytes


def _encoded(model: Model, settings: Settings, stage: range) -> int:
    """The vision tower's output stays while the language model runs."""
    if not (settings.vision and settings.profiles_vision and stage.start == 0):
        return 0
    tokens = settings.vision.encoded_tokens(settings.batch.tokens)
    return tokens * settings.vision.mergers * model.hidden * settings.float_bytes
