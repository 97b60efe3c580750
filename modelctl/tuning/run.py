"""Carry out a run: a trace for each sample, its answers at every budget, and their scores.

A prompt's budgets are sent together, so that they share the prefix cache. Only scores stay in
memory.
"""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from modelctl.tuning import store
from modelctl.tuning.api import Api, RequestFailed, connected
from modelctl.tuning.curve import ScoredAnswer, spread_over
from modelctl.tuning.generation import (
    AnswerSource,
    BudgetAnswer,
    SampleJob,
    Trace,
    jobs_for,
    require_budgets,
)
from modelctl.tuning.matching import agree
from modelctl.tuning.prompts import PromptRow
from modelctl.tuning.result import RunRecord
from modelctl.tuning.scoring import Scorer
from modelctl.tuning.server import TunedServer
from modelctl.wording import duration

T = TypeVar("T")
Announce = Callable[[str], None]


@dataclass(frozen=True)
class RunOptions:
    budgets: list[int] | None
    max_tokens: int | None
    samples: int
    concurrency: int
    timeout: float
    fresh: bool
    output: Path | None


class _NoBaseline(Exception):
    """So many traces were cut that the rest of the run would be wasted."""


async def run(
    server: TunedServer,
    prompts: list[PromptRow],
    scorer: Scorer,
    options: RunOptions,
    announce: Announce,
) -> RunRecord:
    jobs = list(jobs_for(prompts, server, options.samples, options.max_tokens))
    with store.opened(server.name, fresh=options.fresh) as work:
        async with connected(server.launch, options.concurrency, options.timeout) as api:
            announce(f"Checking that {server.name} reasons")
            await require_budgets(server, api, work, jobs)
            record = RunRecord(jobs, options.budgets or [])
            runner = _Runner(
                AnswerSource(server, api, work), api, scorer, record, options, announce
            )
            try:
                await runner.measure()
            except _NoBaseline:
                record.samples.clear()
            if options.output and record.samples:
                await runner.write(options.output)
            record.generated = api.generated
    return record


@dataclass
class _Runner:
    generator: AnswerSource
    api: Api
    scorer: Scorer
    record: RunRecord
    options: RunOptions
    announce: Announce

    async def measure(self) -> None:
        if not self.record.budgets:
            thoughts: list[int] = []

            async def note_length(job: SampleJob, trace: Trace) -> None:
                thoughts.append(trace.answer.thought_tokens)

            await self._for_each_trace("Traces", note_length)
            self.record.budgets = spread_over(thoughts) if thoughts else []
        await self._for_each_trace("Samples", self._score)

    async def write(self, path: Path) -> None:
        """Write every answer and its score, in the order of the prompts."""
        with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
            for job in self.record.jobs:
                row = job.prompt.kept | {"line": job.prompt.line, "sample": job.sample}
                row["answer"] = job.prompt.answer
                lines = [{"score": None, "error": self.record.why_left_out(job)}]
                if sample := self.record.samples.get(job.key):
                    answers = await self._answers(job, await self.generator.trace(job))
                    lines = [_result(b, answers[b], sample[b].score) for b in sample]
                file.writelines(json.dumps(row | each, ensure_ascii=False) + "\n" for each in lines)

    async def _for_each_trace(
        self, label: str, use: Callable[[SampleJob, Trace], Awaitable[None]]
    ) -> None:
        record = self.record
        jobs = [job for job in record.jobs if not record.why_left_out(job)]
        pending, pace, before = iter(jobs), TimeEstimate(label, len(jobs)), self.api.generated

        async def work() -> None:
            for job in pending:
                try:
                    if trace := await self._baseline(job):
                        await use(job, trace)
                except RequestFailed as failure:
                    record.failed[job.key] = str(failure)
                pace.advance(generating=self.api.generated > before)
                self.announce(pace.describe())

        self.announce(pace.describe())
        await _together(work() for _ in range(min(self.options.concurrency, len(jobs))))

    async def _baseline(self, job: SampleJob) -> Trace | None:
        trace = await self.generator.trace(job)
        if limit := self.generator.limit_met(job, trace):
            self.record.limited[job.key] = limit
        if not self.record.has_baseline:
            raise _NoBaseline
        return None if limit else trace

    async def _answers(self, job: SampleJob, trace: Trace) -> dict[int | None, BudgetAnswer]:
        budgets = self.record.budgets
        answers = await _together(self.generator.answer(job, trace, each) for each in budgets)
        return dict(zip([*budgets, None], [*answers, trace.answer], strict=True))

    async def _score(self, job: SampleJob, trace: Trace) -> None:
        answers = await self._answers(job, trace)
        row, unlimited = job.prompt, trace.answer.text

        def judge(text: str) -> tuple[float | None, bool]:
            score = self.scorer.score(row, text, unlimited)
            # Two answers that cannot be judged may still be plainly the same answer.
            same = text == unlimited or (score is None and agree(text, unlimited, row.question))
            return score, bool(same)

        judged = {
            text: await asyncio.to_thread(judge, text)
            for text in dict.fromkeys(answer.text for answer in answers.values())
        }
        self.record.samples[job.key] = {
            budget: _scored(answer, *judged[answer.text]) for budget, answer in answers.items()
        }


def _scored(answer: BudgetAnswer, score: float | None, unchanged: bool) -> ScoredAnswer:
    tokens, answer_tokens = answer.tokens, answer.tokens - answer.thought_tokens
    return ScoredAnswer(
        score, unchanged, answer.cut, answer.truncated, tokens, answer_tokens, not answer.text
    )


def _result(budget: int | None, answer: BudgetAnswer, score: float | None) -> dict[str, Any]:
    details = answer._asdict()
    return {"budget": budget, "response": details.pop("text"), "score": score, **details}


async def _together(coroutines: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Run them at once. The first to fail cancels the rest, and its error is raised as it is."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(each) for each in coroutines]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [task.result() for task in tasks]


class TimeEstimate:
    """How far a run has come, and the time that it has left."""

    def __init__(self, label: str, total: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._label, self._total, self._clock = label, total, clock
        self._started = clock()
        self._done = self._timed = 0

    def advance(self, *, generating: bool) -> None:
        """Count a finished sample. Work that came from the store says nothing of the pace."""
        self._done += 1
        if generating:
            self._timed += 1

    def describe(self) -> str:
        done = f"{self._label}: {self._done:,} of {self._total:,}"
        if not self._timed:
            return done
        each = (self._clock() - self._started) / self._timed
        return f"{done}, about {duration(each * (self._total - self._done))} left"
