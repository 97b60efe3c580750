"""95% intervals for a mean score and for a paired difference, with the prompt as the unit.

Both are score intervals, which keep their width when every prompt gives the same result. A score
between 0 and 1 counts as that share of a success, which can only overstate the variance.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt
from statistics import NormalDist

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
class Paired:
    """The shares of prompts on which a budget did better, and worse, than no limit."""

    gained: float
    lost: float

    @classmethod
    def of(cls, scores: Sequence[float], baseline: Sequence[float]) -> "Paired":
        changes = [score - base for score, base in zip(scores, baseline, strict=True)]
        gained = sum(change for change in changes if change > 0)
        lost = sum(-change for change in changes if change < 0)
        return cls(gained / len(changes), lost / len(changes))

    @property
    def difference(self) -> float:
        return self.gained - self.lost

    def interval(self, count: int) -> Interval:
        """Tango's: every difference that his score test does not reject."""
        return self._edge(-1.0, count), self._edge(1.0, count)

    def prompts_to_show(self, tolerance: float) -> int | None:
        """How many prompts like these would put the loss within the tolerance, if any would."""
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
        """Of one prompt's change, at the likeliest share of losses for a supposed difference."""
        linear = supposed * (2 - self.difference) - self.gained - self.lost
        constant = -self.lost * supposed * (1 - supposed)
        lost = (sqrt(max(0.0, linear**2 - 8 * constant)) - linear) / 4
        return 2 * lost + supposed * (1 - supposed)
