"""Watch each request to generate for the recorder: its HTTP messages, and its choices' tokens.

No published hook shows the tokens, so the engine's `generate` is wrapped. The wrapper only reads,
and passes on every output and exception. If reading ever fails it stands aside, and rows come from
the statistics, which know nothing of thinking.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from modelctl.plugin.admitted import HUNG_KEY
from modelctl.plugin.recorder import (
    PROBE_HEADER,
    TrackedRequest,
    engine_row,
    logger,
    named_stop,
    recorder,
)
from modelctl.plugin.recorder_thinking import ThinkingReader
from modelctl.plugin.recorder_usage import current_bill
from modelctl.records.endings import Ending
from modelctl.records.record import SCORED, Row

GENERATING_PATHS = (
    "/v1/chat/completions",
    "/v1/chat/completions/batch",
    "/v1/completions",
    "/v1/responses",
    "/v1/messages",
    "/inference/v1/generate",
    "/cohere/v2/chat",
    "/invocations",
)
LAST_EVENTS = (
    b"data: [DONE]",
    b"event: message_stop",
    b"event: response.completed",
    b"event: response.incomplete",
)
RUN_LOG_KEY = "modelctl.run_log"
"""In a request's scope: the log that is owed its rows. Whoever takes it out writes them."""
LINGER_SECONDS = 0.1
"""The engine's statistics can arrive just after the response has been sent."""


class RecordEndings:
    """ASGI middleware that shows the recorder each request to generate."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not generates(scope):
            return await self.app(scope, receive, send)
        watch_outputs(scope.get("app"))
        watch = _Watch(scope, receive, send)
        recorder().open(watch.call)
        token = current_call.set(watch.call)
        try:
            return await self.app(scope, watch.receive, watch.send)
        except Exception:
            watch.call.failed = True
            raise
        finally:
            current_call.reset(token)
            watch.call.ended_at = time.time()
            _close_soon(watch.call)


def generates(scope: Scope) -> bool:
    return scope.get("method") == "POST" and scope["path"].endswith(GENERATING_PATHS)


def has_header(scope: Scope, wanted: bytes) -> bool:
    return any(name == wanted for name, _ in scope["headers"])


def _close_soon(call: TrackedRequest) -> None:
    def close() -> None:
        (_close_soon if call.goes_on else recorder().close)(call)

    asyncio.get_running_loop().call_later(LINGER_SECONDS, close)


class _Watch:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._receive, self._send = receive, send
        self._state = scope.setdefault("state", {})
        self._answered = False
        is_probe = has_header(scope, PROBE_HEADER)
        self.call = TrackedRequest(self._request_id, is_probe, run_log=scope.pop(RUN_LOG_KEY, None))

    async def receive(self) -> Message:
        message = await self._receive()
        if message["type"] == "http.disconnect" and not self._answered:
            if HUNG_KEY in self._state:
                self.call.failed = True
            else:
                self.call.abandoned = True
        return message

    def send(self, message: Message) -> Awaitable[None]:
        if message["type"] == "http.response.start":
            self.call.status = message["status"]
        elif message["type"] == "http.response.body":
            body = message.get("body", b"")
            self.call.read(body)
            # An SDK hangs up as soon as it has the last event, which is not giving up.
            self._answered |= not message.get("more_body") or body.startswith(LAST_EVENTS)
        return self._send(message)

    def _request_id(self) -> str | None:
        """Get the id that vLLM leaves in the request's state for middleware."""
        return getattr(self._state.get("request_metadata"), "request_id", None)


Outputs = AsyncGenerator[Any, None]

FIRST_TOKENS = 16
"""Nearly every answer shows text within these, so the rest need not be decoded."""

current_call: ContextVar[TrackedRequest | None] = ContextVar("modelctl_call", default=None)


@cache
def watch_outputs(app: Any) -> None:
    """Wrap the application's engine client, which does not exist until it has started."""
    try:
        engine = app.state.engine_client
        engine.generate = _watching(engine.generate)
        recorder().reads_outputs = True
    except Exception as error:
        logger.warning("modelctl: Thinking will not be recorded: %s", error)


def _watching(generate: Callable[..., Outputs]) -> Callable[..., Outputs]:
    @wraps(generate)
    def watched(*args: Any, **kwargs: Any) -> Outputs:
        outputs, call = generate(*args, **kwargs), current_call.get()
        if call is None:
            return outputs
        if not recorder().reads_outputs:
            _stand_aside(call)
            return outputs
        try:
            named = dict(zip(("prompt", "sampling_params", "request_id"), args, strict=False))
            named |= kwargs
            generation = _Generation(call, named["sampling_params"], named["request_id"])
        except Exception:
            _stand_aside(call)
            return outputs
        return generation.follow(outputs)

    return watched


def _stand_aside(call: TrackedRequest) -> None:
    if recorder().reads_outputs:
        logger.exception("modelctl: Thinking is no longer being recorded.")
    recorder().reads_outputs, call.watched = False, None


