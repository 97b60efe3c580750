"""What one layer of `check` concludes."""

from dataclasses import dataclass, field
from enum import StrEnum


class Result(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    INCONCLUSIVE = "inconclusive"
    """The model did not do what the probe needed, so nothing was proved."""
    SKIPPED = "skipped"
    """The server does not have the feature."""


@dataclass(frozen=True)
class Outcome:
    result: Result
    detail: str
    fix: str | None = None
    facts: dict[str, str] = field(default_factory=dict)


class Failure(Exception):
    """Ends a layer, from however deep in a probe."""

    def __init__(self, detail: str, fix: str) -> None:
        super().__init__(detail)
        self.outcome = Outcome(Result.FAILED, detail, fix)


def passed(detail: str) -> Outcome:
    return Outcome(Result.PASSED, detail)


def inconclusive(detail: str) -> Outcome:
    return Outcome(Result.INCONCLUSIVE, detail)


def skipped(detail: str) -> Outcome:
    return Outcome(Result.SKIPPED, detail)
