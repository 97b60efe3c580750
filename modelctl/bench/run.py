"""Measure a server at rising numbers of users, and keep what was measured however the run ends."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import median_low

from modelctl.bench import results
from modelctl.bench.generator import Lengths, LoadGenerator
from modelctl.bench.results import LatencyLimits
from modelctl.errors import BadInput, Busy, ModelctlError, NotReady
from modelctl.records import record
from modelctl.runtimes.metrics import Load
from modelctl.servers.checks.ramp import refuse_if_busy
from modelctl.servers.definition.launch import PlanSummary
from modelctl.servers.launch import benches
from modelctl.servers.launch.benches import BenchResult, BenchStep
from modelctl.servers.launch.planning import speed_of
from modelctl.servers.live import truncation
from modelctl.servers.live.instance import Instance
from modelctl.servers.live.status import Depth, observe
from modelctl.servers.locks import Progress
from modelctl.servers.operations.guard import GAUGE_LAG_SECONDS
from modelctl.wording import counted, duration

USUAL_LENGTHS = Lengths(1024, 256)
SHORTEST = 8
SPARE_TOKENS = 8
"""A prompt's text may tokenise to a little more than it was made from."""
MOST_USERS = 1024
FEWEST_STEPS = 3
"""A curve needs this many, even where one user misses the limits."""


@dataclass(frozen=True)
class BenchOptions:
    limits: LatencyLimits
    users: list[int] | None
    prompt_tokens: int | None
    output_tokens: int | None
    rounds: int
    force: bool

    def repeating(self, other: BenchResult) -> "BenchOptions":
        """Take from another result whatever was not given."""
        return replace(
            self,
            users=self.users or [step.users for step in other.steps],
            prompt_tokens=self.prompt_tokens or other.prompt_tokens,
            output_tokens=self.output_tokens or other.output_tokens,
        )


