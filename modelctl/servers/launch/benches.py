"""What `bench` measured on this host, kept for comparisons and for later plans."""

import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from modelctl import paths, schema
from modelctl.errors import BadInput
from modelctl.files import read_settings, write_atomically
from modelctl.memory.speed import BenchedSpeed, Workload

MOST_KEPT = 50
MOST_STEPS = 16
LARGEST_FIGURE = 1e11
_DAMAGE = (BadInput, ValueError, TypeError, KeyError, RecursionError)


class BenchStep(NamedTuple):
    """What one number of users got. The figures are None if no request was completed."""

    users: int
    completed: int
    failed: int
    first_failure: str | None = None
    prompt_tokens: int | None = None
    output_tokens: int | None = None
    """The means of what was really sent and generated."""
    tokens_per_second_each: float | None = None
    tokens_per_second_total: float | None = None
    first_token_seconds: float | None = None
    first_token_seconds_p99: float | None = None
    planned_each_range: list[float] | None = None
    planned_total_range: list[float] | None = None
    shared: bool = False
    """Others' requests ran meanwhile, as only --force allows."""

    @property
    def workload(self) -> Workload:
        return Workload(self.users, self.prompt_tokens or 0, self.output_tokens or 0)


class BenchResult(NamedTuple):
    name: str
    time: float
    settings: dict[str, str]
    """What tells its launch from another, without secrets."""
    prompt_tokens: int
    output_tokens: int
    steps: list[BenchStep]
    digest: str | None = None
    """That of the plans which may rest on it."""

    @property
    def lengths(self) -> tuple[int, int]:
        return self.prompt_tokens, self.output_tokens


def path() -> Path:
    return paths.host_state_dir() / "benches-v1.json"


def load() -> tuple[list[BenchResult], list[str]]:
    """Read the results that are whole, oldest first, with a warning if any is not."""
    if not path().exists():
        return [], []
    results = []
    with suppress(*_DAMAGE):
        stored = json.loads(read_settings(path()))["results"]
        for each in stored:
            with suppress(*_DAMAGE):
                results.append(_restored(each))
        if len(results) == len(stored):
            return results, []
    ignored = "some saved speeds are ignored" if results else "saved speeds are ignored"
    return results, [f"{path()} is damaged, so {ignored}. `bench` sets it aside."]


def add(new: BenchResult) -> None:
    earlier, damage = load()
    if damage:
        shutil.copy(path(), path().with_suffix(".damaged"))
    results = [*earlier, new][-MOST_KEPT:]
    stored = [r._asdict() | {"steps": [step._asdict() for step in r.steps]} for r in results]
    write_atomically(path(), json.dumps({"results": stored}))


def speeds_in(results: list[BenchResult]) -> tuple[BenchedSpeed, ...]:
    """List the steps that a plan may rest on: those with no failure and nobody else."""
    return tuple(
        BenchedSpeed(result.digest, result.time, load, each, total, first_token)
        for result in results
        for step in result.steps
        if result.digest and not (step.failed or step.shared) and all(load := step.workload)
        if (each := step.tokens_per_second_each)
        and (total := step.tokens_per_second_total)
        and (first_token := step.first_token_seconds)
    )


def _restored(stored: dict[str, list[object]]) -> BenchResult:
    steps = [schema.restore(BenchStep, step) for step in stored["steps"]]
    result = schema.restore(BenchResult, stored | {"steps": []})._replace(steps=steps)
    ranges = [r for step in steps for r in (step.planned_each_range, step.planned_total_range) if r]
    figures = [n for row in (result, *steps, *ranges) for n in row if isinstance(n, int | float)]
    is_sound = all(0 <= figure < LARGEST_FIGURE for figure in figures)
    if not (is_sound and steps and all(len(edges) == 2 for edges in ranges)):
        raise ValueError(stored)
    return result
