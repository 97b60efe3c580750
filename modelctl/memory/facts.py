"""Read all that the planner takes from a checkpoint: its config and its safetensors headers."""

import json
import re
import zlib
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from modelctl.checkpoint import BadCheckpoint, Checkpoint
from modelctl.errors import BadInput, ModelctlError
from modelctl.memory.fields import Fields, FlagFields, Unsizable
from modelctl.memory.model import (
    TEXT_SECTIONS,
    DraftHead,
    ModelShape,
    draft_method,
    overridden,
    read_model,
    speculative_config,
)
from modelctl.memory.quantization import MXFP4, Quantization, read_quantization
from modelctl.memory.units import MIB
from modelctl.wording import size

LARGEST_HEADER = 32 * MIB
USUAL_HEADER = MIB // 8
"""Read at once, so that most shards cost one of the Hub's limited requests."""
FLOAT_WIDTHS = {"F16": 2, "BF16": 2, "F32": 4, "F64": 8}
SECTIONS = {
    "unused": r"rotary_emb\.|\.(g_idx|weight_shape)$|\.\d+\.(embed_tokens|shared_head\.head)\."
    r"|^(talker|code2wav|token2wav)\.",
    "audio": r"audio",
    "vision": r"vis(ual|ion)|projector|patch_merger",
    "draft": r"\bmtp",
    "head": r"\blm_head\.",
}
LAYER = re.compile(r"\blayers\.(\d{1,6})\.")

OpenDraft = Callable[[str, str | None], Checkpoint]
"""Opens a draft model, given its name and revision."""


class HeaderSizes:
    """The stored size of each section. Floats are counted apart, since vLLM converts them."""

    def __init__(self) -> None:
        self.floats: Counter[str] = Counter()
        self.other_bytes: Counter[str] = Counter()

    def add(self, header: bytes, layer_count: int) -> None:
        for name, entry in json.loads(header).items():
            if name == "__metadata__":
                continue
            start, end = entry["data_offsets"]
            if not 0 <= start <= end < 2**48:
                raise ValueError(name)
            section, width = _section(name, layer_count), FLOAT_WIDTHS.get(entry["dtype"])
            if width and "scale" not in name:
                self.floats[section] += int(end - start) // width
            else:
                self.other_bytes[section] += int(end - start)

    def bytes_in(self, section: str, float_bytes: int) -> int:
        return self.floats[section] * float_bytes + self.other_bytes[section]


class ModelFacts(NamedTuple):
    """A model's shape, its quantisation and, where the headers can be read, its stored sizes."""

    model: ModelShape
    quantization: Quantization
    stored: HeaderSizes | None
    draft: "ModelFacts | None" = None
    """The separate model that --speculative-config loads, if it could be read."""
    digest: int = 0
    """Of the config, so that a model is recognised under another name."""
    at_load: str = ""
    """For a draft model, the quantisation that --speculative-config asks for."""


def read_facts(
    checkpoint: Checkpoint, flags: Mapping[str, Any], open_draft: OpenDraft | None = None
) -> ModelFacts:
    """Read a checkpoint as these flags would load it, with its draft if one can be opened."""
    config = read_config(checkpoint, flags)
    if config.has("speculators_config") and open_draft:
        return _with_its_verifier(checkpoint, read_config(checkpoint, {}), flags, open_draft)
    model = read_model(config)
    quantization = read_quantization(_declared(checkpoint, config))
    if config.text("expert_dtype") == "fp4":
        quantization = quantization._replace(experts=MXFP4)
    return ModelFacts(
        model,
        quantization,
        _stored(checkpoint, model),
        _draft(speculative_config(FlagFields(flags)), model, open_draft) if open_draft else None,
        digest=_digest(config),
    )


def read_config(checkpoint: Checkpoint, flags: Mapping[str, Any]) -> Fields:
    values = checkpoint.read_json("config.json")
    if values is None:
        raise _without_config(checkpoint)
    return Fields(overridden(values, _overrides(flags)), f"the config of {checkpoint.name}")


def _overrides(flags: Mapping[str, Any]) -> dict[str, Any]:
    overrides = dict(FlagFields(flags).section("hf-overrides").values)
    with suppress(ValueError):  # Older releases had a flag for this one.
        overrides["rope_scaling"] = json.loads(str(flags.get("rope-scaling")))
    return overrides


def _with_its_verifier(
    head: Checkpoint, config: Fields, flags: Mapping[str, Any], open_draft: OpenDraft
) -> ModelFacts:
    """Read the model that a head in the `speculators` format names, since vLLM serves that."""
    name = config.section("speculators_config").section("verifier").text("name_or_path")
    try:
        verifier = read_facts(open_draft(name, None), flags)
    except ModelctlError as error:
        raise Unsizable(f"It is a draft head for {name!r}. {error.message}") from None
    with suppress(ModelctlError, Unsizable):
        method = draft_method(Fields({"model": head.name}, ""), config)
        return verifier._replace(draft=_draft_head(head, config, method, verifier.model))
    raise Unsizable("It is a draft head of a kind that modelctl cannot size.")


