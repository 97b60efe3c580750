"""From what a request asks for to the number of tokens it may think."""

from collections.abc import Mapping
from dataclasses import dataclass, field

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
UNLIMITED = -1


@dataclass(frozen=True)
class Profile:
    name: str
    description: str = ""
    default: int | None = None
    """The budget when nothing is asked."""
    ceiling: int | None = None
    answer_reserve: int | None = None
    """Without one, a budget is never shrunk to fit `max_tokens`."""
    efforts: Mapping[str, int] = field(default_factory=dict)

    @property
    def caps_unasked(self) -> bool:
        """Whether a request that names no token budget can have its thinking cut."""
        return self.default is not None or self.ceiling is not None or bool(self.efforts)


@dataclass(frozen=True)
class BudgetStep:
    """The budget after one rule has acted. None is no cap."""

    budget: int | None
    reason: str


@dataclass(frozen=True)
class Ask:
    budget: int | None = None
    effort: str | None = None
    max_tokens: int | None = None


def resolve(profile: Profile, ask: Ask, *, forced_tokens: int) -> int | None:
    return steps(profile, ask, forced_tokens=forced_tokens)[-1].budget


def steps(profile: Profile, ask: Ask, *, forced_tokens: int) -> list[BudgetStep]:
    """What was asked for, then each limit that lowered it."""
    taken = [_asked(profile, ask)]
    if _exceeds(taken[-1].budget, profile.ceiling):
        taken.append(BudgetStep(profile.ceiling, "clamped to the ceiling"))
    if taken[-1].budget is not None and profile.answer_reserve is not None and ask.max_tokens:
        reserve = min(profile.answer_reserve, ask.max_tokens // 2)
        room = max(ask.max_tokens - reserve - forced_tokens, 0)
        if _exceeds(taken[-1].budget, room):
            kept = f"{forced_tokens:,} for the forced text and {reserve:,} for the answer"
            taken.append(BudgetStep(room, f"shrunk to keep {kept}"))
    return taken


def is_budget(value: object) -> bool:
    return type(value) is int and value >= UNLIMITED


def _asked(profile: Profile, ask: Ask) -> BudgetStep:
    if ask.budget is not None:
        return BudgetStep(
            None if ask.budget == UNLIMITED else ask.budget, "the request's own budget"
        )
    if ask.effort is None:
        return BudgetStep(profile.default, "the default, as nothing was asked")
    if ask.effort == "none":
        return BudgetStep(0, "effort none")
    if ask.effort in profile.efforts:
        return BudgetStep(profile.efforts[ask.effort], f"effort {ask.effort}")
    return BudgetStep(profile.default, f"the default, as the profile has no effort {ask.effort}")


def _exceeds(budget: int | None, limit: int | None) -> bool:
    return limit is not None and (budget is None or budget > limit)
