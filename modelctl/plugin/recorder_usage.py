"""Count each request's tokens in the server's ledger, under the name that the router gave it.

vLLM reports nothing of a sequence that is aborted, and a reply that is not streamed shows no token
before its end. So each sequence's state is noted as the engine takes it, and read when it is over.
vLLM's own counters advance with that state, on every route, and reading it costs a token nothing.

Launch records hold the dotted name of `CountUsage`, and the router looks for it there.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Container, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from modelctl import access
from modelctl.plugin.gate_files import TOKEN_HEADER
from modelctl.plugin.recorder import PROBE_HEADER, logger, recorder
from modelctl.records import usage
from modelctl.records.endings import CUT_BY_A_LIMIT
from modelctl.records.record import Row
from modelctl.records.usage import COUNTED_HEADER, DIRECT, Ledger

POLL_SECONDS = 0.05

current_bill: ContextVar["Bill | None"] = ContextVar("modelctl_bill", default=None)
_settling: set[asyncio.Task[None]] = set()


class CountUsage:
    """ASGI middleware that opens a bill for each request but a probe."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app
        self._ledger = Ledger(recorder().folder, logger)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        running = _watch_sequences(scope.get("app")) if "headers" in scope else None
        if running is None:
            return await self.app(scope, receive, send)
        headers = Headers(scope=scope)
        named = headers.get(access.CALLER_HEADER)  # `Authenticate` has dropped all but the router's
        is_probe = PROBE_HEADER.decode() in headers
        bill = None if is_probe else Bill(self._ledger, named or DIRECT, running)
        if TOKEN_HEADER in headers:  # even a stale one, or the router would count it too
            send = _saying_so(send)
        token = current_bill.set(bill)
        try:
            return await self.app(scope, receive, send)
        finally:
            current_bill.reset(token)
            if bill:
                bill.close()


def _saying_so(send: Send) -> Send:
    def with_the_header(message: Message) -> Awaitable[None]:
        if message["type"] == "http.response.start":
            headers = [*message.get("headers", ()), (COUNTED_HEADER.lower().encode(), b"1")]
            message = {**message, "headers": headers}
        return send(message)

    return with_the_header


@cache
def _watch_sequences(app: Any) -> Container[str] | None:
    """Have each new sequence put on its request's bill, and return the ids of those that run."""
    try:
        processor = app.state.engine_client.output_processor
        add_request, states = processor.add_request, processor.request_states
    except AttributeError as error:
        logger.warning("modelctl: Only the router will count usage: %s", error)
        return None

    @wraps(add_request)
    def adding(request: Any, *args: Any, **kwargs: Any) -> Any:
        result, bill = add_request(request, *args, **kwargs), current_bill.get()
        if bill and (state := states.get(request.request_id)):
            bill.add(request.request_id, state, request.sampling_params)
        return result

    processor.add_request = adding
    running: Container[str] = states
    return running


class Bill:
    """What one request has run in the engine. One that ran nothing is not counted."""

    def __init__(self, ledger: Ledger, key: str, running: Container[str]) -> None:
        self._ledger, self._key, self._running = ledger, key, running
        self._sequences: dict[str, tuple[Any, Any]] = {}
        self.rows: dict[tuple[str, int], Row] = {}
        """The record's rows of its finished choices, by the id of their prompt and their index."""
        self.count_thinking: Callable[[Sequence[int], Sequence[int]], int] = lambda *_: 0
        """How its reasoning parser counts, given a prompt and an output."""
        self._closed = self._counted = False

    def add(self, engine_id: str, state: Any, params: Any) -> None:
        is_first = not self._sequences
        self._sequences[engine_id] = state, params
        if self._closed and is_first:  # a background response outlives its request
            self._pay_later()

    def close(self) -> None:
        self._closed = True
        if self._is_running():
            self._pay_later()
        elif self._sequences:
            self._pay()

    def thinking_as_told(self, prompt: Sequence[int], output: Sequence[int]) -> int:
        """Count a choice's thinking as its reply does, which may need no start marker.

        A count of 0 settles nothing: some parsers miss a thought that the prompt opened.
        """
        with suppress(Exception):  # The markers can still be counted.
            return self.count_thinking(prompt, output)
        return 0

    def _is_running(self) -> bool:
        return any(engine_id in self._running for engine_id in self._sequences)

    def _pay_later(self) -> None:
        task = asyncio.ensure_future(self._pay_when_over())
        _settling.add(task)
        task.add_done_callback(_settling.discard)

    async def _pay_when_over(self) -> None:
        try:
            while self._is_running():
                await asyncio.sleep(POLL_SECONDS)
        finally:  # also if the server stops first
            self._pay()

    def _pay(self) -> None:
        sequences, self._sequences = self._sequences.values(), {}
        figures: Counter[str] = Counter()
        try:
            for state, params in sequences:
                figures.update(self._figures(state, params))
        except Exception as error:  # These attributes are not a stable interface.
            _warn_once(repr(error))
            figures.clear()
        used = usage.of_request(figures, requests=int(not self._counted))
        self._ledger.add(self._key, recorder().folder.name, used)
        self._counted = True

    def _figures(self, state: Any, params: Any) -> dict[str, int]:
        """Count as vLLM does: each choice has a prompt, which counts once it has all been read."""
        output, pools = _output_tokens(state), params is None
        was_read = not state.is_prefilling if pools else output > 0
        row = self.rows.pop((state.external_req_id, state.request_index), None)
        figures = {
            "prompt_tokens": state.prompt_len if was_read else 0,
            "cached_tokens": state.num_cached_tokens if was_read else 0,
            "output_tokens": output,
            "cut_answers": int(row is not None and row.outcome in CUT_BY_A_LIMIT),
        }
        if is_beam := "-beam-" in state.external_req_id:  # each step is a sequence of one token
            del figures["cut_answers"]
        if pools:
            figures["thinking_tokens"] = 0
        elif not is_beam and (told := self.thinking_as_told(*_tokens(state))):
            figures["thinking_tokens"] = told
        elif row and row.thinking_tokens is not None:
            figures["thinking_tokens"] = row.thinking_tokens
        elif reader := recorder().thinking:
            figures["thinking_tokens"] = reader.read_choice(params, *_tokens(state)).tokens
        return figures


def _tokens(state: Any) -> tuple[Sequence[int], Sequence[int]]:
    """Give a sequence's prompt and output."""
    return state.prompt_token_ids or (), state.detokenizer.output_token_ids


def _output_tokens(state: Any) -> int:
    """Count what a sequence has made. With --disable-log-stats, only its detokenizer knows."""
    if state.stats:
        return int(state.stats.num_generation_tokens)
    return len(state.detokenizer.output_token_ids) if state.detokenizer else 0


@cache
def _warn_once(error: str) -> None:
    logger.warning("modelctl: A request's tokens could not be counted: %s", error)
