"""Say what a run shows, what it cannot show and what to do next, and save it as a profile."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import tomlkit

from modelctl import paths
from modelctl.budget.profiles import profile_files
from modelctl.errors import BadInput
from modelctl.files import write_atomically
from modelctl.tuning import curve
from modelctl.tuning.curve import BudgetPoint, Sample
from modelctl.tuning.generation import Limit, SampleJob
from modelctl.wording import counted

MOST_LEFT_OUT = 0.05
"""The share of samples that limits may cut, and the share that may fail, in a run that counts."""

LIMIT_NAMES: dict[Limit, str] = {
    "ceiling": "the profile's ceiling",
    "reserve": "the profile's answer reserve",
    "server": "the server's own limit on output",
    "context": "the context",
    "row": "the row's max_tokens",
    "option": "--max-tokens",
}


@dataclass
class RunRecord:
    """What became of each job. A finished job's key is in `samples`, `limited` or `failed`."""

    jobs: list[SampleJob]
    budgets: list[int]
    samples: dict[str, Sample] = field(default_factory=dict)
    limited: dict[str, Limit] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    generated: int = 0

    @property
    def has_baseline(self) -> bool:
        return self._share(self.limited) <= MOST_LEFT_OUT

    @property
    def failed_too_often(self) -> bool:
        return self._share(self.failed) > MOST_LEFT_OUT

    @cached_property
    def _weights(self) -> dict[str, Fraction]:
        """Give each prompt the same weight, however many samples or repeated rows it has."""
        copies = Counter(job.prompt.identity for job in self.jobs)
        return {j.key: Fraction(1, len(copies) * copies[j.prompt.identity]) for j in self.jobs}

    def _share(self, keys: Iterable[str]) -> float:
        return float(sum(self._weights[key] for key in keys))

    def why_left_out(self, job: SampleJob) -> str | None:
        if limit := self.limited.get(job.key):
            return f"its unlimited trace was cut by {LIMIT_NAMES[limit]}"
        return self.failed.get(job.key)

    def by_prompt(self) -> list[list[Sample]]:
        grouped = defaultdict(list)
        for job in self.jobs:
            if job.key in self.samples:
                grouped[job.prompt.identity].append(self.samples[job.key])
        return list(grouped.values())


HOPELESS = 0.05
"""An unlimited accuracy up to this leaves a budget nothing to lose, so that any would pass."""
_CHECK_SCORING = "Compare the responses with the answers in --output FILE, or give --scorer."
_HELP_JUDGING = (
    "Ask for the answer in \\boxed{}, or give --scorer. In --output FILE their score is null."
)

_RAISE: dict[Limit, str] = {
    "ceiling": "Raise the ceiling, or lift it: modelctl restart {name} --profile open",
    "reserve": "Raise max_tokens, or lift the reserve: modelctl restart {name} --profile open",
    "server": "Raise max_new_tokens in {name}'s --override-generation-config.",
    "context": "Raise the context: modelctl restart {name} --max-model-len TOKENS",
    "row": "Raise max_tokens in the rows, or take it out.",
    "option": "Raise --max-tokens, or leave it out.",
}


class Recommendation(NamedTuple):
    """The budget to use, or the reason why there is none."""

    code: Literal[
        "recommended",
        "too-few-prompts",
        "all-lose",
        "all-wrong",
        "unjudged",
        "no-baseline",
        "requests-failed",
    ]
    message: str
    hint: str | None = None
    recommended: BudgetPoint | None = None
    prompts_needed: int | None = None

    @property
    def is_problem(self) -> bool:
        return self.code in ("no-baseline", "requests-failed")


