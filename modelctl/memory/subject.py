"""Everything the planner takes from a checkpoint."""

import json
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from modelctl.checkpoint import Checkpoint
from modelctl.errors import BadInput, ModelctlError
from modelctl.memory.fields import BadCheckpoint, Fields, FlagFields, Unsizable
from modelctl.memory.headers import Stored, read_headers
from modelctl.memory.model import TEXT_SECTIONS, Model, overridden, read_model
from modelctl.memory.model.drafts import draft_method, read_draft_head, speculative_config
from modelctl.memory.quantization import MXFP4, Quantization, read_quantization


class Subject(NamedTuple):
    model: Model
    quantization: Quantization
    stored: Stored | None
    draft: "Subject | None" = None
    """The separate model that --speculative-config loads, if it could be read."""
    digest: int = 0
    """Of the config, so that a model is recognised under another name."""
    at_load: str = ""
    """For a draft model, the quantisation that --speculative-config asks for."""


def read_subject(
    checkpoint: Checkpoint,
    flags: Mapping[str, Any],
    open_draft: Callable[[str, str | None], Checkpoint] | None = None,
) -> Subject:
    """`open_draft` takes a draft model's name and revision."""
    values = checkpoint.read_json("config.json")
    if values is None:
        raise _without_config(checkpoint)
    config = Fields(overridden(values, _overrides(flags)), f"the config of {checkpoint.name}")
    if config.has("speculators_config") and open_draft:
        return _with_its_verifier(checkpoint, config, flags, open_draft)
    model = read_model(config)
    quantization = read_quantization(_declared(checkpoint, config))
    if config.text("expert_dtype") == "fp4":
        quantization = quantization._replace(experts=MXFP4)
    return Subject(
        model,
        quantization,
        _stored(checkpoint, model),
        _draft(speculative_config(FlagFields(flags)), model, open_draft) if open_draft else None,
        digest=_digest(config),
    )


def _overrides(flags: Mapping[str, Any]) -> dict[str, Any]:
    overrides = dict(FlagFields(flags).section("hf-overrides").values)
    with suppress(ValueError):  # Older releases had a flag for this one.
        overrides["rope_scaling"] = json.loads(str(flags.get("rope-scaling")))
    return overrides


def _with_its_verifier(
    head: Checkpoint,
    config: Fields,
    flags: Mapping[str, Any],
    open_draft: Callable[[str, str | None], Checkpoint],
) -> Subject:
    """Given a draft head in the `speculators` format, vLLM serves the model that it names."""
    name = config.section("speculators_config").section("verifier").text("name_or_path")
    try:
        verifier = read_subject(open_draft(name, None), flags)
    except ModelctlError as error:
        raise Unsizable(f"It is a draft head for {name!r}. {error.message}") from None
    draft = _draft(Fields({"model": head.name}, ""), verifier.model, lambda *_: head)
    if draft is None:
        raise Unsizable("It is a draft head of a kind that modelctl cannot size.")
    return verifier._replace(draft=draft)


def _draft(
    asked: Fields, target: Model, open_draft: Callable[[str, str | None], Checkpoint]
) -> Subject | None:
    name = asked.text("model")
    if not name or name.strip("[]") == "ngram":
        return None
    try:
        checkpoint = open_draft(name, asked.text("revision") or None)
        config = Fields(checkpoint.read_json("config.json") or {}, f"the config of {name}")
        method = draft_method(asked, config)
        if method == "draft_model":
            return read_subject(checkpoint, {})._replace(at_load=asked.text("quantization"))
        head = read_draft_head(method, config, target)
        quantization = read_quantization(_declared(checkpoint, config))
        return Subject(head, quantization, None, digest=_digest(config)) if head else None
    except (ModelctlError, Unsizable):
        return None  # The plan says that its figures leave the draft out.


def _digest(config: Fields) -> int:
    return zlib.crc32(json.dumps(config.values, sort_keys=True).encode())


def _declared(checkpoint: Checkpoint, config: Fields) -> Fields:
    """The quantisation settings, looked for in vLLM's order."""
    for holder in (config, config.section(*TEXT_SECTIONS)):
        if holder.has("quantization_config", "compression_config"):
            return holder.section("quantization_config", "compression_config")
    filename = "hf_quant_config.json"
    return Fields(checkpoint.read_json(filename) or {}, f"the {filename} of {checkpoint.name}")


def _stored(checkpoint: Checkpoint, model: Model) -> Stored | None:
    try:
        return read_headers(checkpoint, len(model.layers))
    except ModelctlError as error:
        if error.code == BadCheckpoint.code:
            raise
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
