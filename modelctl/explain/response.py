"""Read a whole response of the chat, completions, Responses or Anthropic API into its choices."""

from typing import Any

from modelctl.explain.choice import NOT_GIVEN, Choice, ToolCall
from modelctl.explain.request import required_call
from modelctl.explain.values import (
    Json,
    NotAResponse,
    Unrecognised,
    array,
    integer,
    mapping,
    objects,
    quoted,
    text,
)

ANTHROPIC_FINISH = {
    None: "abort",  # vLLM has no Anthropic word for an abort or for repetition.
    "end_turn": "stop",
    "pause_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "context",
    "refusal": "content_filter",
}
RESPONSES_FINISH = {
    "completed": "stop",
    "incomplete": "length",
    "cancelled": "abort",
    "failed": "error",
    "in_progress": None,
    "queued": None,
}
PASSED_ON_THINKING = ("thinking_blocks", "reasoning_details")
"""Where LiteLLM and OpenRouter put another provider's thinking, which may be only a summary."""


def read_response(body: Json) -> list[Choice]:
    if (message := error_message(body)) is not None:
        return [Choice(finish="error", error=message)]
    if body.get("choices"):
        choices = [_read_choice(each, text(body.get("model"))) for each in objects(body["choices"])]
        share_usage(choices, mapping(body.get("usage")))
        for choice in choices:
            if choice.finish is None and body.get("object") == "chat.completion":
                choice.finish, choice.signal = NOT_GIVEN, "the server sent a whole body"
        return choices
    if "status" in body and "output" in body:
        return [_read_responses(body)]
    if "content" in body and (body.get("type") == "message" or "stop_reason" in body):
        return [_read_anthropic(body)]
    raise NotAResponse("not a chat, completions, Responses or Anthropic response")


def error_message(body: Json) -> str | None:
    error = body.get("error") or body.get("detail")
    if not error and "error" in (body.get("object"), body.get("type")):
        error = body
    if isinstance(error, dict):
        return error_message(error) if error.get("error") else str(error.get("message", error))
    return str(error) if error else None


def _read_choice(raw: Json, model: str) -> Choice:
    if "finish_reason" not in raw:
        raise Unrecognised("finish_reason was not saved; try --server NAME --since TIME instead")
    message = mapping(raw.get("message"))
    choice = Choice(
        "completions" if "text" in raw and not message else "chat",
        integer(raw.get("index")) or 0,
        model,
    )
    choice.content = text(message.get("content") or raw.get("text")) or _other_answer(message)
    choice.reasoning = text(message.get("reasoning") or message.get("reasoning_content"))
    choice.has_media = has_media(message)
    choice.withholds = any(map(message.get, PASSED_ON_THINKING))
    if calls := message.get("tool_calls"):
        choice.tool_calls = [_read_call(call) for call in objects(calls)]
    elif (call := message.get("function_call")) and any(mapping(call).values()):
        choice.tool_calls = [_read_call(call)]
    if token_ids := raw.get("token_ids"):
        choice.output_tokens = len(array(token_ids))
    read_ending(choice, raw)
    return choice


def read_ending(choice: Choice, raw: Json) -> None:
    """Fill in how it ended, from a choice of the chat or completions API."""
    choice.finish = text(raw["finish_reason"]) or None
    choice.signal = f"finish_reason is {choice.finish!r}"
    _read_stop(choice, raw)
    _correct_finish(choice, raw)
    if raw.get("error"):  # OpenRouter's, for a provider that failed part-way.
        choice.finish, choice.error = "error", error_message(raw)


def _read_stop(choice: Choice, fields: Json) -> None:
    stop = fields.get("stop_reason", fields.get("matched_stop"))  # The second is SGLang's.
    choice.stop = stop if isinstance(stop, str) else integer(stop)
    choice.reports_stop = "stop_reason" in fields or "matched_stop" in fields


def has_media(message: Json) -> bool:
    """Whether a chat message, or a chunk's delta, carries an image or audio."""
    if isinstance(parts := message.get("content"), list):
        kinds = (text(part.get("type")) for part in objects(parts))
        if any("image" in kind or "audio" in kind for kind in kinds):
            return True
    audio = message.get("audio")
    return bool(message.get("images") or (audio and any(mapping(audio).values())))


def _other_answer(message: Json) -> str:
    return text(message.get("refusal") or mapping(message.get("audio")).get("transcript"))


