"""Show what `bench` measured: its table, its curve beside the plan's range, and its conclusion."""

import math
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import pairwise
from typing import Any

from modelctl.bench.results import BenchReport, LatencyLimits
from modelctl.cli import output
from modelctl.cli.layout import figures, paragraph
from modelctl.cli.plot import WIDEST, Plot, draw
from modelctl.servers.launch.benches import BenchResult, BenchStep
from modelctl.wording import counted

ROWS = 12
"""Above the row for 0. A quarter of them lie between two labels."""
MEASURED, MISSED, OTHER, PLANNED = "bold cyan", "bold yellow", "magenta", "dim"


def show(report: BenchReport) -> None:
    result, other = report.result, report.other
    lengths = f"{result.prompt_tokens:,} tokens in and {result.output_tokens:,} out"
    output.say(paragraph(f"{_title(result)}, with {lengths}. Speeds are in tokens a second."))
    output.say(f"\n{_table(result.steps)}\n")
    if _curve(result):
        _plot(report)
    output.say(paragraph(_conclusion(result, report.limits)))
    if other:
        served = counted(report.limits.users_served(other), "user")
        output.say("\n" + paragraph(f"Compared with {_title(other)}, which served {served}:"))
        for change in report.changes:
            output.say(f"  {change}")
        if comparison := list(_comparison(result, other)):
            output.say("\n" + figures(["Users", "Each", "Total", "First token"], comparison))
    for warning in report.warnings:
        output.warn(warning)
    for note in report.notes:
        output.note(note)


def show_kernel(timings: dict[str, Any]) -> None:
    output.say(paragraph(f"Microseconds for one step's budgets on {timings['device']}"))
    rows = [
        [
            *(f"{case[key]:,}" for key in ("requests", "drafts", "history")),
            *(f"{case[key]:,.1f}" for key in ("microseconds", "vllm_microseconds")),
            f"{case['microseconds'] / case['vllm_microseconds']:.2f}",
        ]
        for case in timings["cases"]
    ]
    output.say(f"\n{figures(['Requests', 'Drafts', 'History', 'modelctl', 'vLLM', 'Ratio'], rows)}")
    slowest = max(admission["microseconds"] for admission in timings["admissions"])
    output.say("\n" + paragraph(f"Admitting a prompt of 128K tokens took up to {slowest:,.0f}."))


def _title(result: BenchResult) -> str:
    return f"{result.name} at {datetime.fromtimestamp(result.time):%Y-%m-%d %H:%M}"


def _table(steps: Sequence[BenchStep]) -> str:
    headings = ["Users", "Each", "Planned", "Total", "Planned", "First token", "p99", "Failed"]
    rows = [
        [
            f"{step.users:,}",
            _speed(step.tokens_per_second_each),
            " to ".join(map(_speed, step.planned_each_range or ())),
            _speed(step.tokens_per_second_total),
            " to ".join(map(_speed, step.planned_total_range or ())),
            _seconds(step.first_token_seconds),
            _seconds(step.first_token_seconds_p99),
            f"{step.failed:,}",
        ]
        for step in steps
    ]
    return figures(headings, rows, spare=(6, 4, 2))


def _comparison(result: BenchResult, other: BenchResult) -> Iterator[list[str]]:
    before = {step.users: step for step in other.steps}
    for new in result.steps:
        if old := before.get(new.users):
            yield [
                f"{new.users:,}",
                _change(old.tokens_per_second_each, new.tokens_per_second_each),
                _change(old.tokens_per_second_total, new.tokens_per_second_total),
                _change(old.first_token_seconds, new.first_token_seconds),
            ]


def _conclusion(result: BenchResult, limits: LatencyLimits) -> str:
    served = limits.users_served(result)
    within = (
        f"a first token within {limits.max_first_token_seconds:g} s, "
        f"and {limits.min_tokens_per_second:g} tokens a second or more"
    )
    missed = next(filter(limits.miss, result.steps), None)
    if missed is None:
        return f"It serves at least {counted(served, 'user')} with {within}."
    why = f"With {counted(missed.users, 'user')}, {limits.miss(missed)}."
    if not served:
        return f"No step had {within}. {why}"
    return f"It serves {counted(served, 'user')} with {within}. {why}"


def _plot(report: BenchReport) -> None:
    """Draw the speed for each user against the total. The plan's range lies behind the curves."""
    result, other = report.result, report.other
    own, others = _curve(result), _curve(other) if other else []
    planned = [
        (*step.planned_total_range, *step.planned_each_range)
        for step in result.steps
        if step.planned_total_range and step.planned_each_range
    ]
    corners = [*own, *others, *((total, each) for _, total, _, each in planned)]
    right, top = (_round_top(1.05 * max(axis)) for axis in zip(*corners, strict=True))
    ticks = {row: f"{top * (1 - row / ROWS):,g} ┤" for row in range(0, ROWS + 1, ROWS // 4)}
    plot = Plot([ticks.get(row, "│") for row in range(ROWS + 1)], right, "{:,g}")

    def row_of(each: float) -> int:
        return round(ROWS * (1 - each / top))

    for least, most, slowest, quickest in _joined(planned):
        for row in range(row_of(quickest), row_of(slowest) + 1):
            plot.span(row, least, most, "░", PLANNED)
    for curve, style in ((others, OTHER), (own, "cyan")):
        for total, each in _joined(curve):
            plot.put(row_of(each), total, "·", style)
    for total, each in others:
        plot.put(row_of(each), total, "○", OTHER)
    marks = [
        (step.users, row_of(each), total, MISSED if report.limits.miss(step) else MEASURED)
        for step, (total, each) in zip(filter(_is_drawn, result.steps), own, strict=True)
    ]
    for _, row, total, style in marks:
        plot.put(row, total, "●", style)
    for users, row, total, style in reversed(marks):
        plot.name(row, total, str(users), style, over="░·")
    draw(("Each user's speed, against the total", "bold"))
    plot.show()
    legend = [("● users", MEASURED), *[("  ░ planned", PLANNED)] * bool(planned)]
    if other and others:
        legend.append((f"  ○ {'before' if other.name == result.name else other.name}", OTHER))
    draw((" " * len(plot.labels[0]), ""), *legend)
    output.say("")


def _is_drawn(step: BenchStep) -> bool:
    return bool(step.tokens_per_second_total and step.tokens_per_second_each)


def _curve(result: BenchResult) -> list[tuple[float, float]]:
    drawn = filter(_is_drawn, result.steps)
    return [(step.tokens_per_second_total or 0, step.tokens_per_second_each or 0) for step in drawn]


def _joined(points: Sequence[Sequence[float]]) -> Iterator[Sequence[float]]:
    """Give the points, and enough between each pair that no column is skipped."""
    yield from points
    for start, end in pairwise(points):
        for part in range(1, WIDEST):
            yield [a + (b - a) * part / WIDEST for a, b in zip(start, end, strict=True)]


def _round_top(highest: float) -> float:
    """Find an end for an axis whose quarters are round numbers."""
    unit = 10.0 ** math.floor(math.log10(highest / 4))
    return next(
        4 * n * unit for n in (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10) if 4 * n * unit >= highest
    )


def _speed(value: float | None) -> str:
    return "-" if value is None else f"{value:,.{1 if value < 100 else 0}f}"


def _seconds(value: float | None) -> str:
    return "-" if value is None else f"{value:,.2f} s"


def _change(old: float | None, new: float | None) -> str:
    return f"{new / old - 1:+.0%}" if old and new else "-"
