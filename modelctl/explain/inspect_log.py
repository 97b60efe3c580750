"""Read the responses in Inspect's logs, and in EvalScope's, which share its `ModelOutput`."""

from collections.abc import Iterable, Iterator
from typing import Any

from modelctl.explain.choice import Caveat, Choice, Exchange, ToolCall
from modelctl.explain.documents import Document, JsonCursor, Unreadable
from modelctl.explain.request import RequestReader
from modelctl.explain.response import has_media, read_ending, share_usage
from modelctl.explain.values import Json, Unrecognised, integer, mapping, objects, quoted, text

ATTACHMENT = "attachment://"
COUNTED_IN_TURNS = ("message", "turn")
SCORING_BEGINS = (("span_begin", "scorers"), ("step", "scorers"), ("step", "scorer"))


def is_inspect_log(value: Json) -> bool:
    return value.keys() >= {"eval", "version"} or value.keys() >= {"id", "epoch", "output"}


def read_inspect_log(line: int, value: Json) -> Iterator[Exchange | Unreadable | Caveat]:
    """Read a log, or one sample out of a log."""
    if "eval" not in value:
        return _read_sample(line, value, {}, RequestReader())
    return read_log(value, (Document(line, sample) for sample in objects(value.get("samples"))))


def read_json(cursor: JsonCursor) -> Iterator[Exchange | Unreadable | Caveat]:
    """Read a log in the JSON format a sample at a time."""
    header: Json = {}

    def samples() -> Iterator[Document]:
        for key in cursor.members():
            if key in ("samples", "reductions") and cursor.peek() == "[":
                yield from (each for each in cursor.items() if key == "samples")
            else:
                header[str(key)] = cursor.value()

    return read_log(header, samples())


def read_log(
    header: Json, samples: Iterable[Document | Unreadable]
) -> Iterator[Exchange | Unreadable | Caveat]:
    logged, requests = 0, RequestReader()
    for sample in samples:
        logged += 1
        if isinstance(sample, Unreadable):
            yield sample
            continue
        try:
            yield from _read_sample(sample.line, mapping(sample.value), header, requests)
        except (Unrecognised, RecursionError) as error:
            yield Unreadable(sample.line, str(error))
    status, results = header.get("status", "started"), mapping(header.get("results"))
    completed = integer(results.get("completed_samples")) or 0
    if not logged:
        why = text(mapping(header.get("error")).get("message"))
        yield Unreadable(1, f"the log holds no samples{f': {quoted(why, 240)}' if why else ''}")
    elif status != "success":
        yield Caveat(f"The run did not finish: its status is {quoted(status)}.", fails=True)
    elif logged < completed and not results.get("early_stopping"):
        yield Caveat(f"The log holds {logged:,} of the run's {completed:,} samples.", fails=True)


def _read_sample(
    line: int, sample: Json, header: Json, requests: RequestReader
) -> Iterator[Exchange]:
    epoch = integer(sample.get("epoch")) or 1
    name = f"sample {sample.get('id')}" + (f", epoch {epoch}" if epoch > 1 else "")
    transcript = mapping(sample.get("transcript"))  # Where early logs have these two.
    attachments = mapping(sample.get("attachments") or transcript.get("content"))
    events = list(_model_events(objects(sample.get("events") or transcript.get("events"))))
    if not events:
        config = mapping(mapping(header.get("eval")).get("model_generate_config"))
        config = config | mapping(mapping(header.get("plan")).get("config"))
        events = [{"output": sample.get("output"), "config": config}]
    last: list[Choice] = []
    for event in events:
        output = mapping(_resolved(event.get("output"), attachments))
        if choices := read_model_output(output):
            _refine(choices, mapping(mapping(event.get("call")).get("response")))
            yield Exchange(line, last := choices, requests.read(_request(event)), name)
    if failure := _failure(sample, last):
        yield Exchange(line, [failure], custom_id=name)


def _model_events(events: list[Json]) -> Iterator[Json]:
    """Yield the solver's calls, but for failed ones, which were retried or failed the sample."""
    for event in events:
        kind = event.get("event")
        if (kind, event.get("type")) in SCORING_BEGINS:
            return
        failed = event.get("error") or event.get("pending")
        if kind == "model" and not failed and event.get("origin") != "scorer":
            yield event


def _failure(sample: Json, last: list[Choice]) -> Choice | None:
    """Say what ended the sample, if its last response did not."""
    if error := mapping(sample.get("error")):
        told = last and last[0].finish == "error"
        # A rejection is the repr of an error that quotes the whole request first.
        _, quotes_it, why = text(error.get("message")).rpartition(r"}\n\n")
        why = why.removesuffix("')").replace(r"\'", "'") if quotes_it else why
        return None if told else Choice(finish="error", error=why)
    limit = mapping(sample.get("limit"))
    kind, finish = limit.get("type"), last[0].finish if last else None
    accounted_for = (finish == "stop" and kind in COUNTED_IN_TURNS) or finish == kind == "context"
    if limit and not accounted_for:
        signal = f"Inspect ended the sample at its {quoted(kind)} limit"
        return Choice(finish="abort", signal=signal, fix="Raise that limit in the task.")
    return None if last else Choice(finish="error", error="the sample holds no output")


def _refine(choices: list[Choice], response: Json) -> None:
    """Take the endings from the server's own response, which Inspect keeps for some calls."""
    raw = objects(response.get("choices"))
    if len(raw) == len(choices) and all(each.get("finish_reason") for each in raw):
        for choice, exact in zip(choices, raw, strict=True):
            read_ending(choice, exact)


def _request(event: Json) -> Json:
    config = mapping(event.get("config"))
    sent = mapping(mapping(event.get("call")).get("request"))
    # Inspect's own tool names may differ from those that it sent, and its calls go by its own.
    tools = {"tools": event.get("tools"), "tool_choice": event.get("tool_choice")}
    return config | {"stop": config.get("stop_seqs")} | sent | tools


def _resolved(value: Any, attachments: Json) -> Any:
    """Put back the long strings, which a sample stores once and refers to by hash."""
    if not attachments:
        return value
    if isinstance(value, dict):
        return {key: _resolved(each, attachments) for key, each in value.items()}
    if isinstance(value, list):
        return [_resolved(each, attachments) for each in value]
    if isinstance(value, str) and value.startswith(ATTACHMENT):
        return attachments.get(value.removeprefix(ATTACHMENT), value)
    return value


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
        withholds=any(part.get("redacted") or part.get("signature") for part in parts),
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


def is_evalscope_prediction(value: Json) -> bool:
    return "model_output" in value and "index" in value


def read_evalscope_prediction(line: int, prediction: Json) -> Iterator[Exchange]:
    choices = read_model_output(mapping(prediction["model_output"]))
    failed = Choice(finish="error", error="the prediction holds no output")
    yield Exchange(line, choices or [failed], custom_id=f"index {prediction['index']}")
