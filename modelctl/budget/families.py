"""How each family of models marks its reasoning. Families go by vLLM's parser names."""

from dataclasses import dataclass

BUDGETED = "_budgeted"
"""Ends the name of a parser that also applies the profile, as in `qwen3_budgeted`."""

WRAP_VARIABLE = "MODELCTL_WRAP_PARSER"
"""Names a parser that the user chose, which then applies the profile under its own name."""

Spelling = tuple[str, ...]
"""A marker in pieces. A model may write it as it tokenises whole, or piece by piece."""


@dataclass(frozen=True)
class Family:
    start: Spelling
    end: str
    tool_call: str | None = None
    reopen: Spelling | None = None
    """Its last token is forbidden once the budget is spent. Unless given, the start marker."""
    recurs: bool = False


FAMILIES = {
    "qwen3": Family(("<think>",), "</think>", tool_call="<tool_call>"),
    "deepseek_r1": Family(("<think>",), "</think>", tool_call="<\uff5ctool▁calls▁begin\uff5c>"),
    "deepseek_v3": Family(("<think>",), "</think>", tool_call="<\uff5ctool▁calls▁begin\uff5c>"),
    "muse_glimmer": Family(
        start=(" to=", "self", "<|message|>"),
        end="<|eom|>",
        # The model may go from reasoning straight to a tool's header, with no end marker.
        tool_call="<|message|>",
        reopen=("<|start|>assistant to=", "self"),
        recurs=True,
    ),
}

_DECLARE_THEIR_OWN = frozenset(
    {
        *("cohere_command3", "cohere_command4", "deepseek_v4", "deepseek_v41", "ernie45"),
        *("gemma4", "glm45", "glm47", "granite_thinking_parser", "holo2", "hy_v3", "hy_v4"),
        *("kimi_k2", "kimi_k3", "ling3", "mimo", "minimax_m2", "minimax_m3", "nemotron_v3"),
        *("olmo3", "seed_oss", "step3", "step3p5", "step5"),
    }
)
PARSERS_WITH_MARKERS = _DECLARE_THEIR_OWN | FAMILIES.keys()
PARSERS_WITHOUT_MARKERS = frozenset(
    {"granite", "hunyuan_a13b", "minimax_m2_append_think", "muse", "musespark", "openai_gptoss"}
)


def family_of(parser: str) -> Family | None:
    return FAMILIES.get(parser.removesuffix(BUDGETED))
