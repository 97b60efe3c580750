"""A plan's speed: the load that it is for, and the figures. `serving.SpeedModel` predicts them."""

from collections.abc import Callable
from math import floor, log10
from typing import Any, Literal, NamedTuple

from modelctl.errors import BadInput

USUAL_TOKENS = 1024

Cause = Literal["bandwidth", "arithmetic", "link", "offload", "overhead"]
"""What a step waits for."""
Bound = Cause | Literal["cache", "max-num-seqs"]


class Workload(NamedTuple):
    """Users who each send a request as soon as their last has ended. A length of 0 is not given."""

    users: int = 1
    prompt_tokens: int = 0
    output_tokens: int = 0

    def within(self, context: int) -> "Workload":
        """Choose the lengths that were not given, and refuse those that the context cannot hold."""
        users, prompt, output = self
        if (prompt or 1) + (output or 1) > max(2, context):
            given = {"--prompt-tokens": prompt, "--output-tokens": output}
            words = " and ".join(f"{name} {count}" for name, count in given.items() if count)
            raise BadInput(
                f"A request with {words} does not fit in the context of {context:,} tokens, "
                "which holds the prompt and the output together.",
                "Ask for fewer tokens, or raise --max-model-len.",
            )
        prompt = prompt or max(1, min(USUAL_TOKENS, context - output if output else context // 2))
        return Workload(users, prompt, output or max(1, min(USUAL_TOKENS, context - prompt)))


class Estimate(NamedTuple):
    """A figure, and the range in which the true one is expected."""

    likely: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{rough(self.low)} to {rough(self.high)}"

    def as_time(self) -> str:
        if self.high < 1:
            return f"{Estimate(*(1000 * end for end in self))} ms"
        return f"{self} s"


def rough(figure: float) -> str:
    """Write a figure with two significant digits, which is all that an estimate has."""
    rounded = float(f"{figure:.2g}")
    places = 1 - floor(log10(rounded)) if rounded else 0
    return f"{rounded:,.{max(0, places)}f}"


def estimate_json(name: str, estimate: Estimate | None) -> dict[str, Any]:
    if estimate is None:
        return {name: None, f"{name}_range": None}
    likely, *ends = (float(f"{figure:.4g}") for figure in estimate)
    return {name: likely, f"{name}_range": ends}


class Speed(NamedTuple):
    """What some users get."""

    users: int
    running: int | None
    """How many of them are served at once. The others wait."""
    each: Estimate
    """Tokens a second for each, once the answer has begun."""
    total: Estimate
    """Output tokens a second for all, with the time that prompts take."""
    first_token: Estimate
    """In seconds, with any wait."""
    bound: Bound | None
    """Like `running`, it is not known of a speed that was only measured."""


class BenchedSpeed(NamedTuple):
    """What `bench` measured under one load, on a launch with this `Benches.digest`."""

    digest: str
    time: float
    workload: Workload
    each: float
    total: float
    first_token: float


def speed_json(speed: Speed | None) -> dict[str, Any]:
    return {
        **estimate_json("tokens_per_second_each", speed and speed.each),
        **estimate_json("tokens_per_second_total", speed and speed.total),
        **estimate_json("first_token_seconds", speed and speed.first_token),
        "running": speed and speed.running,
        "bound": speed and speed.bound,
    }


class SpeedPlan(NamedTuple):
    """The speed of one launch. It has either figures or a reason why it has none."""

    workload: Workload
    at: Callable[[Workload], Speed | None] = lambda _: None
    """Gives the speed under any load whose lengths are given."""
    unknown_reason: str | None = None
    most_users: int | None = None
    """How many with the workload's lengths are served at once."""
    full: Bound | None = None
    """What sets `most_users`."""
    notes: tuple[str, ...] = ()
    measured: bool = False
    """Whether the figures rest on what `bench` measured."""
    estimated: Callable[[Workload], Speed | None] = lambda _: None
    """Like `at`, without any measurement."""
    digest: str | None = None
    """What a measurement of this launch is saved under, if one can be used."""

    @property
    def alone(self) -> Speed | None:
        return self.at(self.workload._replace(users=1))

    def table(self) -> list[Speed]:
        """List the speed at a few numbers of users: one, those asked for, and up to the most."""
        most = self.most_users or 1
        factor = 2 if most <= 32 else 4
        rising = (factor**power for power in range(7) if 1.25 * factor**power < most)
        counts = sorted({1, *rising, most, self.workload.users})
        return [speed for n in counts if (speed := self.at(self.workload._replace(users=n)))]

    def seconds_for(self, tokens: int) -> Estimate | None:
        """Time the writing of so many tokens, for one user."""
        speed = self.at(self.workload._replace(users=1, output_tokens=max(1, tokens)))
        speed = speed or self.alone  # A speed that was only measured is known at its own lengths.
        if speed is None:
            return None
        likely, low, high = speed.each
        return Estimate(tokens / likely, tokens / high, tokens / low)

    def to_json(self) -> dict[str, Any]:
        return {
            **{name: count or None for name, count in self.workload._asdict().items()},
            **speed_json(self.at(self.workload)),
            "measured": self.measured,
            "most_users": self.most_users,
            "by_users": [{"users": speed.users, **speed_json(speed)} for speed in self.table()],
            "unknown_reason": self.unknown_reason,
            "notes": list(self.notes),
        }