def _read_call(call: Json) -> ToolCall:
    if call.get("custom") or call.get("type") == "custom_tool_call":
        custom = mapping(call.get("custom")) or call
        return ToolCall(text(custom.get("name")), custom.get("input"), "custom")
    if (kind := text(call.get("type"))) != "function" and kind in call:
        return ToolCall(kind, None, "built-in")
    function = mapping(call.get("function")) or call
    return ToolCall(text(function.get("name")), function.get("arguments", function.get("input")))


def _with_calls(choice: Choice, items: list[Json]) -> Choice:
    """Add the calls among a Responses output or an Anthropic content."""
    built_in: list[ToolCall] = []
    for item in items:
        kind = text(item.get("type"))
        if kind in ("function_call", "custom_tool_call", "tool_use"):
            choice.tool_calls.append(_read_call(item))
        elif kind.endswith(("_call", "_tool_use", "_approval_request")):
            built_in.append(ToolCall(text(item.get("name")) or kind, None, "built-in"))
        elif kind in ("message", "text", "reasoning", "thinking"):
            choice.calls_answered += len(built_in)
            built_in.clear()
    choice.tool_calls += built_in
    return choice


def _read_responses(body: Json) -> Choice:
    status, items, usage = text(body["status"]), objects(body["output"]), mapping(body.get("usage"))
    filtered = mapping(body.get("incomplete_details")).get("reason") == "content_filter"
    thoughts = _of_type(items, "reasoning")
    choice = Choice(
        api="responses",
        model=text(body.get("model")),
        finish="content_filter" if filtered else RESPONSES_FINISH.get(status, status),
        signal=f"status is {status!r}",
        content="".join(_message_text(item.get("content")) for item in _of_type(items, "message")),
        reasoning="".join(text(item.get("content") or item.get("summary")) for item in thoughts),
        prompt_tokens=integer(usage.get("input_tokens")),
        output_tokens=integer(usage.get("output_tokens")),
        reasoning_tokens=integer(
            mapping(usage.get("output_tokens_details")).get("reasoning_tokens")
        ),
        # Its max_output_tokens is no evidence: vLLM repeats it after clamping it to the context.
        temperature=body.get("temperature"),
        required_call=required_call(body),
    )
    summarised = any(not item.get("content") for item in thoughts)
    choice.withholds = summarised and not choice.reasoning_tokens
    return _with_calls(choice, items)


def _message_text(content: Any) -> str:
    return text(content) or "".join(text(part.get("refusal")) for part in objects(content or None))


def _read_anthropic(body: Json) -> Choice:
    reason, blocks = text(body.get("stop_reason")) or None, objects(body["content"])
    usage, said, thoughts = mapping(body.get("usage")), [], []
    has_more = withholds = False
    for block in blocks:
        match block.get("type"):
            case "text":
                said.append(text(block.get("text")))
            case "thinking":
                thoughts.append(text(block.get("thinking")))
            case kind:
                has_more, withholds = True, withholds or kind != "tool_use"
    choice = Choice(
        api="anthropic",
        model=text(body.get("model")),
        finish=ANTHROPIC_FINISH.get(reason, reason),
        signal=f"stop_reason is {reason!r}" if reason else "stop_reason is null",
        stop=text(body.get("stop_sequence")) if reason == "stop_sequence" else None,
        reports_stop=True,
        content="".join(said),
        reasoning="".join(thoughts),
        prompt_tokens=_anthropic_prompt_tokens(usage),
        output_tokens=integer(usage.get("output_tokens")),
    )
    # Other servers may summarise the thinking, and an empty block stands for omitted thinking.
    is_abridged = thoughts and not (choice.reasoning and is_from_vllm(body))
    counted = mapping(usage.get("output_tokens_details")).get("thinking_tokens")
    choice.withholds = bool(withholds or is_abridged or counted)
    return _with_calls(choice, blocks) if has_more else choice


def is_from_vllm(message: Json) -> bool:
    """Whether an Anthropic message is vLLM's, which gives it an id of the chat API."""
    return "chatcmpl-" in str(message.get("id"))


def _anthropic_prompt_tokens(usage: Json) -> int | None:
    """Count the whole prompt: `input_tokens` leaves out what the prefix cache held."""
    read, written = usage.get("cache_read_input_tokens"), usage.get("cache_creation_input_tokens")
    cached = (integer(read) or 0) + (integer(written) or 0)
    return (integer(usage.get("input_tokens")) or 0) + cached or None


