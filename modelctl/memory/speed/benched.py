"""Correct a plan's speed by what `bench` measured of the same launch on this machine."""

from collections.abc import Callable
from functools import cached_property
from math import exp, hypot, log

from modelctl.memory.cards import normalized_name
from modelctl.memory.settings import MemorySettings
from modelctl.memory.speed import BenchedSpeed, Estimate, Speed, Workload
from modelctl.memory.uncertainty import digest_of

REPEATED = (0.05, 0.05, 0.2)
"""How far a repeat may differ, as logarithms: the speed for each, the total, the first token."""
FAR = log(16)
"""At this distance from any measured load, a range is as wide as an estimate's."""
SAME_LENGTHS = 0.1


class Benches:
    """The measurements of one launch, beside what was estimated for them."""

    def __init__(self, settings: MemorySettings, estimate: Callable[[Workload], Speed | None]):
        self.digest, self._estimate = _digest(settings), estimate
        own = (each for each in settings.conditions.benched if each.digest == self.digest)
        self.speeds = sorted({each.workload: each for each in own}.values(), key=lambda b: b.time)
        """The latest for each load."""

    def nearest(self, workload: Workload) -> Workload:
        """Find the load that was measured at the most alike lengths."""
        loads = (each.workload for each in reversed(self.speeds))
        return min(loads, key=lambda load: _apart(load[1:], workload[1:]))

    def corrected(self, speed: Speed, workload: Workload, *, is_own: bool) -> Speed:
        """Scale an estimate by how far off those of the measured loads were, the nearest above all.

        The range narrows only near them, and only for the launch that was measured.
        """
        if not self._misses:
            return speed
        distances = [_apart(load, workload) for load in self._misses]
        weights = [(distance + 1e-3) ** -3 for distance in distances]
        doubt = min(1, min(distances) / FAR) if is_own else 1

        def scaled(estimate: Estimate, figure: int) -> Estimate:
            pairs = zip(weights, self._misses.values(), strict=True)
            miss = sum(weight * misses[figure] for weight, misses in pairs) / sum(weights)
            error = hypot(REPEATED[figure], doubt * log(estimate.high / estimate.low) / 2)
            return Estimate(*(estimate.likely * exp(miss + side * error) for side in (0, -1, 1)))

        each, total, first_token = map(scaled, _figures(speed), range(3))
        return speed._replace(each=each, total=total, first_token=first_token)

    def interpolated(self, workload: Workload) -> Speed | None:
        """Give a speed with no estimate: at measured lengths, and between measured numbers."""
        alike = (b for b in self.speeds if _apart(b.workload[1:], workload[1:]) < SAME_LENGTHS)
        by_users, users = {each.workload.users: _measured(each) for each in alike}, workload.users
        fewer = max((count for count in by_users if count <= users), default=0)
        more = min((count for count in by_users if count >= users), default=0)
        if not (fewer and more):
            return None
        share = log(users / fewer) / log(more / fewer) if more > fewer else 0
        each, total, first_token = (
            Estimate(a * (b / a) ** share, min(a, b) / exp(error), max(a, b) * exp(error))
            for a, b, error in zip(by_users[fewer], by_users[more], REPEATED, strict=True)
        )
        return Speed(users, None, each, total, first_token, None)

    @cached_property
    def _misses(self) -> dict[Workload, list[float]]:
        return {
            each.workload: [
                log(measured / estimate.likely)
                for measured, estimate in zip(_measured(each), _figures(speed), strict=True)
            ]
            for each in self.speeds
            if (speed := self._estimate(each.workload))
        }


def _digest(settings: MemorySettings) -> str | None:
    """Sum up what decides a launch's speed. A draft's speed on random prompts tells nothing."""
    if settings.speculation.method:
        return None
    return digest_of(
        (normalized_name(settings.gpu.name), settings.emulated, settings.conditions.release),
        (settings.facts.digest, settings.quantization.method, settings.float_bytes),
        (settings.parallel, settings.sharding, settings.offloaded_bytes),
        (settings.compiles, settings.graphs.whole_model, bool(settings.graphs.sizes)),
        (settings.cache_dtype, settings.attention_backend),
    )


def _figures(speed: Speed) -> tuple[Estimate, ...]:
    return speed.each, speed.total, speed.first_token


def _measured(speed: BenchedSpeed) -> tuple[float, ...]:
    return speed.each, speed.total, speed.first_token


def _apart(one: tuple[int, ...], other: tuple[int, ...]) -> float:
    return sum(abs(log(a / b)) for a, b in zip(one, other, strict=True))
