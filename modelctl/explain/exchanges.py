"""Read a file as exchanges: each response's choices, with its request where that was saved."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, zip_longest
from typing import TextIO

from modelctl.explain import inspect_log, lm_eval, markup
from modelctl.explain.choice import (
    NOT_KEPT,
    Caveat,
    Choice,
    Exchange,
    Found,
    keeps_no_finish_reason,
)
from modelctl.explain.claude_code import ClaudeCodeTranscript
from modelctl.explain.codex import CodexEvents, CodexSession
from modelctl.explain.documents import (
    END_OF_STREAM,
    Document,
    JsonCursor,
    Unreadable,
    read_documents,
)
from modelctl.explain.request import RequestReader
from modelctl.explain.response import error_message, read_response
from modelctl.explain.streams import OpenStreams, is_event
from modelctl.explain.transcripts import NO_RESPONSE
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

HEAD = 2**16
_INSPECT_LOG = re.compile(r'\s*\{\s*"version":\s*\d+,\s*"(?:status|eval)"')
_ARRAY_ON_ONE_LINE = re.compile(rf"\s*\[ ?\{{[^\n]{{{HEAD // 2}}}")


def read_file(name: str, file: TextIO) -> Iterator[Found]:
    """Yield a file's exchanges, what could not be read, and what its format cannot show."""
    reader, head = _Reader(name), file.read(HEAD)
    # These two may be far larger than any one response, so they are not parsed whole.
    while (is_log := _INSPECT_LOG.match(head)) or _ARRAY_ON_ONE_LINE.match(head):
        cursor = JsonCursor(file, head)
        try:
            yield from inspect_log.read_json(cursor) if is_log else reader.read(cursor.items())
        except Unrecognised as error:
            yield Unreadable(cursor.line, str(error))
            break
        head = cursor.rest() + file.read(max(HEAD - len(cursor.rest()), 0))
    else:
        yield from reader.read(read_documents(file, head))
    yield from reader.finish()


def read_body(body: str) -> list[Choice]:
    """Read the choices in one HTTP response's body, streamed or not."""
    found = list(read_file("", io.StringIO(body, newline=None)))
    choices = [choice for each in found if isinstance(each, Exchange) for choice in each.choices]
    if not choices:
        reasons = (each.reason for each in found if isinstance(each, Unreadable))
        raise Unrecognised(next(reasons, "the response is empty"))
    return choices


class _Reader:
    def __init__(self, name: str) -> None:
        self._streams = OpenStreams()
        samples = lm_eval.LmEvalSamples(name)
        self._formats = (
            (samples.recognises, samples.read),
            (inspect_log.is_evalscope_prediction, inspect_log.read_evalscope_prediction),
            (inspect_log.is_inspect_log, inspect_log.read_inspect_log),
            (_is_offline_output, _read_offline_output),
            (_is_benchmark_result, _read_benchmark_result),
            (_is_anthropic_batch_result, _read_anthropic_batch_result),
        )
        self._transcripts = (ClaudeCodeTranscript(), CodexSession(), CodexEvents())
        self._is_transcript = False
        self._requests = RequestReader()
        self._first_repeat: int | None = None

    def read(self, documents: Iterable[Document | Unreadable]) -> Iterator[Found]:
        for document in documents:
            if isinstance(document, Unreadable):
                yield document
                continue
            try:
                yield from self._read(document)
            except (Unrecognised, RecursionError) as error:
                is_foreign = isinstance(error, NotAResponse)
                # Agents add new kinds of line with most releases.
                if not (is_foreign and self._is_transcript and "type" in document.value):
                    yield Unreadable(document.line, str(error), is_foreign)

    def finish(self) -> Iterator[Found]:
        yield from self._streams.close_all()
        if self._is_transcript:
            for transcript in self._transcripts:
                yield from transcript.finish()
            yield NO_RESPONSE
        if self._first_repeat and not self._streams.any_seen:
            yield Unreadable(self._first_repeat, ONLY_REPEATS)

    def _read(self, document: Document) -> Iterable[Found]:
        line, streams = document.line, self._streams
        if document.value == END_OF_STREAM:
            return streams.end_latest()
        entry = mapping(document.value)
        if not document.is_event and isinstance(kind := entry.get("type"), str):
            for transcript in self._transcripts:
                if transcript.recognises(kind, entry):
                    self._is_transcript = True
                    return transcript.read(line, entry)
        if (value := _api_event(entry)) is None:
            self._first_repeat = self._first_repeat or line
            return ()
        if document.is_event or is_event(value, streams.get(value)):
            return streams.add(line, value)
        if streams.any_seen:
            return chain(streams.close_finished(), self._read_whole(line, value))
        return self._read_whole(line, value)

    def _read_whole(self, line: int, value: Json) -> Iterable[Found]:
        if "choices" not in value and "response" not in value:
            for recognises, read in self._formats:
                if recognises(value):
                    return read(line, value)
        return [_unwrap(line, value, self._requests)]