def _draft(asked: Fields, target: ModelShape, open_draft: OpenDraft) -> ModelFacts | None:
    name = asked.text("model")
    if not name or name.strip("[]") == "ngram":
        return None
    try:
        checkpoint = open_draft(name, asked.text("revision") or None)
        config = Fields(checkpoint.read_json("config.json") or {}, f"the config of {name}")
        if (method := draft_method(asked, config)) == "draft_model":
            return read_facts(checkpoint, {})._replace(at_load=asked.text("quantization"))
        return _draft_head(checkpoint, config, method, target)
    except (ModelctlError, Unsizable):
        return None  # The plan says that its figures leave the draft out.


def _draft_head(head: Checkpoint, config: Fields, method: str, target: ModelShape) -> ModelFacts:
    quantization = read_quantization(_declared(head, config))
    return ModelFacts(DraftHead(method, config, target), quantization, None, digest=_digest(config))


def _digest(config: Fields) -> int:
    return zlib.crc32(json.dumps(config.values, sort_keys=True).encode())


def _declared(checkpoint: Checkpoint, config: Fields) -> Fields:
    """Find the quantisation settings, looking in vLLM's order."""
    for holder in (config, config.section(*TEXT_SECTIONS)):
        if holder.has("quantization_config", "compression_config"):
            return holder.section("quantization_config", "compression_config")
    filename = "hf_quant_config.json"
    return Fields(checkpoint.read_json(filename) or {}, f"the {filename} of {checkpoint.name}")


def _stored(checkpoint: Checkpoint, model: ModelShape) -> HeaderSizes | None:
    try:
        return _read_headers(checkpoint, len(model.layers))
    except BadCheckpoint:
        raise
    except ModelctlError:
        return None  # The Hub gave the config but not the shards, and the config will do.


def _without_config(checkpoint: Checkpoint) -> BadInput | Unsizable:
    names = checkpoint.source.filenames()
    if any(name.endswith(".gguf") for name in names):
        return BadCheckpoint(
            f"{checkpoint.name} is in GGUF format, which modelctl cannot size.",
            "Plan the model's safetensors release, or an AWQ or FP8 one.",
        )
    if "adapter_config.json" in names:
        base = (checkpoint.read_json("adapter_config.json") or {}).get("base_model_name_or_path")
        return BadCheckpoint(
            f"{checkpoint.name} is an adapter, not a whole model.",
            f"Plan its base model{f', {base}' if base else ''}.",
        )
    if "params.json" in names:
        return Unsizable("It has only Mistral's params.json, and modelctl reads config.json.")
    return BadCheckpoint(
        f"{checkpoint.name} has no config.json.", "Give the folder that holds the model's files."
    )


def _read_headers(checkpoint: Checkpoint, layer_count: int) -> HeaderSizes | None:
    """Sum the headers, if every shard can be had and names its layers in the usual way."""
    shards = _shards(checkpoint)
    if not shards:
        return None
    from concurrent.futures import ThreadPoolExecutor

    total = HeaderSizes()
    with ThreadPoolExecutor(8) as pool:  # On the Hub, each is a round trip.
        headers = pool.map(partial(_header, checkpoint), shards)
        for shard, header in zip(shards, headers, strict=True):
            if header is None:
                return None
            try:
                total.add(header, layer_count)
            except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
                raise _corrupt(checkpoint, shard, "is not a table of tensors") from None
    return total if total.bytes_in("layers.0", 1) else None


def _shards(checkpoint: Checkpoint) -> list[str]:
    names = [name for name in checkpoint.source.filenames() if name.endswith(".safetensors")]
    if "model.safetensors" in names:
        return ["model.safetensors"]
    # The index can be tens of megabytes, and numbered names say as much.
    numbered = [name for name in names if re.fullmatch(r"model.*-\d+-of-\d+\.safetensors", name)]
    totals = {int(name.removesuffix(".safetensors").rpartition("-")[2]) for name in numbered}
    if numbered == names and totals == {len(names)}:
        return names
    index = (checkpoint.read_json("model.safetensors.index.json") or {}).get("weight_map")
    return sorted(set(map(str, index.values()))) if isinstance(index, dict) else []


def _header(checkpoint: Checkpoint, shard: str) -> bytes | None:
    content = checkpoint.source.read(shard, USUAL_HEADER)
    if content is None or content.startswith(b"version "):  # Git LFS: cloned without weights.
        return None
    length = int.from_bytes(content[:8], "little")
    if length > LARGEST_HEADER:
        problem = f"claims to take {size(length)}, and the limit is {size(LARGEST_HEADER)}"
        raise _corrupt(checkpoint, shard, problem)
    if len(content) < 8 + length:
        content = checkpoint.source.read(shard, 8 + length) or b""
    if len(content) < 8 + length:
        raise _corrupt(checkpoint, shard, "is cut short")
    return content[8 : 8 + length]


def _section(name: str, layer_count: int) -> str:
    for section, pattern in SECTIONS.items():
        if re.search(pattern, name):
            return section
    if layer := LAYER.search(name):
        return f"layers.{layer[1]}" if int(layer[1]) < layer_count else "draft"
    return "embedding"


def _corrupt(checkpoint: Checkpoint, shard: str, problem: str) -> BadCheckpoint:
    return BadCheckpoint(
        f"{shard} in {checkpoint.name} is corrupt: its safetensors header {problem}.",
        "Download the file again.",
    )
