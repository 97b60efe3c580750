"""Add up a record's rows, and say which of them are unfit to score."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from modelctl.records.names import COMPLETE, CUT_BY_A_LIMIT, Ending, Flag
from modelctl.records.record import REJECTED, SCORED, Row


@dataclass
class Tally:
    outcomes: Counter[str] = field(default_factory=Counter)
    faults: Counter[str] = field(default_factory=Counter)
    """Each unfit row once: by its outcome or, if that looks complete, by the flag it earns."""
    cut_after: Counter[int] = field(default_factory=Counter)
    """The output tokens of those that max_tokens cut."""
    cut_while_thinking: int = 0
    with_thinking: int = 0
    """The rows that know how thinking ended, which the counts below are taken from."""
    ended_while_thinking: int = 0
    ended_by_budget: int = 0
    empty: int = 0
    """Complete, with an answer that the model chose to leave empty."""

    def add(self, rows: Iterable[Row]) -> None:
        for row in rows:
            self.outcomes[row.outcome] += 1
            if fault := _fault(row):
                self.faults[fault] += 1
            if row.outcome == Ending.MAX_TOKENS:
                self.cut_after[row.output_tokens] += 1
            if row.thinking_tokens is not None:
                self.with_thinking += 1
                self.ended_while_thinking += bool(row.ended_while_thinking)
                self.cut_while_thinking += fault in CUT_BY_A_LIMIT and not row.answered
                self.ended_by_budget += bool(row.ended_by_budget)
                self.empty += not fault and not row.answered

    @property
    def total(self) -> int:
        return self.outcomes.total()

    @property
    def problems(self) -> int:
        return self.faults.total()

    @property
    def cut(self) -> int:
        return sum(self.outcomes[ending] for ending in (*CUT_BY_A_LIMIT, Ending.REPETITION))

    @property
    def lost(self) -> int:
        endings = (Ending.CONNECTION_LOST, Ending.ABORTED, Ending.ERROR)
        return sum(self.outcomes[ending] for ending in endings)

    @property
    def rejected(self) -> int:
        return self.outcomes[REJECTED]

    @property
    def scored(self) -> int:
        return self.outcomes[SCORED]

    @property
    def thinking_counts(self) -> dict[str, int | None]:
        """For JSON, in which null is unknown."""
        return {
            "ended_while_thinking": self.ended_while_thinking if self.with_thinking else None,
            "ended_by_budget": self.ended_by_budget if self.with_thinking else None,
        }


def _fault(row: Row) -> str | None:
    if row.outcome not in COMPLETE and row.outcome != SCORED:
        return row.outcome
    if not row.ended_while_thinking:
        return None
    return Flag.NO_ANSWER if row.outcome == Ending.EOS else Flag.STOP_IN_REASONING
