"""The judgement of a finished run."""

from dataclasses import dataclass
from typing import Any

from modelctl.errors import Exit
from modelctl.explain.run_causes import Cause
from modelctl.records.tally import EMPTY_AFTER_BUDGET, Tally
from modelctl.servers.responses.runs import Run
from modelctl.wording import counted


@dataclass(frozen=True)
class RunReport:
    name: str
    tally: Tally
    command_exit: int
    tolerate: float
    judged: bool
    """False when the rows may not be the whole run."""
    cause: Cause | None
    sent_elsewhere: dict[tuple[str, str], int]

    @property
    def fit_to_score(self) -> bool:
        return self.judged and self.tally.problems / self.tally.total <= self.tolerate

    @property
    def exit(self) -> int:
        return self.command_exit or (Exit.DONE if self.fit_to_score else Exit.PROBLEM_FOUND)

    @property
    def warnings(self) -> list[str]:
        tally, warnings = self.tally, []
        if tally.empty and not tally.all_empty:
            empty = counted(tally.empty, "complete response")
            warnings.append(f"The answer was empty in {empty}.")
        if tally.unread:
            warnings.append(
                f"{self.name} did not say whether {counted(tally.unread, 'answer')} had any text. "
                f"If an earlier modelctl launched it: modelctl restart {self.name}"
            )
        if not tally.with_thinking and tally.total > tally.scored + tally.rejected + tally.lost:
            warnings.append(
                f"{self.name} knows no reasoning markers, or could not read its outputs, so "
                "whether a response ended while thinking is unknown."
            )
        return warnings

    def as_json(self) -> dict[str, Any]:
        tally = self.tally
        return {
            "name": self.name,
            "passed": not self.exit,
            "exit": self.exit,
            "command_exit": self.command_exit,
            "total": tally.total,
            "problems": tally.problems,
            "tolerate": self.tolerate,
            "endings": dict(tally.outcomes.most_common()),
            "cut": tally.cut,
            "lost": tally.lost,
            "rejected": tally.rejected,
            "scored": tally.scored,
            "empty": tally.empty + tally.faults[EMPTY_AFTER_BUDGET],
            **tally.thinking_counts,
            "sent_elsewhere": [
                {"model": model, "host": host, "requests": count}
                for (model, host), count in self.sent_elsewhere.items()
            ],
            "cause": self.cause and self.cause._asdict(),
            "warnings": self.warnings,
        }


def judge_run(run: Run, command_exit: int, tolerate: float) -> RunReport:
    run.wait_for_last_rows()
    unjudged = run.why_unjudged()
    cause = unjudged or run.cause()
    judged = unjudged is None
    return RunReport(run.name, run.tally, command_exit, tolerate, judged, cause, run.sent_elsewhere)
