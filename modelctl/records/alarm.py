"""The warning that a cut response leaves in the server's log."""

from collections import Counter

from modelctl.records.names import Ending
from modelctl.records.record import Row

INTERVAL_SECONDS = 60


class CutAlarm:
    """At most one warning a minute for each limit, so that a common one cannot hide a rare one."""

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
