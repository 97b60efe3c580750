"""Recover the finish reason that a gateway, such as LiteLLM or OpenRouter, reported as `stop`."""

from modelctl.endings.choice import Choice
from modelctl.endings.values import Json, integer, mapping, quoted, text

_NATIVE = {
    "stop": "stop eos eostoken endturn pauseturn stopsequence complete completed "
    "toolcall toolcalls tooluse functioncall unspecified",
    "abort": "abort aborted cancelled",
    "length": "length incomplete maxtokens maxoutputtokens",
    "context": "modellength modelcontextwindowexceeded",
    "content_filter": "contentfilter contentfiltered refusal safety recitation sensitive "
    "guardrailintervened",
}
"""What providers call each of the chat API's reasons, in lower case and without underscores."""
_IN_CHAT_WORDS = {word: finish for finish, words in _NATIVE.items() for word in words.split()}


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
    word = native.lower().replace("_", "").removeprefix("finishreason")
    finish = _IN_CHAT_WORDS.get(word, word)
    if native and finish != "stop" and choice.finish in ("stop", "tool_calls"):
        choice.signal = f"{choice.signal}, but the native reason is {quoted(native)}"
        choice.finish = finish
