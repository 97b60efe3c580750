"""Read the events of the OpenAI and Anthropic SDKs' stream helpers.

Both pass on every event of the API's own, among others that only repeat a part of one.
"""

from modelctl.explain.values import Json, mapping

OPENAI_REPEATS = ("content.", "refusal.", "tool_calls.function.", "logprobs.")
ANTHROPIC_REPEATS = ("text", "thinking", "signature", "citation", "input_json", "compaction")
ONLY_REPEATS = "only a stream helper's text events were saved; save every event, or the response"


def api_event(value: Json) -> Json | None:
    """The value as the API sent it, or None for a repeat."""
    kind = value.get("type")
    if not isinstance(kind, str):
        return value
    if kind == "chunk":
        return mapping(value.get("chunk"))
    return None if kind in ANTHROPIC_REPEATS or kind.startswith(OPENAI_REPEATS) else value