class Bench:
    """One run against a server that is ready. Making it checks all that can be known beforehand."""

    def __init__(self, name: str) -> None:
        self.status = observe(name, Depth.ENGINE)
        self.launch = self.status.require_ready("bench")
        self.generator = LoadGenerator(self.launch)
        self.settings = results.settings_of(self.launch)
        self.plan = speed_of(name)
        self.steps: list[BenchStep] = []
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.stopped_by: ModelctlError | None = None

    def run(self, options: BenchOptions, progress: Progress) -> BenchResult:
        """Measure and save. What ends the run early is raised only if nothing was measured."""
        lengths = self._lengths(options)
        if not options.force:
            refuse_if_busy(self.launch, "measure it as it is with --force")
        try:
            for users in options.users or self._doubling(lengths, options.limits):
                self.steps.append(step := self._measure(users, lengths, options, progress))
                if not step.completed:
                    break
        except (ModelctlError, KeyboardInterrupt) as reason:
            if not self.steps:
                raise
            interrupted = ModelctlError("It was interrupted before its end.", code="interrupted")
            self.stopped_by = reason if isinstance(reason, ModelctlError) else interrupted
        if why := self.plan.unknown_reason:
            self.notes.append(f"The plan has no range for it. {why}")
        result = BenchResult(self.launch.name, time.time(), self.settings, *lengths, self.steps)
        if any(step.completed for step in self.steps):
            self._save(result._replace(digest=self.plan.digest))
        return result

    def _lengths(self, options: BenchOptions) -> Lengths:
        """Take the lengths that were given, or else the traffic's, shortened to fit the context."""
        given, context = (options.prompt_tokens, options.output_tokens), self.status.context
        if context and sum(length or SHORTEST for length in given) > context:
            message = f"{self.launch.name}'s context of {context:,} tokens has no room for these."
            raise BadInput(message, "Lower --prompt-tokens or --output-tokens.")
        usual = USUAL_LENGTHS if all(given) else self._recorded_lengths()
        prompt, output = given[0] or usual.prompt, given[1] or usual.output
        if context and prompt + output > (room := context - SPARE_TOKENS):
            prompt = given[0] or max(SHORTEST, room - (given[1] or min(output, room // 2)))
            output = given[1] or max(SHORTEST, min(output, room - prompt))
        return Lengths(prompt, output)

    def _recorded_lengths(self) -> Lengths:
        path = truncation.record_path(self.launch.name)
        for settings_id in (self.launch.settings_id, None):
            rows = record.read(path, settings_id)
            if rows := [row for row in rows if row.output_tokens and row.outcome != record.SCORED]:
                responses = counted(len(rows), "recorded response")
                self.notes.append(f"Lengths that were not given are the medians of {responses}.")
                prompt = median_low(row.prompt_tokens for row in rows)
                output = median_low(row.output_tokens for row in rows)
                return Lengths(max(SHORTEST, prompt), max(SHORTEST, output))
        self.notes.append(
            "It has no recorded traffic to take lengths from. "
            "For your own, give --prompt-tokens and --output-tokens."
        )
        return USUAL_LENGTHS

    def _doubling(self, lengths: Lengths, limits: LatencyLimits) -> Iterator[int]:
        """Double the users until the limits are missed, or the server can run no more at once."""
        plan, load = self.launch.plan or PlanSummary(), self.status.load
        cache = load.kv_tokens if load else None
        held = cache and max(1, cache // sum(lengths)) * (plan.replicas or 1)
        users, most = 1, min(filter(None, (held, plan.request_limit, MOST_USERS)))
        while True:
            yield users
            if len(self.steps) >= FEWEST_STEPS and any(map(limits.miss, self.steps)):
                return
            if users == most:
                if most < MOST_USERS:
                    bound = "Its cache holds" if most == held else "It runs at most"
                    self.notes.append(f"{bound} {counted(most, 'such request')} at once.")
                return
            users = min(2 * users, most)

    def _measure(
        self, users: int, lengths: Lengths, options: BenchOptions, progress: Progress
    ) -> BenchStep:
        assert self.status.instance
        requests, began = users * options.rounds, time.monotonic()
        watch = TrafficWatch(self.status.instance, users, tolerant=options.force)

        def look() -> None:
            watch.look()
            done = min(1, watch.generated / (requests * lengths.output))
            spent = duration(time.monotonic() - began)
            progress(f"{counted(users, 'user')}: {done:.0%} after {spent}")

        look()
        step = self.generator.measure(users, requests, lengths, look)
        watch.finish(requests * lengths.output, has_failures=bool(step.failed))
        planned = self.plan.estimated(step.workload) if all(step.workload) else None
        return step._replace(
            planned_each_range=[*planned.each[1:]] if planned else None,
            planned_total_range=[*planned.total[1:]] if planned else None,
            shared=watch.shared,
        )

    def _save(self, result: BenchResult) -> None:
        try:
            benches.add(result)
        except OSError as error:
            self.warnings.append(f"The result was not saved: {error}.")
            return
        if benches.speeds_in([result]):
            self.notes.append("It is saved, and later plans of this launch will use it.")


class TrafficWatch:
    """Notices others' requests during a step, by the server's gauges and its count of tokens."""

    def __init__(self, instance: Instance, users: int, *, tolerant: bool) -> None:
        self.instance, self.users, self.tolerant = instance, users, tolerant
        self.generated, self.shared = 0.0, False
        self._first: float | None = None
        self._was_crowded = False

    def look(self) -> None:
        load = self._load()
        is_crowded = bool(load and load.running + load.waiting > self.users)
        if is_crowded and self._was_crowded:  # a gauge can lag behind a request that has ended
            self._found_others()
        self._was_crowded = is_crowded

    def finish(self, own_tokens: int, *, has_failures: bool) -> None:
        time.sleep(GAUGE_LAG_SECONDS)
        load = self._load()
        # A request that failed may not have left the engine yet.
        if self.generated > own_tokens or (load and load.running and not has_failures):
            self._found_others()

    def _load(self) -> Load | None:
        if not self.instance.alive():
            name = self.instance.name
            message = f"{name} stopped under the load of {counted(self.users, 'user')}."
            raise NotReady(message, f"modelctl status {name}", code="stopped")
        load = self.instance.load()
        if load and load.generated_tokens is not None:
            self._first = load.generated_tokens if self._first is None else self._first
            self.generated = load.generated_tokens - self._first
        return load

    def _found_others(self) -> None:
        self.shared = True
        if not self.tolerant:
            raise Busy(
                f"Others began to use {self.instance.name}, so bench made way for them, "
                f"and left out the step with {counted(self.users, 'user')}.",
                "Try at a quieter time, or measure it as it is with --force.",
            )
