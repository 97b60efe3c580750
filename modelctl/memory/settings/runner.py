"""Which of vLLM's two model runners a launch gets. They profile differently."""

from collections.abc import Mapping

from modelctl.memory.model import Model
from modelctl.memory.model.feedforward import Experts
from modelctl.memory.model.recurrent import Recurrent
from modelctl.memory.releases import Rules
from modelctl.memory.settings.speculation import Speculation


def uses_v2_runner(
    model: Model,
    speculation: Speculation,
    rules: Rules,
    environ: Mapping[str, str],
    *,
    quantized: bool,
) -> bool:
    if rules.extensible_cache:  # V1 is gone.
        return True
    if (chosen := environ.get("VLLM_USE_V2_MODEL_RUNNER")) in ("0", "1"):
        return chosen == "1"
    if speculation.method.startswith(("ngram", "suffix", "draft_model")):
        return False
    dense = not model.has(Experts) and not model.has(Recurrent)
    listed = model.family in rules.v2_families and (rules.v2_quantized or not quantized)
    return rules.v2_always or listed or (rules.v2_dense and dense)
