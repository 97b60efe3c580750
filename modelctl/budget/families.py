"""How each family of models marks its reasoning. Families go by vLLM's parser names."""

from dataclasses import dataclass, replace

BUDGETED = "_budgeted"
"""Ends the name of a parser that also applies the profile, as in `qwen3_budgeted`."""

WRAP_VARIABLE = "MODELCTL_WRAP_PARSER"
"""Names a parser that the user chose, which then applies the profile under its own name."""

Spelling = tuple[str, ...]
"""A marker in pieces. A model may write it as it tokenises whole, or piece by piece."""


OWN_PARSER = "modelctl"
"""Splits at the markers that the template showed, for a model that vLLM has no parser for."""


@dataclass(frozen=True)
class Family:
    start: Spelling
    end: str
    tool_call: str | None = None
    reopen: Spelling | None = None
    """Its last token is forbidden once the budget is spent. Unless given, the start marker."""
    recurs: bool = False
    forced: str | None = None
    """For a template that does not show it. Unless given, the end marker."""
    variants: tuple[tuple[str, str], ...] = ()
    """Other starts and ends that the parser accepts."""
    frames_answer: bool = False
    """The answer has markup of its own, so the parser has work even when nothing was thought."""


_THINK = Family(("<think>",), "</think>")
_LINES = replace(_THINK, forced="\n</think>\n\n")
_DEEPSEEK_CALL = "<\uff5ctool▁calls▁begin\uff5c>"
_COHERE = Family(("<|START_THINKING|>",), "<|END_THINKING|>", frames_answer=True)
_MUSE = Family(
    start=(" to=", "self", "<|message|>"),
    end="<|eom|>",
    # The model may go from reasoning straight to a tool's header, with no end marker.
    tool_call="<|message|>",
    reopen=("<|start|>assistant to=", "self"),
    recurs=True,
    frames_answer=True,
)

FAMILIES = {
    **dict.fromkeys(("beam", "deepseek_v4", "deepseek_v41", "glm45", "glm47", "holo2"), _THINK),
    **dict.fromkeys(("hy_v3", "hy_v4", "kimi_k2", "ling3", "mimo", "minicpmv", "olmo3"), _THINK),
    **dict.fromkeys(("granite_thinking_parser", "nemotron_v3", "poolside_v1", "step3"), _THINK),
    **dict.fromkeys(("step3p5", "step5"), _THINK),
    **dict.fromkeys(("minimax_m2", "zaya"), _LINES),
    **dict.fromkeys(("cohere_command3", "cohere_command4"), _COHERE),
    **dict.fromkeys(("muse", "muse_glimmer", "musespark"), _MUSE),
    "qwen3": replace(_LINES, tool_call="<tool_call>"),
    "qwen4": replace(_THINK, tool_call="<tool_call>"),
    "ergo": Family(("<ctrl1>",), "<ctrl2>"),
    "deepseek_r1": replace(_LINES, tool_call=_DEEPSEEK_CALL),
    "deepseek_v3": replace(_THINK, tool_call=_DEEPSEEK_CALL),
    "ernie45": replace(_THINK, forced="\n</think>\n", frames_answer=True),
    "hunyuan_a13b": replace(_THINK, forced="\n</think>\n", frames_answer=True),
    "ripple": replace(_THINK, forced="</think>\n"),
    "gemma4": Family(("<|channel>",), "<channel|>", forced="\n<channel|>"),
    "k2_horizon": Family(("<ifm|think>",), "</ifm|think>"),
    "minimax_m3": Family(("<mm:think>",), "</mm:think>"),
    "mistral": Family(("[THINK]",), "[/THINK]"),
    "plamo3": Family(("<|plamo:begin_think:plamo|>",), "<|plamo:end_think:plamo|>"),
    "seed_oss": Family(("<seed:think>",), "</seed:think>"),
    "inkling": Family(("<|content_thinking|>",), "<|end_message|>", frames_answer=True),
    "kimi_k3": Family(("<|open|>think<|sep|>",), "<|close|>think<|sep|>", frames_answer=True),
    "granite": Family(
        start=("Here is my thought process:",),
        end="Here is my response:",
        forced="\n\nHere is my response:",
        variants=(("Here's my thought process:", "Here's my response:"),),
        frames_answer=True,
    ),
    "openai_gptoss": Family(
        start=("<|channel|>", "analysis", "<|message|>"),
        end="<|end|>",
        forced="<|end|><|start|>assistant",
        reopen=("<|channel|>", "analysis"),
        recurs=True,
        frames_answer=True,
    ),
}

PARSERS_WITHOUT_MARKERS = frozenset({"hf", "minimax_m2_append_think"})
"""These take whatever markers the template has."""
KNOWN_PARSERS = PARSERS_WITHOUT_MARKERS.union(FAMILIES)
DECLARE_NO_MARKERS = frozenset({"granite", "hunyuan_a13b", "muse", "musespark", "openai_gptoss"})
"""vLLM knows none for these, so the table's are used only where the template shows no others."""
SUFFIXED_MARKERS = frozenset({"hy_v3", "hy_v4"})
"""These parsers find their markers' suffix, as in `<think:opensource>`, in the tokenizer."""
KEEP_THEIR_NAME = frozenset(
    {"beam", "cohere_command3", "cohere_command4", "hf", "kimi_k3", "minicpmv"}
)
"""vLLM chooses or pairs other code by these names, so they are wrapped under their own."""


def family_of(parser: str) -> Family | None:
    return FAMILIES.get(parser.removesuffix(BUDGETED))
