"""A run: a trace for each sample, then its answers at every budget, then their scores."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from modelctl.tuning import store
from modelctl.tuning.api import Api, RequestFailed, connected
from modelctl.tuning.curve import Scored, spread_over
from modelctl.tuning.generation import Answer, Generator, Job, Trace, jobs_for
from modelctl.tuning.pace import Pace
from modelctl.tuning.prompts import Prompt
from modelctl.tuning.readiness import require_budgets
from modelctl.tuning.scoring import Scorer
from modelctl.tuning.tally import Tally
from modelctl.tuning.target import Target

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
    target: Target, prompts: list[Prompt], scorer: Scorer, options: RunOptions, announce: Announce
) -> Tally:
    jobs = list(jobs_for(prompts, target, options.samples, options.max_tokens))
    with store.opened(target.name, fresh=options.fresh) as work:
        async with connected(target.launch, options.concurrency, options.timeout) as api:
            announce(f"Checking that {target.name} reasons")
            await require_budgets(target, api, work, jobs)
            tally = Tally(jobs, options.budgets or [])
            runner = _Runner(Generator(target, api, work), api, scorer, tally, options, announce)
            try:
                await runner.measure()
            except _NoBaseline:
                tally.samples.clear()
            if options.output and tally.samples:
                await runner.write(options.output)
            tally.generated = api.generated
    return tally


@dataclass
class _Runner:
    generator: Generator
    api: Api
    scorer: Scorer
    tally: Tally
    options: RunOptions
    announce: Announce

    async def measure(self) -> None:
        if not self.tally.budgets:
            thoughts: list[int] = []

            async def note_length(job: Job, trace: Trace) -> None:
                thoughts.append(trace.answer.thought_tokens)

            await self._for_each_trace("Traces", note_length)
            self.tally.budgets = spread_over(thoughts) if thoughts else []
        await self._for_each_trace("Samples", self._score)

    async def write(self, path: Path) -> None:
        """Read the answers back from the store, in the order of the file."""
        with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
            for job in self.tally.jobs:
                row = job.prompt.kept | {"line": job.prompt.line, "sample": job.sample}
                row["answer"] = job.prompt.answer
                lines = [{"score": None, "error": self.tally.why_left_out(job)}]
                if sample := self.tally.samples.get(job.key):
                    answers = await self._answers(job, await self.generator.trace(job))
                    lines = [_result(b, answers[b], sample[b].score) for b in sample]
                file.writelines(json.dumps(row | each, ensure_ascii=False) + "\n" for each in lines)

    async def _for_each_trace(
        self, label: str, use: Callable[[Job, Trace], Awaitable[None]]
    ) -> None:
        tally = self.tally
        jobs = [job for job in tally.jobs if not tally.why_left_out(job)]
        pending, pace, before = iter(jobs), Pace(label, len(jobs)), self.api.generated

        async def work() -> None:
            for job in pending:
                try:
                    if trace := await self._baseline(job):
                        await use(job, trace)
                except RequestFailed as failure:
                    tally.failed[job.key] = str(failure)
                pace.advance(generating=self.api.generated > before)
                self.announce(pace.describe())

        self.announce(pace.describe())
        await _together(work() for _ in range(min(self.options.concurrency, len(jobs))))

    async def _baseline(self, job: Job) -> Trace | None:
        trace = await self.generator.trace(job)
        if limit := self.generator.limit_met(job, trace):
            self.tally.limited[job.key] = limit
        if not self.tally.has_baseline:
            raise _NoBaseline
        return None if limit else trace

    async def _answers(self, job: Job, trace: Trace) -> dict[int | None, Answer]:
        budgets = self.tally.budgets
        answers = await _together(self.generator.answer(job, trace, each) for each in budgets)
        return dict(zip([*budgets, None], [*answers, trace.answer], strict=True))

    async def _score(self, job: Job, trace: Trace) -> None:
        answers = await self._answers(job, trace)
        scores = {
            text: await asyncio.to_thread(self.scorer.score, job.prompt, text, trace.answer.text)
            for text in dict.fromkeys(answer.text for answer in answers.values())
        }
        self.tally.samples[job.key] = {
            budget: _scored(answer, scores[answer.text]) for budget, answer in answers.items()
        }


def _scored(answer: Answer, score: float) -> Scored:
    answer_tokens = answer.tokens - answer.thought_tokens
    return Scored(
        score, answer.cut, answer.truncated, answer.tokens, answer_tokens, not answer.text
    )


def _result(budget: int | None, answer: Answer, score: float) -> dict[str, Any]:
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
