"""From every sample's scores to a point for each budget, and the budget to recommend."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil
from statistics import fmean
from typing import NamedTuple

from modelctl.tuning.intervals import Interval, Paired, wilson

RESERVE_MARGIN = 1.25
_QUANTILES = (0.25, 0.5, 0.75, 0.9, 1.0)


class Scored(NamedTuple):
    """All that stays in memory of one answer."""

    score: float
    cut: bool
    truncated: bool
    tokens: int
    answer_tokens: int
    blank: bool


Sample = dict[int | None, Scored]
"""By budget. None is unlimited."""


@dataclass(frozen=True)
class Point:
    budget: int | None
    accuracy: float
    interval: Interval
    paired: Paired
    difference_interval: Interval
    cut: float
    truncated: float
    mean_tokens: float
    longest_answer: int

    @property
    def reserve(self) -> int:
        return round_up(ceil(RESERVE_MARGIN * self.longest_answer))


def curve(prompts: Sequence[Sequence[Sample]], budgets: Sequence[int]) -> list[Point]:
    """A prompt's samples are averaged first: they are not independent evidence."""
    return [_point(prompts, budget) for budget in (*budgets, None)]


def smallest_within(points: Sequence[Point], tolerance: float) -> Point | None:
    return next((p for p in points[:-1] if p.difference_interval[0] >= -tolerance), None)


def all_lose(points: Sequence[Point], tolerance: float) -> bool:
    return all(point.difference_interval[1] < -tolerance for point in points[:-1])


def prompts_needed(points: Sequence[Point], tolerance: float) -> int | None:
    """To settle the most promising budget or, if each looks too small, one that loses nothing."""
    counts = [point.paired.prompts_to_show(tolerance) for point in points[:-1]]
    needed = min(filter(None, counts), default=Paired(0, 0).prompts_to_show(tolerance))
    return needed and round_up(needed)


def spread_over(thoughts: Sequence[int]) -> list[int]:
    """Budgets from 0 to one that cuts none of these thoughts."""
    ordered = sorted(thoughts)
    lengths = (ordered[ceil(share * len(ordered)) - 1] for share in _QUANTILES)
    # Where the thoughts are alike, the quantiles alone would leave the curve empty below them.
    below = (ordered[len(ordered) // 2] // part for part in (4, 2))
    return sorted({0, *map(round_up, below), *(round_up(length + 1) for length in lengths)})


def round_up(count: int) -> int:
    """To two significant digits."""
    step: int = 10 ** max(0, len(str(count)) - 2)
    return -(-count // step) * step


def _point(prompts: Sequence[Sequence[Sample]], budget: int | None) -> Point:
    def each(value: Callable[[Scored], float], at: int | None = budget) -> list[float]:
        return [fmean(value(sample[at]) for sample in samples) for samples in prompts]

    scores = each(lambda scored: scored.score)
    paired = Paired.of(scores, each(lambda scored: scored.score, None))
    answers = [sample[budget] for samples in prompts for sample in samples]
    return Point(
        budget=budget,
        accuracy=fmean(scores),
        interval=wilson(fmean(scores), len(prompts)),
        paired=paired,
        difference_interval=(0, 0) if budget is None else paired.interval(len(prompts)),
        cut=fmean(each(lambda scored: scored.cut)),
        truncated=fmean(each(lambda scored: scored.truncated)),
        mean_tokens=fmean(each(lambda scored: scored.tokens)),
        longest_answer=max((a.answer_tokens for a in answers if not a.truncated), default=0),
    )
