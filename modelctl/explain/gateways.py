"""Recover the finish reason that a gateway, such as LiteLLM or OpenRouter, reported as `stop`."""

from modelctl.explain.choice import Choice
from modelctl.explain.values import Json, integer, mapping, quoted, text

_REASON = "native_finish_reason"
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


def keep_native(kept: Json, raw: Json) -> None:
    """Gather what a choice, or one more chunk of it, keeps of the provider's own ending."""
    for place in (raw, raw.get("message") or raw.get("delta")):
        if not isinstance(place, dict):
            continue
        if fields := mapping(place.get("provider_specific_fields")):
            for name in fields.keys() & {"stop_reason", "matched_stop"}:
                kept[name] = kept.get(name) or fields[name]
        for native in (place.get(_REASON), fields.get(_REASON)):
            if native and _in_chat_words(text(native)) != "stop":
                kept.setdefault(_REASON, text(native))


def correct_finish(choice: Choice, raw: Json) -> None:
    kept: Json = {}
    keep_native(kept, raw)
    if not (kept or choice.stop):
        return
    if not choice.reports_stop and (kept.keys() & {"stop_reason", "matched_stop"}):
        stop = kept.get("stop_reason", kept.get("matched_stop"))
        choice.stop, choice.reports_stop = stop if isinstance(stop, str) else integer(stop), True
    native = kept.get(_REASON, "repetition" if choice.stop == "repetition_detected" else None)
    if native and choice.finish in ("stop", "tool_calls"):
        choice.signal = f"{choice.signal}, but the native reason is {quoted(native)}"
        choice.finish = _in_chat_words(native)


def _in_chat_words(native: str) -> str:
    word = native.lower().replace("_", "").removeprefix("finishreason")
    return _IN_CHAT_WORDS.get(word, word)