@dataclass(frozen=True)
class TuneResult:
    """The curve of a finished run, and all that is said about it."""

    name: str
    measure: str
    tolerance: float
    record: RunRecord
    prompts: int
    points: list[BudgetPoint]

    @classmethod
    def of(cls, name: str, measure: str, tolerance: float, record: RunRecord) -> "TuneResult":
        prompts = record.by_prompt()
        points = curve.curve(prompts, record.budgets) if prompts else []
        return cls(name, measure, tolerance, record, len(prompts), points)

    @cached_property
    def verdict(self) -> Recommendation:
        if problem := self._problem():
            return problem
        within = f"{100 * self.tolerance:g} points of {self.measure}"
        best = curve.smallest_within(self.points, self.tolerance)
        if self.points[-1].accuracy is None or (not best and self._in_doubt()):
            message = f"No recommendation: it depends on {self._unjudged()}."
            return Recommendation("unjudged", message, _HELP_JUDGING)
        if best:
            if hopeless := self._hopeless():
                return Recommendation("all-wrong", f"No recommendation. {hopeless}", _CHECK_SCORING)
            message = (
                f"Recommended: a budget of {best.budget:,}, the smallest shown to lose at most "
                f"{within}. It generates {best.mean_tokens / self.points[-1].mean_tokens:.0%} "
                "of the tokens."
            )
            return Recommendation("recommended", message, recommended=best)
        if all(point.difference_interval[1] < -self.tolerance for point in self.points[:-1]):
            message = f"No recommendation: every budget loses more than {within}."
            return Recommendation("all-lose", message, "Try larger --budgets. The traces are kept.")
        message = (
            f"No recommendation: with {counted(self.prompts, 'prompt')}, too few to tell, no "
            f"budget is shown to lose at most {within}."
        )
        needed = curve.prompts_needed(self.points, self.tolerance)
        hint = "Try larger --budgets, or a wider --tolerance."
        if needed and needed > self.prompts:
            promising = any(
                p.least_favourable.difference > -self.tolerance for p in self.points[:-1]
            )
            hint = f"Roughly {needed:,} prompts would do"
            hint += ", if they are like these." if promising else ", with larger --budgets."
            return Recommendation("too-few-prompts", message, hint, prompts_needed=needed)
        return Recommendation("too-few-prompts", message, hint)

    def warnings(self) -> Iterator[str]:
        record = self.record
        if not self.points:
            return
        left_out = [(job, why) for job in record.jobs if (why := record.why_left_out(job))]
        for keys, fate in ((record.limited, "had no baseline"), (record.failed, "failed")):
            if first := next(((job, why) for job, why in left_out if job.key in keys), None):
                yield (
                    f"{counted(len(keys), 'sample')} of {len(record.jobs):,} {fate}, and every "
                    f"budget is scored without them. Line {first[0].prompt.line}: {first[1]}"
                )
        if blank := sum(sample[None].blank for sample in record.samples.values()):
            yield (
                f"With no limit, the model stopped without an answer in {counted(blank, 'sample')}"
                ". That lowers the baseline, and flatters every budget."
            )
        if (hopeless := self._hopeless()) and self.verdict.code != "all-wrong":
            yield f"{hopeless} {_CHECK_SCORING}"
        if short := [f"{point.budget:,}" for point in self.points if point.truncated]:
            yield (
                f"At a budget of {', '.join(short)}, some answers ran into the token limit. "
                "They are scored as they stand."
            )
        if any(point.unjudged for point in self.points) and self.verdict.code != "unjudged":
            doubt, best = self._in_doubt(), self.verdict.recommended
            message = f"The intervals allow for {self._unjudged()}, whether right or wrong."
            if best and doubt and doubt is not best:
                message += f" Once judged, a budget of {doubt.budget:,} may do."
            yield f"{message} {_HELP_JUDGING}"

    def notes(self) -> Iterator[str]:
        rows = [job for job in self.record.jobs if job.sample == 0]
        if repeats := len(rows) - len({job.prompt.identity for job in rows}):
            yield f"A prompt counts once, so {counted(repeats, 'repeated row')} only added samples."
        for reason, count in Counter(job.no_replay for job in rows).items():
            if reason:
                yield (
                    f"A replay cannot be faithful with {reason}, so {counted(count, 'prompt')} "
                    "took a real request for each budget."
                )
        if kept := sorted({name for job in self.record.jobs for name in job.prompt.kept} - {"id"}):
            yield f"Kept for the results, and not sent: {', '.join(kept)}."

    def as_json(self) -> dict[str, Any]:
        verdict = self.verdict
        return {
            "name": self.name,
            "measure": self.measure,
            "prompts": self.prompts,
            "budgets": [_point_as_json(point) for point in self.points],
            "tolerance": self.tolerance,
            "recommended": verdict.recommended and verdict.recommended.budget,
            "answer_reserve": verdict.recommended and verdict.recommended.reserve,
            "verdict": verdict.code,
            "message": verdict.message,
            "hint": verdict.hint,
            "prompts_needed": verdict.prompts_needed,
            "unjudged": sum(point.unjudged for point in self.points),
            "limited": len(self.record.limited),
            "failed": len(self.record.failed),
            "generated_tokens": self.record.generated,
        }

    def _in_doubt(self) -> BudgetPoint | None:
        """Find the smallest budget that would pass if the unjudged answers went its way."""
        for point in self.points[:-1]:
            if point.most_favourable.interval(self.prompts)[0] >= -self.tolerance:
                return point
        return None

    def _unjudged(self) -> str:
        count = sum(point.unjudged for point in self.points)
        return f"{counted(count, 'answer')} that could not be judged"

    def _hopeless(self) -> str | None:
        if (accuracy := self.points[-1].accuracy) is None or accuracy > HOPELESS:
            return None
        return f"With no limit the accuracy is {accuracy:.0%}, so a budget has nothing to lose."

    def _problem(self) -> Recommendation | None:
        record, allowed = self.record, f"more than the {MOST_LEFT_OUT:.0%} allowed"
        if not record.has_baseline:
            limits = [limit for limit, _ in Counter(record.limited.values()).most_common()]
            traces = counted(len(record.jobs), "unlimited trace")
            message = (
                f"There is no baseline: {' and '.join(LIMIT_NAMES[each] for each in limits)} cut "
                f"at least {len(record.limited):,} of {traces}, which is {allowed}."
            )
            return Recommendation("no-baseline", message, _RAISE[limits[0]].format(name=self.name))
        if record.failed_too_often:
            first = next(job for job in record.jobs if job.key in record.failed)
            message = (
                f"No recommendation: {len(record.failed):,} of "
                f"{counted(len(record.jobs), 'sample')} failed, which is {allowed}."
            )
            if not self.points:
                message += f" Line {first.prompt.line}: {record.failed[first.key]}"
            hint = "Mend the cause. The same command then tries only those again."
            return Recommendation("requests-failed", message, hint)
        return None


