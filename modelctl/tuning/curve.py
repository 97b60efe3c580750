"""Turn the samples' scores into a point for each budget, with 95% intervals.

The prompt is the unit of evidence. The intervals are Wilson's for a mean and Tango's for a paired
difference, since both keep their width when every prompt gives the same result. A score between 0
and 1 counts as that share of a success, which can only overstate the variance.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil, sqrt
from statistics import NormalDist, fmean
from typing import NamedTuple

CONFIDENCE = 0.95
MOST_PROMPTS = 10**6
_Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)

Interval = tuple[float, float]


def wilson(mean: float, count: int) -> Interval:
    weight = _Z**2 / count
    centre = (mean + weight / 2) / (1 + weight)
    half = _Z * sqrt((mean * (1 - mean) + weight / 4) / count) / (1 + weight)
    return max(0.0, min(mean, centre - half)), min(1.0, max(mean, centre + half))


@dataclass(frozen=True)
class PairedChange:
    """The shares of prompts on which a budget did better, and worse, than no limit."""

    gained: float
    lost: float

    @classmethod
    def of(cls, changes: Sequence[float]) -> "PairedChange":
        gained = sum(change for change in changes if change > 0)
        lost = sum(-change for change in changes if change < 0)
        return cls(gained / len(changes), lost / len(changes))

    @property
    def difference(self) -> float:
        return self.gained - self.lost

    def interval(self, count: int) -> Interval:
        """Return the range of differences that Tango's score test does not reject."""
        return self._edge(-1.0, count), self._edge(1.0, count)

    def prompts_to_show(self, tolerance: float) -> int | None:
        """Count the prompts like these that would put the loss within the tolerance, if any."""
        if self.difference <= -tolerance:
            return None
        needed = _Z**2 * self._variance(-tolerance) / (self.difference + tolerance) ** 2
        return int(needed) + 1 if needed < MOST_PROMPTS else None

    def _edge(self, outside: float, count: int) -> float:
        inside = self.difference
        for _ in range(50):
            middle = (inside + outside) / 2
            rejected = count * (self.difference - middle) ** 2 > _Z**2 * self._variance(middle)
            inside, outside = (inside, middle) if rejected else (middle, outside)
        return inside

    def _variance(self, supposed: float) -> float:
        """Estimate the variance of one prompt's change, if the true difference were `supposed`."""
        linear = supposed * (2 - self.difference) - self.gained - self.lost
        constant = -self.lost * supposed * (1 - supposed)
        lost = (sqrt(max(0.0, linear**2 - 8 * constant)) - linear) / 4
        return 2 * lost + supposed * (1 - supposed)


RESERVE_MARGIN = 1.25
_QUANTILES = (0.25, 0.5, 0.75, 0.9, 1.0)


class ScoredAnswer(NamedTuple):
    """All that stays in memory of one answer."""

    score: float | None
    """None if the answer could not be judged."""
    unchanged: bool
    """It is the unlimited answer over again, so it loses nothing, judged or not."""
    cut: bool
    truncated: bool
    tokens: int
    answer_tokens: int
    blank: bool


Sample = dict[int | None, ScoredAnswer]
"""One sample's answers by budget, where None is unlimited."""


@dataclass(frozen=True)
class BudgetPoint:
    """What a run measured at one budget."""

    budget: int | None
    accuracy: float | None
    """The mean score of the answers that could be judged, if any could."""
    interval: Interval
    paired: PairedChange
    difference_interval: Interval
    """This and `interval` hold whether the unjudged answers are right or wrong."""
    least_favourable: PairedChange
    """The change if every doubt goes against the budget."""
    most_favourable: PairedChange
    unjudged: int
    cut: float
    truncated: float
    mean_tokens: float
    longest_answer: int

    @property
    def reserve(self) -> int:
        return round_up(ceil(RESERVE_MARGIN * self.longest_answer))


def curve(prompts: Sequence[Sequence[Sample]], budgets: Sequence[int]) -> list[BudgetPoint]:
    """Work out a point for each budget, and for unlimited last, from each prompt's samples."""
    return [_point(prompts, budget) for budget in (*budgets, None)]


def smallest_within(points: Sequence[BudgetPoint], tolerance: float) -> BudgetPoint | None:
    return next((p for p in points[:-1] if p.difference_interval[0] >= -tolerance), None)


def prompts_needed(points: Sequence[BudgetPoint], tolerance: float) -> int | None:
    """Estimate the prompts that would settle the best budget, or else one that loses nothing."""
    counts = [point.least_favourable.prompts_to_show(tolerance) for point in points[:-1]]
    needed = min(filter(None, counts), default=PairedChange(0, 0).prompts_to_show(tolerance))
    return needed and round_up(needed)


def spread_over(thoughts: Sequence[int]) -> list[int]:
    """Choose budgets, from 0 up to one that cuts none of these thoughts."""
    ordered = sorted(thoughts)
    lengths = (ordered[ceil(share * len(ordered)) - 1] for share in _QUANTILES)
    # Where the thoughts are alike, the quantiles alone would leave the curve empty below them.
    below = (ordered[len(ordered) // 2] // part for part in (4, 2))
    return sorted({0, *map(round_up, below), *(round_up(length + 1) for length in lengths)})


def round_up(count: int) -> int:
    """Round up to two significant digits."""
    step: int = 10 ** max(0, len(str(count)) - 2)
    return -(-count // step) * step


def _point(prompts: Sequence[Sequence[Sample]], budget: int | None) -> BudgetPoint:
    def each(value: Callable[[Sample], float | None]) -> list[float]:
        """Average each prompt's samples, leaving out those that have no value."""
        known = ([v for v in map(value, samples) if v is not None] for samples in prompts)
        return [fmean(values) for values in known if values]

    def score(sample: Sample, at: int | None, if_unjudged: float) -> float:
        return if_unjudged if (known := sample[at].score) is None else known

    def change(sample: Sample, if_unjudged: float) -> float:
        if sample[budget].unchanged:
            return 0
        return score(sample, budget, if_unjudged) - score(sample, None, 1 - if_unjudged)

    def known_change(sample: Sample) -> float | None:
        return change(sample, 0) if change(sample, 0) == change(sample, 1) else None

    count, judged = len(prompts), each(lambda sample: sample[budget].score)
    worst = PairedChange.of(each(lambda sample: change(sample, 0)))
    best = PairedChange.of(each(lambda sample: change(sample, 1)))
    lowest = wilson(fmean(each(lambda sample: score(sample, budget, 0))), count)[0]
    highest = wilson(fmean(each(lambda sample: score(sample, budget, 1))), count)[1]
    difference = worst.interval(count)[0], best.interval(count)[1]
    answers = [sample[budget] for samples in prompts for sample in samples]
    return BudgetPoint(
        budget=budget,
        accuracy=fmean(judged) if judged else None,
        interval=(lowest, highest),
        paired=PairedChange.of(each(known_change) or [0]),
        difference_interval=(0, 0) if budget is None else difference,
        least_favourable=worst,
        most_favourable=best,
        unjudged=sum(answer.score is None for answer in answers),
        cut=fmean(each(lambda sample: sample[budget].cut)),
        truncated=fmean(each(lambda sample: sample[budget].truncated)),
        mean_tokens=fmean(each(lambda sample: sample[budget].tokens)),
        longest_answer=max((a.answer_tokens for a in answers if not a.truncated), default=0),
    )