class _Generation:
    """The choices of one prompt."""

    def __init__(self, call: TrackedRequest, params: Any, request_id: str) -> None:
        self._call, self._params, self._id = call, params, request_id
        self._bill = current_bill.get()
        # Each step of a beam search looks like scoring, but must not hide that it may be cut.
        self._only_scores = _only_scores(params) and "-beam-" not in request_id
        self._in_pieces = params.output_kind.name == "DELTA"
        self._tokens: defaultdict[int, list[int]] = defaultdict(list)
        self._ended: set[int] = set()
        call.engine_ids.add(request_id)
        call.watched = call.watched or []

    async def follow(self, outputs: Outputs) -> Outputs:
        call = self._call
        call.generating += 1
        try:
            async with aclosing(outputs):
                async for output in outputs:
                    try:
                        for choice in output.outputs:
                            if self._in_pieces:
                                self._tokens[choice.index] += choice.token_ids
                            if choice.finish_reason:
                                self._finish(output.prompt_token_ids or (), choice)
                    except Exception:
                        _stand_aside(call)
                    yield output
        finally:
            call.generating -= 1

    def _finish(self, prompt: Sequence[int], choice: Any) -> None:
        if self._call.watched is None or choice.index in self._ended:
            return
        self._ended.add(choice.index)
        tokens = self._tokens.pop(choice.index) if self._in_pieces else choice.token_ids
        server, stop = recorder().server, choice.stop_reason
        row = engine_row(choice.finish_reason, len(prompt), len(tokens), server.context)
        if row.outcome == Ending.EOS and stop is not None:
            named = Ending.STOP_STRING if isinstance(stop, str) else named_stop(stop, server)
            row = row._replace(outcome=named)
        if choice.finish_reason in ("stop", "length") and self._only_scores:
            row = row._replace(outcome=SCORED)
        elif reader := recorder().thinking:
            row = self._with_thinking(row, reader, prompt, tokens, stop)
        else:
            row = row._replace(answered=self._has_text(self._returned(row, tokens), stop))
        self._call.watched.append(row)
        if self._bill:
            self._bill.rows[self._id, choice.index] = row

    def _returned(self, row: Row, tokens: Sequence[int]) -> Sequence[int]:
        """Leave out the token that ended a choice, unless the request asked to have it."""
        included = row.outcome == Ending.STOP_TOKEN and self._params.include_stop_str_in_output
        ended_by_a_token = row.outcome in (Ending.EOS, Ending.STOP_TOKEN)
        return tokens[:-1] if ended_by_a_token and not included else tokens

    def _has_text(self, answer: Sequence[int], stop: Any) -> bool | None:
        """Whether the client gets anything but white space from these tokens."""
        params, decode = self._params, recorder().decode
        if decode is None:
            return None
        text = ""
        for end in (FIRST_TOKENS, len(answer)):
            text = decode(list(answer[:end]), skip_special_tokens=params.skip_special_tokens)
            if isinstance(stop, str):
                if len(text.strip()) > len(stop) and stop not in text:
                    return True
                if end < len(answer):  # What has shown so far may be the stop string's beginning.
                    continue
                # Before min_tokens, a stop string is text like any other.
                at = text.rfind(stop) if params.min_tokens else text.find(stop)
                if at >= 0:
                    text = text[: at + len(stop) * params.include_stop_str_in_output]
            if text.strip():
                break
        return bool(text.strip())

    def _with_thinking(
        self, row: Row, reader: ThinkingReader, prompt: Sequence[int], tokens: list[int], stop: Any
    ) -> Row:
        returned = self._returned(row, tokens)
        if row.outcome in (Ending.EOS, Ending.STOP_TOKEN):
            tokens = tokens[:-1]  # The token that ended it is no thought.
        thinking = reader.read_choice(self._params, prompt, tokens)
        if not thinking.began and self._bill and self._bill.thinking_as_told(prompt, tokens):
            # The parser took unmarked text for a thought, so the client got it as no answer.
            thinking = reader.read([*prompt, *reader.markers.starts[0]], tokens, None)
        answer = () if thinking.still_open else returned[thinking.answer_from :]
        answered = self._has_text(answer, stop)
        # A stop string or id before any answer is the client's doing, unlike an EOS.
        stopped = row.outcome in (Ending.STOP_STRING, Ending.STOP_TOKEN)
        return row._replace(
            thinking_tokens=thinking.tokens,
            ended_by_budget=thinking.ended_by_budget,
            answered=answered,
            ended_while_thinking=thinking.still_open
            or (thinking.began and stopped and not answered),
        )


def _only_scores(params: Any) -> bool:
    asked = (params.logprobs, params.prompt_logprobs, getattr(params, "logprob_token_ids", None))
    return params.max_tokens in (0, 1) and any(each is not None for each in asked)