def _point_as_json(point: BudgetPoint) -> dict[str, Any]:
    return {
        "budget": point.budget,
        "accuracy": point.accuracy,
        "interval": point.interval,
        "difference": point.paired.difference,
        "difference_interval": point.difference_interval,
        "unjudged": point.unjudged,
        "cut": point.cut,
        "truncated": point.truncated,
        "mean_tokens": point.mean_tokens,
    }


_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")


def profile_path(name: str, *, overwrite: bool) -> Path:
    if not _NAME.fullmatch(name):
        hint = "Use up to 64 letters, digits, dots, dashes and underscores."
        raise BadInput(f"{name!r} cannot be a profile's name.", hint)
    if not overwrite and (existing := profile_files().get(name)):
        message = f"There is already a profile named {name}, in {existing}."
        raise BadInput(message, "Choose another name, or add --force.", code="profile-exists")
    return paths.profiles_dir() / f"{name}.toml"


def save_profile(name: str, point: BudgetPoint, description: str, *, overwrite: bool) -> Path:
    """Save a budget as a profile. It has no ceiling, so the next run of `tune` can ask for more."""
    path = profile_path(name, overwrite=overwrite)
    table = {"description": description, "default": point.budget, "answer_reserve": point.reserve}
    write_atomically(path, tomlkit.dumps(table), mode=0o644)
    return path
