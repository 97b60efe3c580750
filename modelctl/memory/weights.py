"""Count the bytes that one GPU holds once the model has loaded."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from modelctl.memory.facts import ModelFacts
from modelctl.memory.model import DraftHead, ModelShape
from modelctl.memory.model.layers import Layer
from modelctl.memory.model.parts import LayerPart, Tensor
from modelctl.memory.overhead import loaded_workspace
from modelctl.memory.parallel import Sharding
from modelctl.memory.quantization import MXFP4, Quantization, WeightFormat
from modelctl.memory.releases import ReleaseRules
from modelctl.memory.settings import MemorySettings
from modelctl.memory.settings.features import LoraSlots
from modelctl.memory.units import MIB, round_up


class LoadSettings(NamedTuple):
    sharding: Sharding
    quantization: Quantization
    float_bytes: int
    rules: ReleaseRules
    on_gpu: bool
    lora_slots: LoraSlots | None = None


def stage_weights(settings: MemorySettings, stage: range) -> int:
    """Count the weights on a GPU that holds the layers in `stage`."""
    facts, model, float_bytes = settings.facts, settings.model, settings.float_bytes
    loading = LoadSettings(
        settings.sharding,
        settings.quantization,
        float_bytes,
        settings.rules,
        not settings.emulated,
        settings.lora_slots,
    )
    total = _layers_bytes(facts, stage, loading)
    first, last = stage.start == 0, stage.stop == len(model.layers)
    sections = {
        "embedding": first or (last and (model.tied or settings.speculation.layers)),
        "head": last and not model.tied,
        "draft": last and settings.speculation.layers is model.draft_layers,
        "audio": settings.audio,
    }
    total += sum(_section_bytes(facts, name, loading) for name, held in sections.items() if held)
    if settings.vision:
        sharding = settings.sharding if settings.splits_vision else Sharding()
        total += _section_bytes(facts, "vision", loading._replace(sharding=sharding))
    if settings.balances_experts:  # Experts move between GPUs through a buffer of one layer's.
        layer = _tensors(model, f"layers.{stage[-1]}", loading.sharding)
        total += sum(_loaded_bytes(tensor, loading) for tensor in layer if tensor.role == "experts")
    parts = model.distinct_parts(stage)
    if facts.draft and last:
        total += _draft_model_bytes(facts.draft, loading)
        parts = [*parts, *(part for layer in facts.draft.model.layers for part in layer)]
    for rope in {part.rope for part in parts if part.rope}:
        stretch = settings.rules.rope_stretch if rope.stretched else 1
        total += rope.positions * stretch * rope.width * float_bytes
    # Only the layers can be offloaded, so the embedding is a floor.
    floor = model.vocabulary * model.hidden * float_bytes // settings.sharding.tensor
    held = max(total - settings.offloaded_bytes, min(total, floor))
    return held + loaded_workspace(settings, model.distinct_parts(stage))


def multiplied_tensors(
    facts: ModelFacts, loading: LoadSettings
) -> Iterator[tuple[LayerPart | None, Tensor, float]]:
    """Yield each layer's tensors and then the output head, with their parts and their bytes."""
    model, float_bytes = facts.model, loading.float_bytes

    def size(tensor: Tensor) -> int:
        return sum(_allocations(tensor, loading.quantization.scheme(tensor), float_bytes))

    for index, layer in enumerate(model.layers):
        correction = _correction(facts, f"layers.{index}", float_bytes)
        for part in layer:
            for tensor in _layer(model, [part], f"layers.{index}", loading.sharding):
                yield part, tensor, size(tensor) * correction
    for head in _tensors(model, "head", loading.sharding):
        yield None, head, size(head)


def _draft_model_bytes(draft: ModelFacts, loading: LoadSettings) -> int:
    model = draft.model
    quantization = draft.quantization.loaded_with(draft.at_load)
    loading = loading._replace(quantization=quantization, lora_slots=None)
    layers = _layers_bytes(draft, range(len(model.layers)), loading)
    if isinstance(model, DraftHead):
        return layers + sum(_loaded_bytes(t, loading) for t in model.own_tensors(loading.sharding))
    sections = ["embedding"] if model.tied else ["embedding", "head"]
    return layers + sum(_section_bytes(draft, section, loading) for section in sections)


@lru_cache(maxsize=256)  # Most of the changes that a plan tries leave the weights alone.
def _layers_bytes(facts: ModelFacts, stage: range, loading: LoadSettings) -> int:
    return sum(_section_bytes(facts, f"layers.{index}", loading) for index in stage)


