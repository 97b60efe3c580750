"""Read Inspect's `ModelOutput`, which EvalScope has adopted."""

from modelctl.explain.choice import Choice, ToolCall
from modelctl.explain.shapes import has_media
from modelctl.explain.usage import share_usage
from modelctl.explain.values import Json, integer, mapping, objects, text

FINISH = {"max_tokens": "length", "model_length": "context"}
PROMPT_PARTS = ("input_tokens", "input_tokens_cache_read", "input_tokens_cache_write")


def read_model_output(output: Json) -> list[Choice]:
    choices = [_choice(index, raw) for index, raw in enumerate(objects(output.get("choices")))]
    error = text(output.get("error"))
    if error and not (choices and choices[0].finish == "context"):
        return [Choice(finish="error", error=error)]
    usage = mapping(output.get("usage"))
    prompt_tokens = sum([integer(usage.get(part)) or 0 for part in PROMPT_PARTS])
    counts = {
        "completion_tokens": usage.get("output_tokens"),
        "prompt_tokens": prompt_tokens or None,
    }
    share_usage(choices, usage | counts)
    for choice in choices:
        choice.model = text(output.get("model"))
    return choices


def _choice(index: int, raw: Json) -> Choice:
    message, reason = mapping(raw.get("message")), text(raw.get("stop_reason")) or "unknown"
    content = message.get("content")
    parts = [] if isinstance(content, str) else objects(content)
    thoughts = [part.get("summary" if part.get("redacted") else "reasoning") for part in parts]
    choice = Choice(
        index=index,
        finish=FINISH.get(reason, reason),
        signal=f"stop_reason is {reason!r}",
        content=text(content),
        reasoning="".join(map(text, thoughts)),
        tool_calls=list(map(_call, objects(message.get("tool_calls")))),
        calls_answered=[part.get("type") for part in parts].count("tool_use"),
        has_media=has_media(message),
    )
    if reason == "unknown":
        choice.finish = "abort"
        choice.signal += ", which is how the harness logs an abort or repetition"
    return choice


def _call(call: Json) -> ToolCall:
    function = call.get("function")
    if not isinstance(function, dict):  # EvalScope nests it, and Inspect does not.
        function = {"name": function, "arguments": call.get("arguments")}
    return ToolCall(
        text(function.get("name")),
        function.get("arguments"),
        "custom" if call.get("type") == "custom" else "function",
        text(call.get("parse_error")) or None,
    )