def _unwrap(line: int, value: Json, requests: RequestReader) -> Exchange:
    if "response" not in value and "custom_id" not in value:
        return Exchange(line, read_response(value))
    request = mapping(value.get("request"))
    return Exchange(
        line,
        _wrapped_choices(value),
        requests.read(mapping(request.get("body")) or request) if request else None,
        str(value["custom_id"]) if "custom_id" in value else None,
    )


def _wrapped_choices(wrapper: Json) -> list[Choice]:
    response = wrapper.get("response")
    if error_message(wrapper) is not None or "response" not in wrapper:
        return read_response(wrapper)
    if response is None:
        return [Choice()]
    if isinstance(response, str | list):  # The body as it arrived, or a stream's events.
        return read_body(response if isinstance(response, str) else json.dumps(response))
    response = mapping(response)
    body, status = mapping(response.get("body")), integer(response.get("status_code")) or 200
    if status >= 300:
        return [Choice(finish="error", error=error_message(body) or f"HTTP {status}")]
    return read_response(body or response)


def _is_offline_output(value: Json) -> bool:
    return "outputs" in value and not value.keys().isdisjoint(("request_id", "prompt", "finished"))


def _read_offline_output(line: int, output: Json) -> Iterator[Exchange]:
    """Read a `RequestOutput` of vLLM's `LLM.generate` or `LLM.chat`, saved as JSON."""
    if not (outputs := objects(output["outputs"])):
        raise Unrecognised("it has no outputs")
    # A `CompletionOutput` has the same fields as a choice of /v1/completions.
    usage = {"prompt_tokens": len(array(output.get("prompt_token_ids"))) or None}
    choices = read_response({"choices": outputs, "usage": usage})
    if markup.left_open(text(output.get("prompt"))):
        for choice in choices:
            choice.starts_thinking = True
    name = output.get("request_id")
    yield Exchange(line, choices, None, None if name is None else str(name))


BENCHMARK_COLUMNS = ("generated_texts", "errors", "input_lens", "output_lens")


def _is_benchmark_result(value: Json) -> bool:
    return "generated_texts" in value or ("request_throughput" in value and "completed" in value)


def _read_benchmark_result(line: int, result: Json) -> Iterator[Exchange | Caveat]:
    """Read the result of `vllm bench serve --save-detailed`, which has a list for each field."""
    if "generated_texts" not in result:
        raise Unrecognised("this result holds no responses; run the benchmark with --save-detailed")
    yield keeps_no_finish_reason("`vllm bench serve`")
    rows = zip_longest(*(array(result.get(column)) for column in BENCHMARK_COLUMNS))
    for number, (generated, error, prompt_tokens, output_tokens) in enumerate(rows):
        choice = Choice(
            api="completions" if result.get("backend") in ("openai", "vllm") else "chat",
            finish="error" if error else NOT_KEPT,
            signal="the benchmark keeps no finish reason",
            error=text(error).strip().rpartition("\n")[2] or None,  # It may be a traceback.
            content=text(generated),
            prompt_tokens=integer(prompt_tokens),
            output_tokens=integer(output_tokens),
        )
        yield Exchange(line, [choice], custom_id=f"request {number}")


def _is_anthropic_batch_result(value: Json) -> bool:
    return "custom_id" in value and "result" in value


def _read_anthropic_batch_result(line: int, entry: Json) -> Iterator[Exchange]:
    result = mapping(entry["result"])
    signal = f"the result is {quoted(result.get('type'))}"
    match result.get("type"):
        case "succeeded":
            choices = read_response(mapping(result.get("message")))
        case "canceled" | "expired":
            choices = [Choice(finish="abort", signal=signal, fix="Send it again.")]
        case _:
            choices = [Choice(finish="error", signal=signal, error=error_message(result))]
    yield Exchange(line, choices, custom_id=str(entry["custom_id"]))


# The SDKs' stream helpers pass on each event of the API, among these that repeat a part of one.
OPENAI_REPEATS = ("content.", "refusal.", "tool_calls.function.", "logprobs.")
ANTHROPIC_REPEATS = ("text", "thinking", "signature", "citation", "input_json", "compaction")
ONLY_REPEATS = "only a stream helper's text events were saved; save every event, or the response"


def _api_event(value: Json) -> Json | None:
    """Return an event as the API sent it, or None if it only repeats a part of one."""
    kind = value.get("type")
    if not isinstance(kind, str):
        return value
    if kind == "chunk":
        return mapping(value.get("chunk"))
    return None if kind in ANTHROPIC_REPEATS or kind.startswith(OPENAI_REPEATS) else value
