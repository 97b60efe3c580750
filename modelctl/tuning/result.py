"""What a run shows, what it cannot show, and what to do next."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from modelctl.tuning import curve
from modelctl.tuning.curve import Point
from modelctl.tuning.generation import Limit
from modelctl.tuning.store import digest
from modelctl.tuning.tally import LIMIT_NAMES, MOST_LEFT_OUT, Tally
from modelctl.wording import counted

HOPELESS = 0.05
"""An unlimited accuracy up to this leaves a budget nothing to lose, so that any would pass."""
_CHECK_SCORING = "Compare the responses with the answers in --output FILE, or give --scorer."

_RAISE: dict[Limit, str] = {
    "ceiling": "Raise the ceiling, or lift it: modelctl restart {name} --profile open",
    "reserve": "Raise max_tokens, or lift the reserve: modelctl restart {name} --profile open",
    "server": "Raise max_new_tokens in {name}'s --override-generation-config.",
    "context": "Raise the context: modelctl restart {name} --max-model-len TOKENS",
    "row": "Raise max_tokens in the rows, or take it out.",
    "option": "Raise --max-tokens, or leave it out.",
}


class Verdict(NamedTuple):
    code: Literal[
        "recommended", "too-few-prompts", "all-lose", "all-wrong", "no-baseline", "requests-failed"
    ]
    message: str
    hint: str | None = None
    recommended: Point | None = None
    prompts_needed: int | None = None

    @property
    def is_problem(self) -> bool:
        return self.code in ("no-baseline", "requests-failed")


@dataclass(frozen=True)
class Result:
    name: str
    measure: str
    tolerance: float
    tally: Tally
    prompts: int
    points: list[Point]

    @classmethod
    def of(cls, name: str, measure: str, tolerance: float, tally: Tally) -> "Result":
        prompts = tally.by_prompt()
        points = curve.curve(prompts, tally.budgets) if prompts else []
        return cls(name, measure, tolerance, tally, len(prompts), points)

    @property
    def verdict(self) -> Verdict:
        if problem := self._problem():
            return problem
        within = f"{100 * self.tolerance:g} points of {self.measure}"
        if best := curve.smallest_within(self.points, self.tolerance):
            if hopeless := self._hopeless():
                return Verdict("all-wrong", f"No recommendation. {hopeless}", _CHECK_SCORING)
            message = (
                f"Recommended: a budget of {best.budget:,}, the smallest shown to lose at most "
                f"{within}. It generates {best.mean_tokens / self.points[-1].mean_tokens:.0%} "
                "of the tokens."
            )
            return Verdict("recommended", message, recommended=best)
        if curve.all_lose(self.points, self.tolerance):
            message = f"No recommendation: every budget loses more than {within}."
            return Verdict("all-lose", message, "Try larger --budgets. The traces are kept.")
        message = (
            f"No recommendation: with {counted(self.prompts, 'prompt')}, too few to tell, no "
            f"budget is shown to lose at most {within}."
        )
        needed = curve.prompts_needed(self.points, self.tolerance)
        hint = "Try larger --budgets, or a wider --tolerance."
        if needed and needed > self.prompts:
            promising = any(p.paired.difference > -self.tolerance for p in self.points[:-1])
            hint = f"Roughly {needed:,} prompts would do"
            hint += ", if they are like these." if promising else ", with larger --budgets."
            return Verdict("too-few-prompts", message, hint, prompts_needed=needed)
        return Verdict("too-few-prompts", message, hint)

    def warnings(self) -> Iterator[str]:
        tally = self.tally
        if not self.points:
            return
        left_out = [(job, why) for job in tally.jobs if (why := tally.why_left_out(job))]
        for keys, fate in ((tally.limited, "had no baseline"), (tally.failed, "failed")):
            if first := next(((job, why) for job, why in left_out if job.key in keys), None):
                yield (
                    f"{counted(len(keys), 'sample')} of {len(tally.jobs):,} {fate}, and every "
                    f"budget is scored without them. Line {first[0].prompt.line}: {first[1]}"
                )
        if blank := sum(sample[None].blank for sample in tally.samples.values()):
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
        rows = [digest(job.request) for job in tally.jobs if job.sample == 0]
        if repeats := len(rows) - len(set(rows)):
            yield (
                f"The intervals are too narrow: they count {counted(repeats, 'repeated row')} as "
                "new evidence. Use --samples to repeat a prompt."
            )

    def notes(self) -> Iterator[str]:
        reasons = Counter(job.no_replay for job in self.tally.jobs if job.sample == 0)
        for reason, count in reasons.items():
            if reason:
                yield (
                    f"A replay cannot be faithful with {reason}, so {counted(count, 'prompt')} "
                    "took a real request for each budget."
                )
        if kept := sorted({name for job in self.tally.jobs for name in job.prompt.kept} - {"id"}):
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
            "limited": len(self.tally.limited),
            "failed": len(self.tally.failed),
            "generated_tokens": self.tally.generated,
        }

    def _hopeless(self) -> str | None:
        if (accuracy := self.points[-1].accuracy) > HOPELESS:
            return None
        return f"With no limit the accuracy is {accuracy:.0%}, so a budget has nothing to lose."

    def _problem(self) -> Verdict | None:
        tally, allowed = self.tally, f"more than the {MOST_LEFT_OUT:.0%} allowed"
        if not tally.has_baseline:
            limits = [limit for limit, _ in Counter(tally.limited.values()).most_common()]
            message = (
                f"There is no baseline: {' and '.join(LIMIT_NAMES[each] for each in limits)} cut "
                f"at least {len(tally.limited):,} of {counted(len(tally.jobs), 'unlimited trace')}"
                f", which is {allowed}."
            )
            return Verdict("no-baseline", message, _RAISE[limits[0]].format(name=self.name))
        if tally.failed_too_often:
            first = next(job for job in tally.jobs if job.key in tally.failed)
            message = (
                f"No recommendation: {len(tally.failed):,} of {counted(len(tally.jobs), 'sample')} "
                f"failed, which is {allowed}."
            )
            if not self.points:
                message += f" Line {first.prompt.line}: {tally.failed[first.key]}"
            hint = "Mend the cause. The same command then tries only those again."
            return Verdict("requests-failed", message, hint)
        return None


def _point_as_json(point: Point) -> dict[str, Any]:
    return {
        "budget": point.budget,
        "accuracy": point.accuracy,
        "interval": point.interval,
        "difference": point.paired.difference,
        "difference_interval": point.difference_interval,
        "cut": point.cut,
        "truncated": point.truncated,
        "mean_tokens": point.mean_tokens,
    }
