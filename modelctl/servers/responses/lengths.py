"""Work out the context that a server's own traffic needs, and whether its memory allows it.

A response that was cut gives only a lower bound of its length, and the percentiles say so.
"""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from modelctl.errors import ModelctlError, NotReady
from modelctl.records import record
from modelctl.records.endings import CUT_BY_A_LIMIT, Ending
from modelctl.records.record import Row
from modelctl.servers.launch.planning import plan_server
from modelctl.servers.responses.history import History, settings_in_effect
from modelctl.wording import counted

PERCENTILES = (50, 95, 99)
MARGIN = 1.25
MARGIN_WHEN_UNKNOWN = 2.0
CONTEXT_STEP = 1024
BINS = 8

_INTERRUPTED = CUT_BY_A_LIMIT | {Ending.ABORTED, Ending.ERROR, Ending.REPETITION}


@dataclass(frozen=True)
class Percentile:
    tokens: int
    lower_bound: bool
    """Cut responses reach it, so the true figure is unknown and larger."""


@dataclass(frozen=True)
class Bin:
    low: int
    high: int
    count: int
    cut: int


@dataclass(frozen=True)
class Distribution:
    lengths: list[int]
    whole: list[int]
    """Those of `lengths` that were not cut. Both are sorted."""

    @classmethod
    def of(cls, samples: Iterable[tuple[int, bool]]) -> "Distribution":
        ordered = sorted(samples)
        return cls([length for length, _ in ordered], [n for n, cut in ordered if not cut])

    def percentile(self, percent: int) -> Percentile:
        """Find a percentile by nearest rank.

        It is only a lower bound if a cut response falls on it, or if there are enough of them to
        fill the tail above it.
        """
        rank = math.ceil(percent * len(self.lengths) / 100)
        tokens = self.lengths[rank - 1]
        here = self._bin(tokens, tokens)
        falls_on_it = rank > bisect_right(self.lengths, tokens) - here.cut
        return Percentile(tokens, lower_bound=falls_on_it or len(self.whole) < rank)

    def bins(self) -> list[Bin]:
        """Divide the lengths into bins of equal width, a power of two, from zero to the longest."""
        width = 1 << max(0, math.ceil(math.log2(max(self.lengths[-1], 1) / BINS)))
        tops = range(width, max(self.lengths[-1], 1) + width, width)
        return [self._bin(0 if top == width else top - width + 1, top) for top in tops]

    def _bin(self, low: int, high: int) -> Bin:
        count, whole = (
            bisect_right(each, high) - bisect_right(each, low - 1)
            for each in (self.lengths, self.whole)
        )
        return Bin(low, high, count, count - whole)


def _distributions(rows: list[Row]) -> dict[str, Distribution]:
    """Sort the lengths of each part. A thought that a budget ended counts as cut."""
    samples = [(row.prompt_tokens, row.output_tokens, row.outcome in _INTERRUPTED) for row in rows]
    thinking = Distribution.of(
        (row.thinking_tokens, _thought_was_cut(row))
        for row in rows
        if row.thinking_tokens is not None
    )
    return {
        "prompt": Distribution.of((prompt, False) for prompt, _, _ in samples),
        **({"thinking": thinking} if thinking.lengths else {}),
        "output": Distribution.of((output, cut) for _, output, cut in samples),
        "total": Distribution.of((prompt + output, cut) for prompt, output, cut in samples),
    }


def _thought_was_cut(row: Row) -> bool:
    return bool(row.ended_by_budget or (row.ended_while_thinking and row.outcome != Ending.EOS))


def recommend_context(total: Distribution, current: int | None) -> int:
    p99 = total.percentile(99)
    wanted = p99.tokens * (MARGIN_WHEN_UNKNOWN if p99.lower_bound else MARGIN)
    rounded = math.ceil(wanted / CONTEXT_STEP) * CONTEXT_STEP
    # A lower bound is no ground for making the context smaller.
    return max(rounded, current or 0) if p99.lower_bound else rounded


ENOUGH_FOR_P99 = 100


@dataclass(frozen=True)
class Fit:
    verdict: str
    reason: str
    longest_context: int | None = None


@dataclass(frozen=True)
class ContextAdvice:
    """The context that is recommended for a server, and the lengths that it rests on."""

    history: History
    distributions: dict[str, Distribution]
    outcomes: Counter[str]
    context: int | None
    recommended: int
    fit: Fit

    @property
    def total(self) -> Distribution:
        return self.distributions["total"]

    @property
    def ended_by_budget(self) -> int | None:
        known = "thinking" in self.distributions
        return sum(bool(row.ended_by_budget) for row in self.history.rows) if known else None

    @property
    def warnings(self) -> list[str]:
        warnings = []
        if (measured := len(self.total.lengths)) < ENOUGH_FOR_P99:
            warnings.append(f"With only {counted(measured, 'response')}, p99 is just the longest.")
        for outcome, fate in ((record.ABANDONED, "abandoned"), (record.REJECTED, "rejected")):
            if count := self.outcomes[outcome]:
                left_out = counted(count, f"{fate} request")
                warnings.append(f"Left out, with no known length: {left_out}, perhaps the longest.")
        return warnings

    def as_json(self) -> dict[str, Any]:
        return {
            "name": self.history.name,
            "responses": len(self.total.lengths),
            "cut_by_context": self.outcomes[Ending.CONTEXT_LIMIT],
            "cut_by_max_tokens": self.outcomes[Ending.MAX_TOKENS],
            "abandoned": self.outcomes[record.ABANDONED],
            "rejected": self.outcomes[record.REJECTED],
            "ended_by_budget": self.ended_by_budget,
            "thinking": None,
            **{name: _described(each) for name, each in self.distributions.items()},
            "max_model_len": self.context,
            "recommended_max_model_len": self.recommended,
            "fit": asdict(self.fit),
            "warnings": self.warnings,
            "notes": self.history.notes,
        }


def size_context(history: History) -> ContextAdvice:
    measured = [row for row in history.rows if row.prompt_tokens]  # The rest never finished.
    if not measured:
        message = f"No request to {history.name} has finished, so no length is known."
        hint = f"modelctl explain --server {history.name} --since 1d"
        raise NotReady(message, hint, code="no-record")
    distributions = _distributions(measured)
    context = settings_in_effect(history.launch).context
    recommended = recommend_context(distributions["total"], context)
    outcomes = Counter(row.outcome for row in history.rows)
    fit = _fit(history.name, recommended)
    return ContextAdvice(history, distributions, outcomes, context, recommended, fit)


def _fit(name: str, context: int) -> Fit:
    try:
        plan = plan_server(name, {"max-model-len": context})
    except ModelctlError as error:  # The lengths are worth having without a plan.
        return Fit("unknown", error.message)
    return Fit(plan.verdict, plan.reason, plan.capacity.longest_context if plan.capacity else None)


def _described(distribution: Distribution) -> dict[str, Any]:
    found = {f"p{percent}": distribution.percentile(percent) for percent in PERCENTILES}
    return {
        **{name: each.tokens for name, each in found.items()},
        "max": distribution.lengths[-1],
        "lower_bounds": [name for name, each in found.items() if each.lower_bound],
        "histogram": [asdict(each) for each in distribution.bins()],
    }
