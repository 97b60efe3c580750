"""Count the bytes that one GPU holds once the model has loaded."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from modelctl.memory.facts import ModelFacts
from modelctl.memory.model import DraftHead, ModelShape
from modelctl.memory.model.layers import Layer
from modelctl.memory.model.parts import Tensor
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


def stage_weights(facts: ModelFacts, settings: MemorySettings, stage: range) -> int:
    """Count the weights on a GPU that holds the layers in `stage`."""
    model, float_bytes, rules = facts.model, settings.float_bytes, settings.rules
    loading = LoadSettings(
        settings.sharding,
        settings.quantization,
        float_bytes,
        rules,
        not settings.emulated,
        settings.lora_slots,
    )
    total = _layers_bytes(facts, stage, loading)
    for section in _sections(model, settings, stage):
        whole = section == "vision" and not settings.splits_vision
        total += _section_bytes(
            facts, section, loading._replace(sharding=Sharding()) if whole else loading
        )
    if settings.balances_experts:  # Experts move between GPUs through a buffer of one layer's.
        last = _tensors(model, f"layers.{stage[-1]}", loading.sharding)
        total += sum(_loaded_bytes(tensor, loading) for tensor in last if tensor.role == "experts")
    parts = model.distinct_parts(stage)
    if facts.draft and stage.stop == len(model.layers):
        total += _draft_model_bytes(facts.draft, loading)
        parts = [*parts, *(part for layer in facts.draft.model.layers for part in layer)]
    for rope in {part.rope for part in parts if part.rope}:
        stretch = rules.rope_stretch if rope.stretched else 1
        total += rope.positions * stretch * rope.width * float_bytes
    # Only the layers can be offloaded, so the embedding is a floor.
    floor = model.vocabulary * model.hidden * float_bytes // settings.sharding.tensor
    held = max(total - settings.offloaded_bytes, min(total, floor))
    return held + loaded_workspace(settings, model.distinct_parts(stage))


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


def _sections(model: ModelShape, settings: MemorySettings, stage: range) -> list[str]:
    first, last = stage.start == 0, stage.stop == len(model.layers)
    held = {
        "embedding": first or (last and (model.tied or bool(settings.speculation.layers))),
        "head": last and not model.tied,
        "draft": last and settings.speculation.layers is model.draft_layers,
        "vision": bool(settings.vision),
        "audio": bool(settings.audio),
    }
    return [name for name in held if held[name]]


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
    expected = sum(_stored_bytes(t, facts.quantization, float_bytes) for t in stored)
    return exact / expected if exact and expected else 1


def _stored_bytes(tensor: Tensor, quantization: Quantization, float_bytes: int) -> int:
    return sum(_allocations(tensor, quantization.scheme(tensor), float_bytes))


def _loaded_bytes(tensor: Tensor, loading: LoadSettings) -> int:
    scheme = loading.quantization.scheme(tensor)
    if not loading.on_gpu:
        return sum(_allocations(tensor, scheme, loading.float_bytes))
    if scheme == MXFP4 and tensor.role == "experts":
        tensor = _padded_to_tiles(tensor)
    sizes = _allocations(tensor, scheme, loading.float_bytes)
    return sum(_reserved(size, loading.rules.rounds_large_tensors) for size in sizes)


def _allocations(tensor: Tensor, scheme: WeightFormat | None, float_bytes: int) -> tuple[int, ...]:
    values = tensor.copies * tensor.rows * tensor.columns
    if scheme is None or not values:
        return (values * float_bytes,)
    groups = values / (scheme.group or tensor.columns)
    return values * scheme.bits // 8, int(groups * scheme.scale_bytes)


def _padded_to_tiles(tensor: Tensor) -> Tensor:
    """Pad an expert for the MXFP4 kernels: hidden size to 256s, and width to 128s."""
    column_tile = 128 if tensor.name.endswith("down_proj") else 256
    return tensor._replace(
        rows=round_up(tensor.rows, 256), columns=round_up(tensor.columns, column_tile)
    )


def _reserved(size: int, rounds_large_tensors: bool) -> int:
    """Round as PyTorch does, which takes large blocks in 2 MiB steps and may keep the rest."""
    whole = round_up(size, 2 * MIB)
    keeps_rest = whole - size <= MIB or (rounds_large_tensors and size >= 20 * MIB)
    return whole if size >= 10 * MIB and keeps_rest else size
