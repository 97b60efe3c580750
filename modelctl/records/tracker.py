"""Join the two views that a server has of a request into rows for its record.

The engine knows the token counts, but says `stop` for four different endings and nothing at all of
a request that was abandoned or rejected. The HTTP layer knows those, and nothing of the counts.
The engine's view comes from its outputs, or from its statistics when those could not be read.
"""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from modelctl.records.in_effect import InEffect
from modelctl.records.names import COMPLETE, Ending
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
_OVER_THE_CONTEXT = re.compile(rb"context length|max_model_len|maximum model length")


def engine_row(reason: str, prompt_tokens: int, output_tokens: int, context: int | None) -> Row:
    fills_context = context is not None and prompt_tokens + output_tokens >= context
    limit = Ending.CONTEXT_LIMIT if fills_context else Ending.MAX_TOKENS
    ending = limit if reason == "length" else ENGINE_ENDINGS.get(reason, Ending.ERROR)
    return Row(time.time(), ending, prompt_tokens, output_tokens)


@dataclass(eq=False)
class Call:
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
    over_the_context: bool = False
    run_log: Path | None = None
    ended_at: float | None = None
    """When its reply was over. Its rows are made a little later."""

    @property
    def goes_on(self) -> bool:
        """Whether it still generates after a good reply, as a background response does."""
        return self.generating > 0 and not self._unseen_by_engine([])

    @property
    def refusal(self) -> str:
        """Why it was rejected, in a word: `context`, or else the HTTP status."""
        return "context" if self.over_the_context else str(self.status)

    def owns(self, engine_id: str) -> bool:
        """The engine adds a suffix for each prompt of a request."""
        mine = self.request_id()
        return engine_id in self.engine_ids or (
            mine is not None and engine_id.startswith(mine) and engine_id[len(mine) :][:1] in "-_"
        )

    def read(self, body: bytes) -> None:
        if self.status >= 400 or body.startswith(_STREAMED_ERRORS):
            self.failed = self.failed or self.status < 400
            self.over_the_context = _OVER_THE_CONTEXT.search(body) is not None
        # This runs for each streamed token, and `find` costs far less than `finditer` or `in`.
        if body.find(b'_reason":"') >= 0:
            for match in _STOP.finditer(body):
                ending = Ending.TOOL_CALL if match["tool"] else Ending.STOP_STRING
                self.stops.append(int(match["id"]) if match["id"] else ending)
        if not self.stops and body.find(_RESPONSES_TOOL_CALL) >= 0:
            self.stops.append(Ending.TOOL_CALL)

    def rows(self, server: InEffect) -> list[Row]:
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
        return rows + [Row(when, outcome) for outcome in self._unseen_by_engine(rows)]

    def _unseen_by_engine(self, rows: list[Row]) -> list[str]:
        if self.abandoned:
            return [ABANDONED]
        if 400 <= self.status < 500 or self.status == 503:
            return [REJECTED]
        counted = any(row.outcome == Ending.ERROR for row in rows)
        return [Ending.ERROR] if (self.failed or self.status >= 500) and not counted else []


def named_stop(stop: Ending | int, server: InEffect) -> Ending:
    if isinstance(stop, Ending):
        return stop
    return Ending.EOS if stop in server.eos_ids else Ending.STOP_TOKEN


def _with_tool_calls(rows: list[Row], calls: int) -> list[Row]:
    """Only the reply says how many choices were parsed as calls, so the likeliest are taken."""
    whole = [place for place, row in enumerate(rows) if row.outcome in COMPLETE]
    called = sorted(whole, key=lambda place: not rows[place].answered)[:calls]
    return [_as_tool_call(row) if place in called else row for place, row in enumerate(rows)]


def _as_tool_call(row: Row) -> Row:
    if row.thinking_tokens is None:
        return row._replace(outcome=Ending.TOOL_CALL, answered=True)
    return row._replace(outcome=Ending.TOOL_CALL, answered=True, ended_while_thinking=False)
