"""The ways a response can end. `status` imports this, so it imports next to nothing."""

from enum import Enum


class _StrEnum(str, Enum):  # noqa: UP042
    """`StrEnum`, for a vLLM that runs on Python 3.10."""

    def __str__(self) -> str:
        return str(self.value)


class Ending(_StrEnum):
    """Why a response stopped."""

    EOS = "eos"
    STOP_STRING = "stop-string"
    STOP_TOKEN = "stop-token"
    TOOL_CALL = "tool-call"
    MAX_TOKENS = "max-tokens"
    CONTEXT_LIMIT = "context-limit"
    LENGTH = "length"
    REPETITION = "repetition"
    ABORTED = "aborted"
    ERROR = "error"
    CONNECTION_LOST = "connection-lost"
    NO_FINISH_REASON = "no-finish-reason"
    SCORED = "scored"
    UNKNOWN = "unknown"


class ChoiceFlag(_StrEnum):
    NO_ANSWER = "no-answer"
    STOP_IN_REASONING = "stop-in-reasoning"
    STOP_IN_WORD = "stop-in-word"
    CUT_TOOL_CALL = "cut-tool-call"
    MALFORMED_TOOL_CALL = "malformed-tool-call"
    MISSING_TOOL_CALL = "missing-tool-call"
    OUTPUT_LOST = "output-lost"
    REASONING_LEAKED = "reasoning-leaked"
    EMPTY_REASONING = "empty-reasoning"
    BUDGET_REACHED = "budget-reached"
    BUDGET_IGNORED = "budget-ignored"
    REASONING_LOOP = "reasoning-loop"
    STOP_ID_OUT_OF_RANGE = "stop-id-out-of-range"
    FOREIGN_STOP_ID = "foreign-stop-id"
    DEFAULT_16_TOKENS = "default-16-tokens"
    GREEDY = "greedy-decoding"


COMPLETE = frozenset({Ending.EOS, Ending.STOP_STRING, Ending.STOP_TOKEN, Ending.TOOL_CALL})
PASSING = COMPLETE | {Ending.SCORED, Ending.UNKNOWN}
"""The endings that are no fault in themselves."""
CUT_BY_A_LIMIT = frozenset({Ending.MAX_TOKENS, Ending.CONTEXT_LIMIT, Ending.LENGTH})

TOLERATED_SHARE = 0.01
"""Above this share of incomplete responses, a score computed from them is in doubt."""


def share(count: int, total: int) -> str:
    """Format a percentage, never rounding a few down to none."""
    fraction = count / total if total else 0.0
    return "<0.1%" if 0 < fraction < 0.001 else f"{fraction:.1%}"
