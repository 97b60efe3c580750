"""Percentiles of lengths, where a response that was cut is only a lower bound."""

import math
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass

from modelctl.records.names import CUT_BY_A_LIMIT, Ending
from modelctl.records.record import Row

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
        """By nearest rank. Cut responses reach it by falling on it or outnumbering its tail."""
        rank = math.ceil(percent * len(self.lengths) / 100)
        tokens = self.lengths[rank - 1]
        here = self._bin(tokens, tokens)
        falls_on_it = rank > bisect_right(self.lengths, tokens) - here.cut
        return Percentile(tokens, lower_bound=falls_on_it or len(self.whole) < rank)

    def bins(self) -> list[Bin]:
        """Of equal width, a power of two, from zero to the longest."""
        width = 1 << max(0, math.ceil(math.log2(max(self.lengths[-1], 1) / BINS)))
        tops = range(width, max(self.lengths[-1], 1) + width, width)
        return [self._bin(0 if top == width else top - width + 1, top) for top in tops]

    def _bin(self, low: int, high: int) -> Bin:
        count, whole = (
            bisect_right(each, high) - bisect_right(each, low - 1)
            for each in (self.lengths, self.whole)
        )
        return Bin(low, high, count, count - whole)


def measured(rows: Iterable[Row]) -> list[Row]:
    """A request that was abandoned or rejected has no token counts."""
    return [row for row in rows if row.prompt_tokens]


def distributions(rows: list[Row]) -> dict[str, Distribution]:
    """`thinking` is there if any row knows it. A thought that a budget ended counts as cut."""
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
