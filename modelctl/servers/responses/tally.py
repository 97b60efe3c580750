"""Add up a record's rows, and say which of them are unfit to score."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from modelctl.records.endings import COMPLETE, CUT_BY_A_LIMIT, ChoiceFlag, Ending
from modelctl.records.record import REJECTED, SCORED, Row

EMPTY_AFTER_BUDGET = "empty-after-budget"


@dataclass
class RowTally:
    outcomes: Counter[str] = field(default_factory=Counter)
    faults: Counter[str] = field(default_factory=Counter)
    """Each unfit row once: by its outcome or, if that looks complete, by the flag it earns."""
    cut_after: Counter[int] = field(default_factory=Counter)
    """The output tokens of those that max_tokens cut."""
    rejections: Counter[str | None] = field(default_factory=Counter)
    """By reason. None is a reason that was not kept."""
    cut_while_thinking: int = 0
    with_thinking: int = 0
    """The rows that know how thinking ended, which the counts below are taken from."""
    ended_while_thinking: int = 0
    ended_by_budget: int = 0
    answered: int = 0
    unread: int = 0
    """Complete, but the recorder could not see whether there was an answer."""
    empty: int = 0
    """Complete, with an empty answer that no budget caused."""

    def add(self, rows: Iterable[Row]) -> None:
        for row in rows:
            self.outcomes[row.outcome] += 1
            if fault := _fault(row):
                self.faults[fault] += 1
            if row.outcome == Ending.MAX_TOKENS:
                self.cut_after[row.output_tokens] += 1
            if row.outcome == REJECTED:
                self.rejections[row.reason] += 1
            if row.thinking_tokens is not None:
                self.with_thinking += 1
                self.ended_while_thinking += bool(row.ended_while_thinking)
                self.cut_while_thinking += fault in CUT_BY_A_LIMIT and not row.answered
                self.ended_by_budget += bool(row.ended_by_budget)
            if row.answered or row.outcome == Ending.TOOL_CALL:
                self.answered += 1
            elif not fault and row.outcome != SCORED:
                self.empty += row.answered is False
                self.unread += row.answered is None

    @property
    def total(self) -> int:
        return self.outcomes.total()

    @property
    def all_empty(self) -> bool:
        """Whether no response has an answer. One empty answer may be the model's own choice."""
        return bool(self.empty) and not (self.answered or self.unread)

    @property
    def problems(self) -> int:
        return self.faults.total() + self.empty * self.all_empty

    @property
    def unfit_for_being_empty(self) -> int:
        return self.faults[EMPTY_AFTER_BUDGET] + self.empty * self.all_empty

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
        """Give the counts about thinking for JSON, in which null is unknown."""
        return {
            "ended_while_thinking": self.ended_while_thinking if self.with_thinking else None,
            "ended_by_budget": self.ended_by_budget if self.with_thinking else None,
        }


def _fault(row: Row) -> str | None:
    if row.outcome not in COMPLETE and row.outcome != SCORED:
        return row.outcome
    if not row.ended_while_thinking:
        return EMPTY_AFTER_BUDGET if row.ended_by_budget and row.answered is False else None
    return ChoiceFlag.NO_ANSWER if row.outcome == Ending.EOS else ChoiceFlag.STOP_IN_REASONING
