"""Search for the flags that make a launch fit. Each is planned again before it is offered."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import combinations
from typing import Any, NamedTuple

from modelctl.memory import savings
from modelctl.memory.allocation import Allocation
from modelctl.memory.fraction import allocate
from modelctl.memory.gpus import Gpu
from modelctl.memory.model.attention import LatentAttention
from modelctl.memory.parallel import Indivisible, read_parallel
from modelctl.memory.plan import FitVerdict, QuantizedFit, Suggestion
from modelctl.memory.quantization import PUBLISHED
from modelctl.memory.savings import FlagChange, Saving, joined
from modelctl.memory.speed import Estimate, Speed, rough
from modelctl.memory.speed.serving import SpeedModel
from modelctl.memory.verdict import judge, likely_fits

CONTEXT = "max-model-len"
REASONING_CONTEXT = 32768
LEAST_FOR_REASONING, LEAST_FOR_CHAT = 16384, 8192
SHORTEST_OFFERED = 4096
STEP = 1024
"""A shortened context is a multiple of this."""
WORTHWHILE = 1.15
"""How many times the context that giving up one more thing must buy."""
MOST_SHOWN = 3
RANK: dict[FitVerdict, int] = {"unknown": 0, "does-not-fit": 0, "tight": 1, "fits": 2}
UNCHANGED = FlagChange({}, "")
SLOWING = {"enforce-eager", "cpu-offload-gb"}


class Combination(NamedTuple):
    """Some trade-offs, and the longest context that they make room for."""

    ranks: frozenset[int]
    """Their places among all trade-offs, where a later one is dearer."""
    savings: list[Saving]
    context: int

    @property
    def price(self) -> int:
        return sum(1 << rank for rank in self.ranks)


class AdviceSearch:
    """Searches for flags that make `start` fit on `gpus`, or on any number of a named card."""

    def __init__(
        self,
        start: Allocation,
        flags: Mapping[str, Any],
        gpus: list[Gpu],
        is_reasoning: Callable[[], bool],
    ) -> None:
        self.start = start
        self.flags = flags
        self.gpus = gpus
        self.is_reasoning = is_reasoning
        self._tried: dict[str, Allocation] = {"[]": start}
        self._speed_model = SpeedModel(start)
        settings = start.settings
        self.mild = _applicable(savings.within_free_memory(start), savings.smaller_steps(start))
        self.gentle = _applicable(savings.smaller_steps(start, gently=True))
        self.trade_offs = _applicable(savings.trade_offs(start))
        self.is_given = flags.get(CONTEXT) not in (None, -1)
        self.wanted = settings.context
        if settings.is_past_its_positions:
            self.wanted = settings.model.context_limits.limit
        self.enough = self.wanted if self.is_given else min(self.wanted, REASONING_CONTEXT)
        """Beyond this context, costing less counts for more than being longer."""

    def start_choice(self) -> Suggestion | None:
        """Find what `start` changes by itself: no accuracy, and no flag that the user gave."""
        if self.flags.get(CONTEXT) is not None or self.start.settings.emulated:
            return None

        def unset(kinds: Iterable[Saving]) -> list[Saving]:
            return [s for s in _applicable(kinds) if self.flags.keys().isdisjoint(s[0].flags)]

        steps = unset(savings.smaller_steps(self.start))
        eager = unset([savings.eager(self.start.settings)])
        for chosen in ([], unset(self.gentle), steps, steps + eager):
            if self._is_useful(context := self._longest(chosen)):
                break
        change = self._eased(chosen, context) if context else None
        return self._suggestion(change) if change else None

    def is_too_short_to_reason(self, context: int) -> bool:
        return context < min(self.wanted, LEAST_FOR_REASONING) and self.is_reasoning()

    def suggestions(self) -> tuple[Suggestion, ...]:
        """List the few ways that no other beats, the best first."""
        ranked = sorted(self._unbeaten(), key=lambda c: (-min(c.context, self.enough), c.price))
        ranked = [c for c in ranked if c.context >= min(SHORTEST_OFFERED, ranked[0].context)]
        useful = [c for c in ranked if self._is_useful(c.context)]
        shown = useful[:MOST_SHOWN] or ranked[:1]
        if ranked:
            cheapest = min(useful or ranked, key=lambda c: c.price)
            longest = max(ranked, key=lambda c: c.context)
            shown = [c for c in ranked if c in (*shown, cheapest, longest)]
        changes = [self._plainest(c) for c in shown]
        if self._weights_are_too_large():
            changes.insert(len(shown) if useful else 0, self._offloading())
        if self.is_given and not any(c.context == self.wanted for c in ranked):
            changes.append(self._likely())
        keeping = sum(c.context == self.wanted for c in shown) if self.is_given else 0
        more = next(filter(None, map(self._spread, self._more_gpus())), None)
        behind = keeping + self._weights_are_too_large() if keeping else len(changes)
        changes.insert(behind, more)
        distinct = {str(change.flags): change for change in changes if change and change.flags}
        return tuple(map(self._suggestion, distinct.values()))

    def quantizations(self) -> Iterator[QuantizedFit]:
        """Yield the published formats in which weights that are too large would fit and run."""
        settings = self.start.settings
        if settings.emulated or not self._weights_are_too_large():
            return
        flags = {name: value for name, value in self.flags.items() if name != "quantization"}
        for form in PUBLISHED:
            narrower = form.quantization.bits < settings.facts.quantization.bits
            if not (narrower and settings.gpu.is_at_least(form.capability)):
                continue
            facts = settings.facts._replace(quantization=form.quantization, stored=None)
            gpus = self.gpus[: max(1, settings.parallel.local_workers)]
            other, _ = allocate(facts, flags, gpus, settings.conditions)
            weights = _weights(other)
            if weights > min(0.9 * _weights(self.start), settings.gpu.free_bytes):
                continue
            search = AdviceSearch(other, flags, self.gpus, self.is_reasoning)
            context = search._longest([*search.mild, *search.trade_offs])
            if context >= min(SHORTEST_OFFERED, self.wanted):
                speed = self._speed(other)
                yield QuantizedFit(form.names, weights, context, speed=speed and speed.each)

    def outgrows_the_card(self) -> bool:
        """Whether its own weights, and no neighbour or flag, are what leaves no room."""
        settings = self.start.settings
        fills = _weights(self.start) > settings.gpu.total_bytes / 2
        return fills and not settings.emulated and self._weights_are_too_large()

    def _is_useful(self, context: int) -> bool:
        if context >= min(self.wanted, LEAST_FOR_REASONING):
            return True
        return context >= LEAST_FOR_CHAT and not self.is_reasoning()

    def _weights_are_too_large(self) -> bool:
        """Whether no setting leaves a useful context beside the weights as they are."""
        return not self._is_useful(self._longest([*self.mild, *self.trade_offs]))

    def _unbeaten(self) -> list[Combination]:
        """Try the combinations of trade-offs, and keep those in which each earns its place."""
        kinds = self.trade_offs
        if self._longest([*self.mild, *kinds]) < self.enough:
            kinds = _applicable(kinds, [savings.quantized_at_load(self.start.settings)])
        if not self._longest([*self.mild, *kinds]):
            return []
        found: list[Combination] = []
        for count in range(len(kinds) + 1):
            for ranks in combinations(range(len(kinds)), count):
                within = (other.context for other in found if other.ranks.issubset(ranks))
                if (beaten := max(within, default=0)) == self.wanted:
                    continue
                chosen = [*self.mild, *(kinds[rank] for rank in ranks)]
                context = self._longest(chosen)
                crosses = beaten < LEAST_FOR_REASONING <= context or context == self.wanted
                if crosses or context > WORTHWHILE * beaten:
                    found.append(Combination(frozenset(ranks), chosen, context))
        return found

    def _longest(self, chosen: list[Saving]) -> int:
        """Find the longest context that fits with these savings in full, or 0."""
        saved = joined(saving[-1] for saving in chosen)

        def at(context: int) -> FlagChange:
            return joined([saved, self._context(context)])

        if self._fits(at(self.wanted)):
            return self.wanted
        allocation = self._with(at(self.wanted).flags)
        steps = allocation.layout.longest_context(allocation.blocks_with(-1), self.wanted) // STEP
        settings = allocation.settings
        if settings.vision or settings.model.has(LatentAttention):
            # Their overhead shrinks with the context, so a longer one than that may fit.
            least = self._with(at(min(STEP, self.wanted)).flags)
            most = least.layout.longest_context(least.blocks_with(-1), self.wanted) // STEP
            longer = range(steps + 1, most + 1)
            steps += bisect_left(longer, True, key=lambda n: not self._fits(at(n * STEP)))
        return steps * STEP if steps and self._fits(at(steps * STEP)) else 0

    def _context(self, context: int) -> FlagChange:
        settings = self.start.settings
        if context == settings.context and not settings.fits_context:
            return UNCHANGED
        return FlagChange({CONTEXT: context}, f"prompt and output end at {context:,} tokens")

    def _plainest(self, combination: Combination) -> FlagChange | None:
        """Spell a combination out. A context that is ample is not stretched by smaller steps."""
        chosen, context = combination.savings, combination.context
        if self.enough <= context < self.wanted:
            for steps in ([], self.gentle):
                plainer = [*steps, *chosen[len(self.mild) :]]
                if (shorter := self._longest(plainer)) >= max(self.enough, context / WORTHWHILE):
                    return self._eased(plainer, shorter)
        # Where every token is dearly bought, what the smallest steps free is kept as a margin.
        is_scarce = context < self.enough and bool(combination.ranks)
        return self._eased(chosen, context, kept=len(self.mild) if is_scarce else 0)

    def _eased(self, kinds: list[Saving], context: int, kept: int = 0) -> FlagChange | None:
        """Apply every saving in full, then ease all but the first `kept`, the dearest first."""
        length = self._context(context)
        if length.flags and context < REASONING_CONTEXT and self.is_reasoning():
            cuts = "cuts" if context < LEAST_FOR_REASONING else "can cut"
            length = length._replace(cost=f"{length.cost}, which {cuts} long reasoning")
        chosen = [saving[-1] for saving in kinds]
        if not self._fits(joined([*chosen, length])):
            return None
        for index in reversed(range(kept, len(kinds))):

            def fits(option: FlagChange, index: int = index) -> bool:
                return self._fits(joined([*chosen[:index], option, *chosen[index + 1 :], length]))

            if fits(UNCHANGED):
                chosen[index] = UNCHANGED
            else:
                chosen[index] = kinds[index][bisect_left(kinds[index][:-1], True, key=fits)]
        return joined([length, *chosen])

    def _offloading(self) -> FlagChange | None:
        """Move as little as will do to host RAM, since that slows every step."""
        if not (offloaded := savings.offloaded(self.start)):
            return None
        context = self.wanted if self.is_given else min(self.wanted, LEAST_FOR_REASONING)
        return self._eased([*self.mild, *self.trade_offs, offloaded], context)

    def _spread(self, gpus: FlagChange) -> FlagChange | None:
        if not self._fits(joined([gpus, self._context(self.enough)])):
            return None
        return joined([gpus, self._context(max(self.enough, self._longest([[gpus]])))])

    def _likely(self) -> FlagChange | None:
        """Keep the context by a change that is only tight, which beats not fitting."""
        change = joined(saving[-1] for saving in (*self.mild, *self.trade_offs))
        allocation = self._with(change.flags)
        better = RANK[judge(allocation)[0]] > RANK[judge(self.start)[0]]
        return change if better and likely_fits(allocation) else None

    def _fits(self, option: FlagChange) -> bool:
        with suppress(Indivisible):
            return judge(self._with(option.flags))[0] == "fits"
        return False

    def _suggestion(self, option: FlagChange) -> Suggestion:
        allocation = self._with(option.flags)
        tokens = allocation.tokens_in(allocation.blocks)
        cost = "; ".join(filter(None, [option.cost, *self._speed_costs(option)]))
        verdict, speed = judge(allocation)[0], self._speed(allocation)
        each = speed and speed.each
        return Suggestion(option.flags, cost, verdict, tokens, allocation.context, each)

    def _speed_costs(self, option: FlagChange) -> Iterator[str]:
        """Say what a change does to one user's speed, and to the total of those asked about."""
        for users in sorted({1, self.start.settings.conditions.workload.users}):
            before, after = (self._speed(a, users) for a in (self.start, self._with(option.flags)))
            if before and after and users == 1:
                yield f"one user gets {_compared(before.each, after.each)}"
            elif before and after:
                yield f"{users:,} users share {_compared(before.total, after.total)}"
            elif users == 1 and not SLOWING.isdisjoint(option.flags):
                yield "fewer tokens a second, by an amount that is not known"

    def _speed(self, allocation: Allocation, users: int = 1) -> Speed | None:
        """Give a speed at the same lengths for every change, so that they compare."""
        workload = self.start.settings.conditions.workload.within(self.start.context)
        return SpeedModel(allocation).at(workload._replace(users=users), beside=self._speed_model)

    def _with(self, flags: dict[str, Any]) -> Allocation:
        if (key := str(sorted(flags.items()))) not in self._tried:
            settings, changed = self.start.settings, {**self.flags, **flags}
            gpus = self.gpus[: max(1, read_parallel(changed).local_workers)]
            self._tried[key], _ = allocate(settings.facts, changed, gpus, settings.conditions)
        return self._tried[key]

    def _more_gpus(self) -> Iterator[FlagChange]:
        settings, parallel = self.start.settings, self.start.settings.parallel
        if settings.emulated:
            return
        full = min(worker.weights / worker.gpu.total_bytes for worker in self.start.workers)
        for times in (n for n in (2, 4, 8, 16, 32) if n > full):
            if self.gpus[0].uuid and parallel.local_workers * times > len(self.gpus):
                return
            # Tensor parallelism stays within a node of 8, and needs the heads to divide.
            for wider in (8, 4, 2, 1):
                if wider > times or (wider > 1 and parallel.tensor * wider > 8):
                    continue
                flags = {"tensor-parallel-size": parallel.tensor * wider}
                if wider < times:
                    flags["pipeline-parallel-size"] = parallel.pipeline * times // wider
                yield FlagChange(flags, f"{parallel.workers * times} GPUs")


def _compared(before: Estimate, after: Estimate) -> str:
    gain = after.likely - before.likely
    change = f"about {rough(abs(gain))} {'more' if gain > 0 else 'fewer'}"
    return f"{after} tokens a second, {'as before' if abs(gain) < before.likely / 100 else change}"


def _applicable(*groups: Iterable[Saving]) -> list[Saving]:
    return [saving for group in groups for saving in group if saving]


def _weights(allocation: Allocation) -> int:
    return max(worker.weights for worker in allocation.workers)
