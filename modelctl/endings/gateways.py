"""Recover the finish reason that a gateway, such as LiteLLM or OpenRouter, reported as `stop`."""

from modelctl.endings.choice import Choice
from modelctl.endings.values import Json, integer, mapping, quoted, text

_ORDINARY = {
    *("stop", "eos", "eos_token", "end_turn", "stop_sequence", "complete", "completed"),
    *("tool_call", "tool_calls", "tool_use", "function_call", "finish_reason_unspecified"),
}
_IN_CHAT_WORDS = {
    "aborted": "abort",
    "cancelled": "abort",
    "max_tokens": "length",
    "max_output_tokens": "length",
    "model_length": "context",
    "model_context_window_exceeded": "context",
    "refusal": "content_filter",
    "safety": "content_filter",
}


def correct_finish(choice: Choice, raw: Json) -> None:
    kept = mapping(raw.get("provider_specific_fields"))
    if not (kept or choice.stop or "native_finish_reason" in raw):
        return
    if not choice.reports_stop and (kept.keys() & {"stop_reason", "matched_stop"}):
        stop = kept.get("stop_reason", kept.get("matched_stop"))
        choice.stop, choice.reports_stop = stop if isinstance(stop, str) else integer(stop), True
    native = text(raw.get("native_finish_reason") or kept.get("native_finish_reason"))
    if not native and choice.stop == "repetition_detected":
        native = "repetition"
    if native and choice.finish in ("stop", "tool_calls") and native.lower() not in _ORDINARY:
        choice.signal = f"{choice.signal}, but the native reason is {quoted(native)}"
        choice.finish = _IN_CHAT_WORDS.get(native.lower(), native.lower())