def _of_type(items: list[Json], kind: str) -> list[Any]:
    return [item for item in items if item.get("type") == kind]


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


def _correct_finish(choice: Choice, raw: Json) -> None:
    """Restore a finish reason that a gateway, such as LiteLLM or OpenRouter, made `stop`."""
    kept: Json = {}
    keep_native(kept, raw)
    if not choice.reports_stop:
        _read_stop(choice, kept)
    native = kept.get(_REASON, "repetition" if choice.stop == "repetition_detected" else None)
    if native and choice.finish in ("stop", "tool_calls"):
        choice.signal = f"{choice.signal}, but the native reason is {quoted(native)}"
        choice.finish = _in_chat_words(native)


def _in_chat_words(native: str) -> str:
    word = native.lower().replace("_", "").removeprefix("finishreason")
    return _IN_CHAT_WORDS.get(word, word)


EMPTY_ANSWER_TOKENS = 3
"""What an answer of nothing may count: an EOS, and a marker or two."""
MARKUP_TOKENS = 64
"""What a parser may strip from around a thought or a call."""
CALL_TOKENS_PER_BYTE = 4
"""Most families wrap each argument in tags, which come back as a few bytes of JSON."""


def share_usage(choices: list[Choice], usage: Json) -> None:
    """Share out a response's summed usage among its choices, where their parts can be known."""
    output = integer(usage.get("completion_tokens"))
    details = mapping(usage.get("completion_tokens_details")) or usage
    reasoning = integer(details.get("reasoning_tokens"))
    for choice in choices:
        choice.prompt_tokens = integer(usage.get("prompt_tokens"))
        if details.get("rejected_prediction_tokens") or details.get("audio_tokens"):
            choice.withholds = True
    if len(choices) == 1:
        choices[0].reasoning_tokens = reasoning
        choices[0].output_tokens = choices[0].output_tokens if output is None else output
    elif (
        choices
        and output
        and output % len(choices) == 0
        and all(c.finish == "length" for c in choices)
    ):
        for choice in choices:
            choice.output_tokens = choice.output_tokens or output // len(choices)
    elif choices and output and not any(choice.has_media for choice in choices):
        _charge_what_is_left(choices, output, reasoning or 0)


def most_tokens_in(text: str) -> int:
    """Give the most tokens that a text can take, at one for each byte."""
    return len(text.encode(errors="replace"))


def _charge_what_is_left(choices: list[Choice], output: int, reasoning: int) -> None:
    """Charge the empty choices, or else the shortest, with what the others cannot have used."""
    empty = [choice for choice in choices if _is_empty(choice)]
    others = [choice for choice in choices if not _is_empty(choice)]
    left = output - sum(choice.output_tokens or _most_tokens(choice) for choice in others)
    if reasoning and others and not any(choice.reasoning for choice in others):
        left -= reasoning + MARKUP_TOKENS * len(others)  # Their thinking is hidden.
    elif reasoning and not empty:
        left -= reasoning  # It may be a summary.
    for choice in empty:
        if choice.finish == "stop" and left > 0:
            choice.output_tokens = left // len(empty)
    all_shown = all(choice.finish == "stop" and not choice.withholds for choice in choices)
    if all_shown and not empty and left > MARKUP_TOKENS * len(others):
        min(others, key=_most_tokens).missing_among_choices = left
    for choice in others:
        choice.withholds |= bool(reasoning)  # No count says how much of it is this one's.


def _is_empty(choice: Choice) -> bool:
    shown = choice.content.strip() or choice.reasoning.strip() or choice.tool_calls
    return not (shown or choice.output_tokens)


def most_tokens_in_answer(choice: Choice) -> int:
    """Give the most tokens that a choice's content, calls and stop string can have taken."""
    return most_tokens_in(f"{choice.content}{choice.stop or ''}") + sum(
        MARKUP_TOKENS + CALL_TOKENS_PER_BYTE * most_tokens_in(f"{call.name}{call.arguments}")
        for call in choice.tool_calls
    )


def _most_tokens(choice: Choice) -> int:
    markup = MARKUP_TOKENS if choice.reasoning else EMPTY_ANSWER_TOKENS
    return most_tokens_in_answer(choice) + most_tokens_in(choice.reasoning) + markup
