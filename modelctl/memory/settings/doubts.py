"""What a launch can use that the figures leave out. Any of it makes the verdict `unknown`."""

from modelctl.memory.fields import Fields
from modelctl.memory.model.drafts import speculative_config
from modelctl.memory.model.recurrent import Recurrent
from modelctl.memory.quantization import Quantization
from modelctl.memory.settings.dtypes import FP8_WINDOWS, PACKINGS, SKIPPED_LAYERS, read_cache_dtype
from modelctl.memory.settings.speculation import Speculation
from modelctl.memory.subject import Subject

UNMODELLED_FLAGS = (
    "disable-sliding-window",
    "offload-group-size",
    "quantization-config",
    "use-replayssm",
)


def first_doubt(
    subject: Subject, flags: Fields, quantization: Quantization, speculation: Speculation
) -> str | None:
    if subject.model.doubt:
        return subject.model.doubt
    sized_by_headers = subject.stored and quantization is subject.quantization
    if not quantization.known and quantization is not subject.quantization:
        return (
            "The checkpoint is not quantised, and modelctl knows no way for vLLM to apply "
            f"--quantization {flags.text('quantization')} at load. "
            "These figures take the weights as they are."
        )
    if not quantization.known and not sized_by_headers:
        return (
            f"modelctl cannot size weights quantised with {quantization.method}. "
            "These figures take them as unquantised."
        )
    draft = subject.draft
    sized_draft = draft and draft.quantization.known and not draft.model.doubt
    if speculation.loads_another_model and not sized_draft:
        if not speculative_config(flags).has("model") and speculation.method.endswith("mtp"):
            return "The config names no MTP layers to draft with. These figures leave them out."
        return "These figures leave out the draft model, which modelctl cannot read or size."
    used = [name for name in UNMODELLED_FLAGS if flags.values.get(name)]
    packed = read_cache_dtype(flags, quantization) in (*PACKINGS, *FP8_WINDOWS)
    if flags.values.get(SKIPPED_LAYERS) and (packed or subject.model.has(Recurrent)):
        used.append(SKIPPED_LAYERS)  # vLLM then pads pages by other rules.
    if flags.count("prefill-context-parallel-size", default=1) > 1:
        used.append("prefill-context-parallel-size")
    return f"These figures leave out the effect of --{used[0]}." if used else None
