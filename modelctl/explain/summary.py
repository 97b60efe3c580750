"""Add up a batch in bounded memory, keeping only its first few choices in full."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from modelctl.explain.values import quoted
from modelctl.explain.verdict import Verdict
from modelctl.records.names import PASSING, TOLERATED_SHARE, Ending, Flag, share
from modelctl.wording import counted


@dataclass(slots=True)
class Explained:
    file: str
    line: int
    custom_id: str | None
    index: int | None
    """None for the only choice of its response."""
    verdict: Verdict

    def as_json(self) -> dict[str, Any]:
        verdict = self.verdict
        return {
            "file": self.file,
            "line": self.line,
            "custom_id": self.custom_id,
            "index": self.index or 0,
            "ending": verdict.ending,
            "evidence": verdict.evidence,
            "fix": verdict.fix,
            "problem": verdict.is_problem,
            "flags": [
                {"flag": each.flag, "evidence": each.evidence, "fix": each.fix}
                for each in verdict.findings
            ],
        }


@dataclass
class Summary:
    keep: int
    endings: Counter[Ending] = field(default_factory=Counter)
    flags: Counter[Flag] = field(default_factory=Counter)
    unfit: int = 0
    empty: int = 0
    """Complete and with no other fault, but with no answer."""
    answered: int = 0
    unreadable: int = 0
    unreadable_lines: list[dict[str, Any]] = field(default_factory=list)
    unanswered: set[str | None] = field(default_factory=set)
    """The `custom_id` of each request that no response has matched yet."""
    _first: list[Explained] = field(default_factory=list)
    _spoiled: list[Explained] = field(default_factory=list)
    _advised: list[Explained] = field(default_factory=list)
    unfinished: list[str] = field(default_factory=list)
    """A sentence for each log of a run that did not get to its end."""
    notes: dict[str, None] = field(default_factory=dict)
    """What the files cannot show, each said once."""

    @property
    def all_empty(self) -> bool:
        return bool(self.empty) and not self.answered

    @property
    def problems(self) -> int:
        return self.unfit + self.empty * self.all_empty

    @property
    def passed(self) -> bool:
        return not (self.problems or self.unreadable or self.unanswered or self.unfinished)

    @property
    def total(self) -> int:
        return self.endings.total()

    @property
    def shown(self) -> list[Explained]:
        """Every choice of a small batch; of a large one, those that most need attention."""
        if self.total <= self.keep:
            return self._first
        return (self._spoiled + self._advised)[: self.keep]

    @property
    def warnings(self) -> list[str]:
        empty = ["No response has an answer. Check the stop strings and the chat template."]
        return empty * self.all_empty + self._distortion() + self._missing() + self.unfinished

    def _missing(self) -> list[str]:
        if not self.unanswered:
            return []
        count, example = counted(len(self.unanswered), "request"), min(self.unanswered, key=str)
        return [f"No response matches {count} of --request, such as {quoted(example)}."]

    def _distortion(self) -> list[str]:
        incomplete = sum(count for ending, count in self.endings.items() if ending not in PASSING)
        if self.total < 2 or self.problems <= TOLERATED_SHARE * self.total:
            return []
        what = "were cut short or lost" if incomplete == self.problems else "are unfit to score"
        count = f"{self.problems:,} of {counted(self.total, 'response')}"
        warning = f"{count} ({share(self.problems, self.total)}) {what}"
        bias = " The longest traces are the likeliest to be cut." if incomplete else ""
        return [f"{warning}, which is enough to distort an evaluation.{bias}"]

    def add(self, explained: Explained) -> None:
        verdict = explained.verdict
        self.endings[verdict.ending] += 1
        for finding in verdict.findings:
            self.flags[finding.flag] += 1
        self._remember(self._first, explained)
        if verdict.ending is not Ending.SCORED:
            self.answered += verdict.answered
            self.empty += not (verdict.answered or verdict.is_problem)
        if verdict.is_problem:
            self.unfit += 1
            self._remember(self._spoiled, explained)
        elif verdict.findings:
            self._remember(self._advised, explained)

    def add_unreadable(self, file: str, line: int, reason: str) -> None:
        self.unreadable += 1
        self._remember(self.unreadable_lines, {"file": file, "line": line, "reason": reason})

    def as_json(self) -> dict[str, Any]:
        return {
            "total": self.total,
            "endings": dict(self.endings.most_common()),
            "flags": dict(self.flags.most_common()),
            "problems": self.problems,
            "unreadable": self.unreadable,
            "unreadable_lines": self.unreadable_lines,
            "unanswered": len(self.unanswered),
            "warnings": self.warnings,
            "notes": list(self.notes),
            "choices": [each.as_json() for each in self.shown],
        }

    def _remember(self, kept: list[Any], item: Any) -> None:
        if len(kept) < self.keep:
            kept.append(item)
