"""What a model's name, config and chat template say about how it reasons."""

import re
from dataclasses import dataclass
from pathlib import PurePath

from modelctl.budget.policy import EFFORTS

_ALWAYS_REASON = {"muse_glimmer": "muse_glimmer", "gpt_oss": "openai_gptoss"}
_REASON_IF_THE_TEMPLATE_DOES = {
    "deepseek_v3": "deepseek_v3",
    "gemma4": "gemma4",
    "glm4_moe": "glm45",
    "glm_moe_dsa": "glm47",
    "minimax_m2": "minimax_m2",
    "nemotron_h": "nemotron_v3",
}
TOOL_PARSERS = {
    "gemma4": "gemma4",
    "glm45": "glm45",
    "glm47": "glm47",
    "minimax_m2": "minimax_m2",
    "muse_glimmer": "muse_glimmer",
    "openai_gptoss": "openai",
}
_R1 = re.compile(r"deepseek.r1\b", re.I)
_QWEN3_THAT_DOES_NOT_THINK = re.compile("instruct|coder|base|embedding|reranker", re.I)
_EFFORT_CHECK = re.compile(r"effort\w*\s+not\s+in\s*[(\[]([^)\]]*)[)\]][^{]*\{\{-?\s*raise_exc")


@dataclass(frozen=True)
class Model:
    name: str = ""
    model_type: str = ""
    template: str = ""

    @property
    def own_name(self) -> str:
        """Without its owner or the folders above it, which may be named after anything."""
        return PurePath(self.name).name


def reasons(model: Model) -> bool:
    if model.model_type in _ALWAYS_REASON or _R1.search(model.own_name):
        return True
    if not model.template:
        is_qwen3 = model.model_type.startswith("qwen3")
        return is_qwen3 and not _QWEN3_THAT_DOES_NOT_THINK.search(model.own_name)
    # Templates of models that never think mention <think> too, to strip it from the history.
    generation_prompt = model.template.rpartition("add_generation_prompt")[2]
    return "enable_thinking" in model.template or "<think>" in generation_prompt


def reasoning_parser(model: Model) -> str | None:
    if not reasons(model):
        return None
    if model.model_type in _ALWAYS_REASON:
        return _ALWAYS_REASON[model.model_type]
    if _R1.search(model.own_name) or _always_thinks_as_r1_does(model.template):
        return "deepseek_r1"
    if model.model_type in _REASON_IF_THE_TEMPLATE_DOES:
        return _REASON_IF_THE_TEMPLATE_DOES[model.model_type]
    is_chatml = "<|im_start|>" in model.template and "<think>" in model.template
    return "qwen3" if is_chatml or model.model_type.startswith("qwen3") else None


def tool_parser(model: Model) -> str | None:
    if own := TOOL_PARSERS.get(reasoning_parser(model) or ""):
        return own
    if "<tool_call>" not in model.template or "<|im_start|>" not in model.template:
        return None
    return "qwen3_coder" if "<function=" in model.template else "hermes"


def effort_map(template: str) -> dict[str, str]:
    """For a template that raises on efforts it does not know: each of those to its nearest."""
    check = _EFFORT_CHECK.search(template)
    accepted = [effort for effort in EFFORTS if check and effort in re.findall(r"\w+", check[1])]
    if not accepted:
        return {}
    rejected = [effort for effort in EFFORTS if effort not in accepted]
    if "enable_thinking" in template:
        # vLLM switches thinking off for `none` only while it keeps that name.
        rejected = [effort for effort in rejected if effort != "none"]
    return {effort: _nearest(effort, accepted) for effort in rejected}


def _always_thinks_as_r1_does(template: str) -> bool:
    has_switch = re.search(r"\bthinking\b|enable_thinking", template)
    return "<\uff5cAssistant\uff5c>" in template and not has_switch


def _nearest(effort: str, accepted: list[str]) -> str:
    """A tie goes to the higher one: the budget still follows the effort that was asked."""
    rank = EFFORTS.index
    return min(reversed(accepted), key=lambda other: abs(rank(other) - rank(effort)))
