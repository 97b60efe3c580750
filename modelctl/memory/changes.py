"""The changes that would make a launch fit. Each is planned again before it is offered."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from modelctl.memory.allocation import Allocation
from modelctl.memory.cautions import REASONING_CONTEXT
from modelctl.memory.gpus import Gpu
from modelctl.memory.limits import allocate, free_fraction
from modelctl.memory.model.parts import Indivisible
from modelctl.memory.plan import Change, Verdict
from modelctl.memory.units import MIB
from modelctl.memory.verdict import judge, likely_fits
from modelctl.wording import size

SHORTEST_USEFUL_CONTEXT = 1024
RANK: dict[Verdict, int] = {"unknown": 0, "does-not-fit": 0, "tight": 1, "fits": 2}

Flags = dict[str, Any]


class Search:
    """`gpus` are all that could be used. Any beyond them are taken to be like the first, idle."""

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

    def changes(self) -> tuple[Change, ...]:
        """In order of what they cost, except that a higher fraction, the riskiest, comes last."""
        options = [
            self._lower_fraction(),
            self._resized_pool(),
            self._fp8_cache(),
            self._fewer_sequences(),
            self._text_only(),
            self._more_gpus(),
            self._eager(),
            self._shorter_context(self.start),
        ]
        found = [change for tries in options if (change := self._best(tries))]
        if all("tensor-parallel-size" in change.flags for change in found):
            found += filter(None, [self._best(self._together())])
        return (*found, *filter(None, [self._best(self._higher_fraction())]))

    def _best(self, tries: Iterator[tuple[Flags, str]]) -> Change | None:
        """The first that fits outright, or else the first that is any better."""
        better = None
        for flags, cost in tries:
            with suppress(Indivisible):
                allocation = self._with(flags)
                verdict, _ = judge(allocation)
                change = Change(flags, cost, verdict, allocation.capacity().kv_cache_tokens)
                if verdict == "fits":
                    return change
                if better is None and RANK[verdict] > self.rank and likely_fits(allocation):
                    better = change
        return better

    def _with(self, flags: Flags) -> Allocation:
        start, gpus = self.start, [worker.gpu for worker in self.start.workers]
        if "tensor-parallel-size" in flags:
            idle = gpus[0]._replace(free_bytes=gpus[0].total_bytes)
            gpus = self.gpus + [idle] * (self._workers(flags) - len(self.gpus))
        return allocate(start.subject, {**self.flags, **flags}, gpus, start.settings.conditions)[0]

    def _workers(self, flags: Flags) -> int:
        parallel = self.start.settings.parallel
        stages: int = flags.get("pipeline-parallel-size", parallel.pipeline)
        return int(flags["tensor-parallel-size"]) * stages * parallel.data

    def _lower_fraction(self) -> Iterator[tuple[Flags, str]]:
        fraction = free_fraction([worker.gpu for worker in self.start.workers])
        if fraction < self.start.settings.fraction and not self.start.settings.extensible:
            yield (
                {"gpu-memory-utilization": fraction},
                "a smaller cache, in the memory that is free",
            )

    def _resized_pool(self) -> Iterator[tuple[Flags, str]]:
        room = min(w.physical_room - self.start.error(w) for w in self.start.workers) // MIB * MIB
        if self.start.settings.pool_bytes and room > 0:
            yield {"kv-cache-memory-bytes": room}, f"a cache of {size(room)}, all there is room for"

    def _fp8_cache(self) -> Iterator[tuple[Flags, str]]:
        settings = self.start.settings
        if settings.cache_format.kv_bytes > 1 and not settings.emulated:
            yield (
                {"kv-cache-dtype": "fp8"},
                "keys and values in 8 bits, which can lose a little accuracy",
            )

    def _fewer_sequences(self) -> Iterator[tuple[Flags, str]]:
        for count in (512, 256, 128, 64, 32, 16, 8):
            if count < self.start.settings.batch.sequences:
                yield {"max-num-seqs": count}, f"at most {count} requests run at once"

    def _text_only(self) -> Iterator[tuple[Flags, str]]:
        if self.start.settings.vision or self.start.settings.audio:
            yield {"language-model-only": True}, "no images, video or audio"

    def _more_gpus(self) -> Iterator[tuple[Flags, str]]:
        settings = self.start.settings
        if settings.emulated:
            return
        tensor, pipeline = settings.parallel.tensor, settings.parallel.pipeline
        full = min(worker.weights / worker.gpu.total_bytes for worker in self.start.workers)
        for times in (n for n in (2, 4, 8, 16, 32) if n > full):
            # Tensor parallelism stays within a node of 8, and needs the heads to divide.
            for wider in (n for n in (8, 4, 2, 1) if n <= times and (n == 1 or tensor * n <= 8)):
                flags = {"tensor-parallel-size": tensor * wider}
                if wider < times:
                    flags["pipeline-parallel-size"] = pipeline * times // wider
                count = self._workers(flags)
                lacking = self.gpus[0].uuid and count > len(self.gpus)
                yield flags, f"{count} GPUs" + (f", and {len(self.gpus)} here" if lacking else "")

    def _eager(self) -> Iterator[tuple[Flags, str]]:
        if self.start.settings.compiles:
            yield {"enforce-eager": True}, "no compilation or CUDA graphs, so slower decoding"

    def _shorter_context(self, base: Allocation) -> Iterator[tuple[Flags, str]]:
        limit = min(base.context, base.subject.model.reach.limit)
        longest = base.layout.longest_context(base.blocks_with(-1), limit)
        context = longest if longest == limit else longest // 1024 * 1024
        if min(SHORTEST_USEFUL_CONTEXT, limit) <= context < base.context:
            cost = f"prompt and output together end at {context:,} tokens"
            cuts = context < REASONING_CONTEXT and self.reasons()
            yield {"max-model-len": context}, cost + (", which cuts long reasoning" if cuts else "")

    def _together(self) -> Iterator[tuple[Flags, str]]:
        """When no one change is enough on these GPUs, add them up, and shorten the context last."""
        flags: Flags = {}
        costs: list[str] = []
        few = (option for option in self._fewer_sequences() if option[0]["max-num-seqs"] <= 32)
        for tries in (self._lower_fraction(), self._fp8_cache(), few, self._eager()):
            if option := next(tries, None):
                flags, costs = flags | option[0], [*costs, option[1]]
                yield flags, "; ".join(costs)
        for shorter, cost in self._shorter_context(self._with(flags)):
            yield flags | shorter, "; ".join([*costs, cost])

    def _higher_fraction(self) -> Iterator[tuple[Flags, str]]:
        highest = free_fraction([worker.gpu for worker in self.start.workers])
        for percent in range(round(100 * self.start.settings.fraction), round(100 * highest)):
            flags = {"gpu-memory-utilization": (percent + 1) / 100}
            yield flags, "less headroom for warm-up peaks and other programs"
