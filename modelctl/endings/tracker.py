"""Join the two views that a server has of a request into rows for its record.

The engine knows the token counts, but says `stop` for four different endings and nothing at all of
a request that was abandoned or rejected. The HTTP layer knows those, and nothing of the counts.
"""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from modelctl.endings.in_effect import InEffect
from modelctl.endings.names import Ending
from modelctl.endings.record import ABANDONED, REJECTED, Row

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

    def owns(self, engine_id: str) -> bool:
        """The engine adds a suffix for each prompt of a request."""
        mine = self.request_id()
        return (
            mine is not None and engine_id.startswith(mine) and engine_id[len(mine) :][:1] in "-_"
        )

    def read(self, body: bytes) -> None:
        self.failed = self.failed or body.startswith(_STREAMED_ERRORS)
        for match in _STOP.finditer(body):
            ending = Ending.TOOL_CALL if match["tool"] else Ending.STOP_STRING
            self.stops.append(int(match["id"]) if match["id"] else ending)
        if not self.stops and _RESPONSES_TOOL_CALL in body:
            self.stops.append(Ending.TOOL_CALL)

    def rows(self, server: InEffect) -> list[Row]:
        if self.is_probe:
            return []
        stops = (_named(stop, server) for stop in self.stops)
        rows = [
            row._replace(outcome=next(stops, Ending.EOS)) if row.outcome == Ending.EOS else row
            for row in self.finished
        ]
        return rows + [Row(time.time(), outcome) for outcome in self._unseen_by_engine()]

    def _unseen_by_engine(self) -> list[str]:
        if self.abandoned:
            return [ABANDONED]
        if 400 <= self.status < 500 or self.status == 503:
            return [REJECTED]
        counted = any(row.outcome == Ending.ERROR for row in self.finished)
        return [Ending.ERROR] if (self.failed or self.status >= 500) and not counted else []


def _named(stop: Ending | int, server: InEffect) -> Ending:
    if isinstance(stop, Ending):
        return stop
    return Ending.EOS if stop in server.eos_ids else Ending.STOP_TOKEN
