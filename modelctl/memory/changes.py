"""The changes that would make a launch fit. Each is planned again before it is offered."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from modelctl.memory.allocation import Allocation
from modelctl.memory.cautions import REASONING_CONTEXT
from modelctl.memory.gpus import Gpu
from modelctl.memory.limits import allocate
from modelctl.memory.model.parts import Indivisible
from modelctl.memory.parallel import read_parallel
from modelctl.memory.plan import Change, Verdict
from modelctl.memory.savings import Flags, Option, Saving, settings_savings, weight_savings
from modelctl.memory.verdict import judge, likely_fits

SHORTEST_USEFUL_CONTEXT = 1024
RANK: dict[Verdict, int] = {"unknown": 0, "does-not-fit": 0, "tight": 1, "fits": 2}
UNCHANGED = Option({}, "")


class Search:
    """`gpus` are all that could be used. A named card can be had any number of times."""

    def __init__(
        self,
        start: Allocation,
        flags: Mapping[str, Any],
        gpus: list[Gpu],
        reasons: Callable[[], bool],
    ) -> None:
        self.start = start
        self.flags = flags
        self.gpus = gpus
        self.reasons = reasons
        self.rank = RANK[judge(start)[0]]
        self._tried = {"{}": start}

    def changes(self) -> tuple[Change, ...]:
        """The cheapest way that keeps the GPUs and the context, then other ways."""
        savings = settings_savings(self.start, self.flags)
        if cheapest := self._cheapest(savings):
            keeping = [cheapest, *(self._cheapest([saving]) for saving in savings)]
        else:
            keeping = [self._cheapest([*savings, last]) for last in weight_savings(self.start)]
            keeping.append(self._likely(_joined([saving[-1] for saving in savings])))
        shorter = self._shorter_context([]) or (
            None if cheapest else self._shorter_context(savings)
        )
        more = next(filter(self._fits, self._more_gpus()), None)
        offers = {str(option.flags): option for option in (*keeping, more, shorter) if option}
        return tuple(map(self._change, offers.values()))

    def _cheapest(self, savings: list[Saving]) -> Option | None:
        """Start from all of them in full, and ease each as far as still fits, the dearest first."""
        chosen = [saving[-1] for saving in savings]
        if not self._fits(_joined(chosen)):
            return None
        for index in reversed(range(len(savings))):

            def fits(option: Option, index: int = index) -> bool:
                return self._fits(_joined([*chosen[:index], option, *chosen[index + 1 :]]))

            milder = savings[index][:-1]
            if fits(UNCHANGED):
                chosen[index] = UNCHANGED
            else:
                chosen[index] = savings[index][bisect_left(milder, True, key=fits)]
        return _joined(chosen)

    def _likely(self, option: Option) -> Option | None:
        """A way that is only tight is worth having when the launch does not fit at all."""
        allocation = self._with(option.flags)
        return (
            option if RANK[judge(allocation)[0]] > self.rank and likely_fits(allocation) else None
        )

    def _fits(self, option: Option) -> bool:
        with suppress(Indivisible):
            return judge(self._with(option.flags))[0] == "fits"
        return False

    def _change(self, option: Option) -> Change:
        allocation = self._with(option.flags)
        return Change(*option, judge(allocation)[0], allocation.tokens_in(allocation.blocks))

    def _with(self, flags: Flags) -> Allocation:
        if (key := str(flags)) not in self._tried:
            start, changed = self.start, {**self.flags, **flags}
            gpus = self.gpus[: max(1, read_parallel(changed).local_workers)]
            self._tried[key], _ = allocate(start.subject, changed, gpus, start.settings.conditions)
        return self._tried[key]

    def _more_gpus(self) -> Iterator[Option]:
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
                yield Option(flags, f"{parallel.workers * times} GPUs")

    def _shorter_context(self, savings: list[Saving]) -> Option | None:
        """The longest that fits beside these savings, with only those of them that it needs."""
        base = self._with(_joined([saving[-1] for saving in savings]).flags)
        limit = min(base.context, base.subject.model.reach.limit)
        longest = base.layout.longest_context(base.blocks_with(-1), limit)
        context = longest if longest == limit else longest // 1024 * 1024
        if not min(SHORTEST_USEFUL_CONTEXT, limit) <= context < base.context:
            return None
        shorter = Option({"max-model-len": context}, f"prompt and output end at {context:,} tokens")
        if context < REASONING_CONTEXT and self.reasons():
            shorter = shorter._replace(cost=f"{shorter.cost}, which cuts long reasoning")
        return self._cheapest([*savings, [shorter]])


def _joined(options: list[Option]) -> Option:
    flags = {name: value for option in options for name, value in option.flags.items()}
    return Option(flags, "; ".join(option.cost for option in options if option.cost))
