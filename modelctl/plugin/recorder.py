"""Turn the requests of one API process into rows of the server's record.

A row joins two views. The engine knows the token counts, but says `stop` for four different endings
and nothing at all of a request that was abandoned or rejected. The HTTP layer knows those, and
nothing of the counts. The engine's view comes from its outputs, or from its statistics when those
could not be read.
"""

import logging
import os
import queue
import re
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from modelctl.plugin.recorder_thinking import ThinkingReader
from modelctl.records import engine_settings, record, rejections, run_log
from modelctl.records.endings import COMPLETE, Ending
from modelctl.records.engine_settings import EngineSettings
from modelctl.records.record import ABANDONED, REJECTED, Row

ENGINE_ENDINGS = {
    "stop": Ending.EOS,
    "abort": Ending.ABORTED,
    "error": Ending.ERROR,
    "repetition": Ending.REPETITION,
}
# Quotes inside a JSON string are escaped, so generated text cannot match these.
_STOP = re.compile(
    rb'_reason":"(?:(?P<tool>tool_calls|tool_use)"'
    rb'|(?P<string>stop_sequence"|stop","stop_reason":")'
    rb'|stop","stop_reason":(?P<id>\d+))'
)
_RESPONSES_TOOL_CALL = b'"type":"function_call"'
_STREAMED_ERRORS = (b'data: {"error"', b"event: error", b"event: response.failed")


def engine_row(reason: str, prompt_tokens: int, output_tokens: int, context: int | None) -> Row:
    fills_context = context is not None and prompt_tokens + output_tokens >= context
    limit = Ending.CONTEXT_LIMIT if fills_context else Ending.MAX_TOKENS
    ending = limit if reason == "length" else ENGINE_ENDINGS.get(reason, Ending.ERROR)
    return Row(time.time(), ending, prompt_tokens, output_tokens)


@dataclass(eq=False)
class TrackedRequest:
    """One HTTP request to generate."""

    request_id: Callable[[], str | None]
    """None until vLLM has given it one."""
    is_probe: bool
    status: int = 0
    abandoned: bool = False
    failed: bool = False
    stops: list[Ending | int] = field(default_factory=list)
    finished: list[Row] = field(default_factory=list)
    """From the engine's statistics."""
    watched: list[Row] | None = None
    """From the engine's outputs, which say more. None if they were not all read."""
    engine_ids: set[str] = field(default_factory=set)
    generating: int = 0
    reason: str | None = None
    """Why it was rejected, if it was."""
    run_log: Path | None = None
    ended_at: float | None = None
    """When its reply was over. Its rows are made a little later."""

    @property
    def goes_on(self) -> bool:
        """Whether it still generates after a good reply, as a background response does."""
        return self.generating > 0 and not self._unseen_by_engine([])

    @property
    def refusal(self) -> str:
        """Say why it was rejected, in a word: `context`, or else the HTTP status."""
        return "context" if self.reason == rejections.CONTEXT else str(self.status)

    def owns(self, engine_id: str) -> bool:
        """Whether an engine's request is part of this one. Each prompt gets a suffix of its own."""
        mine = self.request_id()
        return engine_id in self.engine_ids or (
            mine is not None and engine_id.startswith(mine) and engine_id[len(mine) :][:1] in "-_"
        )

    def read(self, body: bytes) -> None:
        if self.status >= 400:
            self.reason = self.reason or rejections.reason_for(self.status, body)
        elif body.startswith(_STREAMED_ERRORS):
            self.failed = True
        # This runs for each streamed token, and `find` costs far less than `finditer` or `in`.
        if body.find(b'_reason":"') >= 0:
            for match in _STOP.finditer(body):
                ending = Ending.TOOL_CALL if match["tool"] else Ending.STOP_STRING
                self.stops.append(int(match["id"]) if match["id"] else ending)
        if not self.stops and body.find(_RESPONSES_TOOL_CALL) >= 0:
            self.stops.append(Ending.TOOL_CALL)

    def rows(self, server: EngineSettings) -> list[Row]:
        if self.is_probe:
            return []
        if self.watched is None:
            stops = (named_stop(stop, server) for stop in self.stops)
            rows = [
                row._replace(outcome=next(stops, Ending.EOS)) if row.outcome == Ending.EOS else row
                for row in self.finished
            ]
        else:
            rows = _with_tool_calls(self.watched, self.stops.count(Ending.TOOL_CALL))
        when = self.ended_at or time.time()
        return rows + [
            Row(when, outcome, reason=self.reason if outcome == REJECTED else None)
            for outcome in self._unseen_by_engine(rows)
        ]

    def _unseen_by_engine(self, rows: list[Row]) -> list[str]:
        if self.abandoned:
            return [ABANDONED]
        if 400 <= self.status < 500 or self.status == 503:
            return [REJECTED]
        counted = any(row.outcome == Ending.ERROR for row in rows)
        return [Ending.ERROR] if (self.failed or self.status >= 500) and not counted else []


def named_stop(stop: Ending | int, server: EngineSettings) -> Ending:
    if isinstance(stop, Ending):
        return stop
    return Ending.EOS if stop in server.eos_ids else Ending.STOP_TOKEN


def _with_tool_calls(rows: list[Row], calls: int) -> list[Row]:
    """Mark the likeliest rows as tool calls, since the reply only says how many there were."""
    whole = [place for place, row in enumerate(rows) if row.outcome in COMPLETE]
    called = sorted(whole, key=lambda place: not rows[place].answered)[:calls]
    return [_as_tool_call(row) if place in called else row for place, row in enumerate(rows)]


