"""What `explain` concludes about one choice."""

from dataclasses import dataclass, field

from modelctl.records.names import PASSING, Ending, Flag

FIXES = {
    Ending.MAX_TOKENS: "Raise max_tokens in the request.",
    Ending.CONTEXT_LIMIT: "Raise the server's --max-model-len.",
    Ending.LENGTH: "Pass --server NAME, --max-model-len N or --request FILE to find the limit.",
    Ending.REPETITION: "Raise presence_penalty, or min_count in repetition_detection.",
    Ending.ABORTED: "Send it again: the server was stopped or paused while it ran.",
    Ending.ERROR: "Read the server's log with `modelctl logs`.",
    Ending.CONNECTION_LOST: "Raise the timeout of the client, or of a proxy in between.",
}


SPOILING = frozenset(
    {
        Flag.NO_ANSWER,
        Flag.STOP_IN_REASONING,
        Flag.STOP_IN_WORD,
        Flag.CUT_TOOL_CALL,
        Flag.MALFORMED_TOOL_CALL,
        Flag.MISSING_TOOL_CALL,
        Flag.OUTPUT_LOST,
        Flag.REASONING_LEAKED,
    }
)
"""These make a response unfit to score. The other flags are advice."""


@dataclass(slots=True)
class Finding:
    flag: Flag
    evidence: str
    fix: str | None = None


@dataclass(slots=True)
class Verdict:
    ending: Ending
    evidence: str
    fix: str | None = None
    findings: list[Finding] = field(default_factory=list)
    answered: bool = True

    @property
    def is_problem(self) -> bool:
        return self.ending not in PASSING or any(each.flag in SPOILING for each in self.findings)