def _section_bytes(facts: ModelFacts, section: str, loading: LoadSettings) -> int:
    tensors, lora_slots = list(_tensors(facts.model, section, loading.sharding)), loading.lora_slots
    loaded = sum(_loaded_bytes(tensor, loading) for tensor in tensors)
    adapted = sum(map(lora_slots.values_for, tensors)) if lora_slots and section != "draft" else 0
    correction = _correction(facts, section, loading.float_bytes)
    return int(loaded * correction) + adapted * loading.float_bytes


def _tensors(model: ModelShape, section: str, sharding: Sharding) -> Iterable[Tensor]:
    words = round_up(model.vocabulary, 64) // sharding.tensor
    match section.split("."):
        case ["layers", index]:
            return _layer(model, model.layers[int(index)], section, sharding)
        case ["head"]:
            return [Tensor("lm_head", words, model.hidden, "head")]
        case ["draft"]:
            return _draft(model, sharding)
        case ["vision"] if model.vision:
            return model.vision.tensors(sharding)
        case ["audio"] if model.audio:
            return model.audio.tensors(sharding)
    per_layer_rows = (model.per_layer_vocabulary + model.hidden) // sharding.tensor
    return [
        Tensor("embed_tokens", words, model.hidden, "plain"),
        Tensor("widened", words * model.float32_embedding, model.hidden, "derived"),
        Tensor("embed_tokens_per_layer", per_layer_rows, model.per_layer_width, "plain"),
    ]


def _layer(model: ModelShape, layer: Layer, prefix: str, sharding: Sharding) -> Iterator[Tensor]:
    yield Tensor("norms", len(layer), model.hidden, "plain")
    for part in layer:
        for tensor in part.tensors(sharding):
            yield tensor._replace(name=f"{prefix}.{tensor.name}")


def _draft(model: ModelShape, sharding: Sharding) -> Iterator[Tensor]:
    """Yield the multi-token prediction layers, which borrow the model's embedding and head."""
    for index, layer in enumerate(model.draft_layers):
        yield Tensor("joiner", model.hidden, 2 * model.hidden, "plain")
        yield from _layer(model, layer, model.draft_name(index), sharding)


def _correction(facts: ModelFacts, section: str, float_bytes: int) -> float:
    """Find the ratio of a section's size in the headers to what the config implies."""
    if facts.stored is None:
        return 1
    exact = facts.stored.bytes_in(section, float_bytes)
    if section == "embedding" and facts.model.tied:  # It may be stored under either name.
        exact = max(exact, facts.stored.bytes_in("head", float_bytes))
    stored = (t for t in _tensors(facts.model, section, Sharding()) if t.role != "derived")
    expected = sum(sum(_allocations(t, facts.quantization.scheme(t), float_bytes)) for t in stored)
    return exact / expected if exact and expected else 1


def _loaded_bytes(tensor: Tensor, loading: LoadSettings) -> int:
    scheme = loading.quantization.scheme(tensor)
    if not loading.on_gpu:
        return sum(_allocations(tensor, scheme, loading.float_bytes))
    if scheme == MXFP4 and tensor.role == "experts":
        # Its kernels pad the hidden size to 256s, and the width to 128s.
        columns = round_up(tensor.columns, 128 if tensor.name.endswith("down_proj") else 256)
        tensor = tensor._replace(rows=round_up(tensor.rows, 256), columns=columns)
    sizes = _allocations(tensor, scheme, loading.float_bytes)
    return sum(_reserved(size, loading.rules.rounds_large_tensors) for size in sizes)


def _allocations(tensor: Tensor, scheme: WeightFormat | None, float_bytes: int) -> tuple[int, ...]:
    values = tensor.copies * tensor.rows * tensor.columns
    if scheme is None or not values:
        return (values * float_bytes,)
    groups = values / (scheme.group or tensor.columns)
    return values * scheme.bits // 8, int(groups * scheme.scale_bytes)


def _reserved(size: int, rounds_large_tensors: bool) -> int:
    """Round as PyTorch does, which takes large blocks in 2 MiB steps and may keep the rest."""
    whole = round_up(size, 2 * MIB)
    keeps_rest = whole - size <= MIB or (rounds_large_tensors and size >= 20 * MIB)
    return whole if size >= 10 * MIB and keeps_rest else size