def _as_tool_call(row: Row) -> Row:
    if row.thinking_tokens is None:
        return row._replace(outcome=Ending.TOOL_CALL, answered=True)
    return row._replace(outcome=Ending.TOOL_CALL, answered=True, ended_while_thinking=False)


INTERVAL_SECONDS = 60


class CutAlarm:
    """Words the log's warning of a cut, at most once a minute for each limit."""

    def __init__(self) -> None:
        self._last_warned: dict[str, float] = {}
        self._passed_over: Counter[str] = Counter()

    def warning_for(self, row: Row) -> str | None:
        if row.outcome not in (Ending.CONTEXT_LIMIT, Ending.MAX_TOKENS):
            return None
        last = self._last_warned.get(row.outcome)
        if last is not None and 0 <= row.time - last < INTERVAL_SECONDS:
            self._passed_over[row.outcome] += 1
            return None
        self._last_warned[row.outcome] = row.time
        others = self._passed_over.pop(row.outcome, 0)
        return _describe(row) + (f" It cut {others} more since the last warning." if others else "")


def _describe(row: Row) -> str:
    prompt, output = row.prompt_tokens, row.output_tokens
    if row.outcome == Ending.CONTEXT_LIMIT:
        return (
            f"A response was cut by the context limit: {prompt} prompt + {output} output tokens "
            f"reached --max-model-len {prompt + output}. `modelctl lengths` recommends a size."
        )
    return f"A response was cut by max_tokens, after {output} output tokens."


FOLDER_VARIABLE = "MODELCTL_RECORD_DIR"
SETTINGS_VARIABLE = "MODELCTL_SETTINGS_ID"
PROBE_HEADER = b"x-modelctl-probe"
MAX_WAITING_WRITES = 10_000
MOST_STRANGERS_AN_HOUR = 100
"""Or anyone who can reach the port could push every response out of the record."""

# Under vLLM's logger, so that its format and level apply.
logger = logging.getLogger("vllm.modelctl")


@cache
def recorder() -> "Recorder":
    return Recorder(Path(os.environ[FOLDER_VARIABLE]), os.environ[SETTINGS_VARIABLE])


class Recorder:
    """Collects the requests of one API process as they end."""

    def __init__(self, folder: Path, settings_id: str) -> None:
        self.folder, self.settings_id = folder, settings_id
        self.server = EngineSettings()
        self.thinking: ThinkingReader | None = None
        """None where the model's markers are unknown."""
        self.decode: Callable[..., str] | None = None
        """The tokenizer's. None if the server has none."""
        self.reads_outputs = False
        # Oldest first, which is the order they tend to end in.
        self._calls: dict[TrackedRequest, None] = {}
        self._alarm = CutAlarm()
        self._strangers: deque[float] = deque(maxlen=MOST_STRANGERS_AN_HOUR)
        self._disk = BackgroundWriter()

    def describe(self, server: EngineSettings) -> None:
        self.server = server
        self._disk.submit(partial(server.save, self.folder / engine_settings.FILE_NAME))

    def open(self, call: TrackedRequest) -> None:
        self._calls[call] = None

    def close(self, call: TrackedRequest) -> None:
        del self._calls[call]
        rows = call.rows(self.server)
        self._write(rows)
        if call.run_log and (rows or call.is_probe):  # With none, the run must find it missing.
            self._disk.submit(partial(run_log.end, call.run_log, rows, call.refusal))

    def kept_out(self, row: Row) -> None:
        """Record a request that was refused for its key or its origin."""
        times = self._strangers
        if len(times) < MOST_STRANGERS_AN_HOUR or abs(row.time - times[0]) > 3600:
            times.append(row.time)
            self._write([row])

    def finished(
        self, request_id: str, reason: str, prompt_tokens: int, output_tokens: int
    ) -> None:
        if not request_id and output_tokens and self.reads_outputs:
            return  # Early releases do not say whose it is, and its call has read it already.
        row = engine_row(reason, prompt_tokens, output_tokens, self.server.context)
        if call := next((call for call in self._calls if call.owns(request_id)), None):
            call.finished.append(row)
        else:
            self._write([row])

    def _write(self, rows: list[Row]) -> None:
        for row in rows:
            if warning := self._alarm.warning_for(row):
                logger.warning("modelctl: %s", warning)
        if rows:
            path = self.folder / record.FILE_NAME
            self._disk.submit(partial(record.append, path, self.settings_id, rows))


class BackgroundWriter:
    """Writes from a thread, so that a full or stalled disk costs rows and never a request."""

    def __init__(self) -> None:
        self.waiting: queue.Queue[Callable[[], None]] = queue.Queue(MAX_WAITING_WRITES)
        self._failing = False
        threading.Thread(target=self._work, name="modelctl-recorder", daemon=True).start()

    def submit(self, write: Callable[[], None]) -> None:
        try:
            self.waiting.put_nowait(write)
        except queue.Full:
            self._complain("the disk is too slow")

    def _work(self) -> None:
        while True:
            write = self.waiting.get()
            try:
                write()
                self._failing = False
            except OSError as error:
                self._complain(str(error))
            self.waiting.task_done()

    def _complain(self, reason: str) -> None:
        if not self._failing:
            logger.warning("modelctl: Endings are not being recorded: %s", reason)
        self._failing = True
