"""The fields of a chat request: which a row may send, and under which a replay is faithful."""

from collections.abc import Collection, Mapping
from typing import Any

Json = dict[str, Any]


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


SAMPLING = _names("""
    seed temperature top_p top_k min_p repetition_penalty logit_bias allowed_token_ids min_tokens
    ignore_eos stop_token_ids priority cache_salt user
""")
"""These act the same on a token whether the tokens before it are prompt or output."""

LIMITS = ("max_completion_tokens", "max_tokens")

_SPENT_ON_THE_PROMPT = _names("""
    messages chat_template chat_template_kwargs reasoning_effort enable_thinking documents
    add_generation_prompt continue_final_message add_special_tokens truncate_prompt_tokens
    truncation_side
""")
_OF_NO_EFFECT = _names("""
    tool_choice parallel_tool_calls include_stop_str_in_output skip_special_tokens
    spaces_between_special_tokens media_io_kwargs mm_processor_kwargs
""")
"""Without tools, stop strings or media, each of which rules a replay out by itself."""

_NO_REPLAY = {
    "tools": "tools",
    "response_format": "a grammar",
    "structured_outputs": "a grammar",
    "presence_penalty": "a presence penalty",
    "frequency_penalty": "a frequency penalty",
    "stop": "stop strings",
    "bad_words": "bad_words",
    "repetition_detection": "repetition_detection",
    "watermarking": "watermarking",
    "vllm_xargs": "vllm_xargs",
}

SENT = SAMPLING | _SPENT_ON_THE_PROMPT | _OF_NO_EFFECT | {*LIMITS, *_NO_REPLAY, "include_reasoning"}
"""Any other field of a row is only kept for the results."""


def why_no_replay(
    request: Json, defaults: Mapping[str, Any], forced: Collection[int]
) -> str | None:
    """What in the request, or in the server's defaults, a continuation could not reproduce."""
    for name, reason in _NO_REPLAY.items():
        if request.get(name, defaults.get(name)) not in (None, 0, [], {}, "", {"type": "text"}):
            return reason
    if any(token in forced for token in request.get("stop_token_ids", ())):
        return "a stop token in the forced text"
    contents = (message.get("content") for message in request["messages"])
    parts = (part for content in contents if isinstance(content, list) for part in content)
    if any(isinstance(part, dict) and "text" not in part for part in parts):
        return "images or other media"
    return None
