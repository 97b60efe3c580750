"""How `tune` draws its table and its curve."""

from collections.abc import Iterator, Mapping

from rich.text import Text

from modelctl.cli import output
from modelctl.cli.layout import paragraph, styled
from modelctl.tuning.curve import Point
from modelctl.tuning.intervals import CONFIDENCE
from modelctl.tuning.result import Result
from modelctl.wording import counted

WIDEST_PLOT = 61
LABEL_WIDTH = len("unlimited")


def show_result(
    result: Result, saved: Mapping[str, str] | None, warnings: list[str], notes: list[str]
) -> None:
    verdict = result.verdict
    if result.points:
        output.say(paragraph(_heading(result)))
        output.say("\n" + "\n".join(_table(result)) + "\n")
        for line in _plot(result.points, verdict.recommended):
            output.console().print(line, soft_wrap=True)
        output.say("")
    output.say(paragraph(verdict.message))
    if verdict.hint:
        output.say(verdict.hint)
    if saved and (best := verdict.recommended):
        output.say(f"Saved {saved['path']}, with {best.reserve:,} tokens kept for the answer.")
        output.say(f"To apply it: {saved['command']}")
    for warning in warnings:
        output.warn(warning)
    for note in notes:
        output.note(note)


def _heading(result: Result) -> str:
    what = "Accuracy" if result.measure == "accuracy" else "Agreement with the unlimited answer"
    size, samples = counted(result.prompts, "prompt"), len(result.tally.samples)
    size += f" ({samples:,} samples)" if samples > result.prompts else ""
    return f"{what} on {size} from {result.name}, with {CONFIDENCE:.0%} intervals"


def _table(result: Result) -> Iterator[str]:
    headings = ["Budget", result.measure.title(), "Interval", "Change", "Interval", "Cut", "Tokens"]
    rows = [headings, *map(_cells, result.points)]
    if output.console().width < 72:  # The plot still shows the accuracy's interval.
        rows = [row[:2] + row[3:] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for number, row in enumerate(rows):
        yield styled("  ".join(map(str.rjust, row, widths)), bold=number == 0)


def _cells(point: Point) -> list[str]:
    low, high = (100 * edge for edge in point.difference_interval)
    change = [f"{100 * point.paired.difference:+.1f}", f"{low:+.1f} to {high:+.1f}"]
    return [
        _label(point),
        f"{point.accuracy:.1%}",
        " to ".join(f"{100 * edge:.0f}" for edge in point.interval),
        *(["", ""] if point.budget is None else change),
        f"{point.cut:.0%}",
        f"{point.mean_tokens:,.0f}",
    ]


def _plot(points: list[Point], recommended: Point | None) -> Iterator[Text]:
    """A row for each budget: its interval as a line, against a mark at the unlimited score."""
    dot, dash, mark, tick = "o-:+" if output.console().options.ascii_only else "●─┊┬"
    steps = max(16, min(WIDEST_PLOT, output.console().width - LABEL_WIDTH - 3) - 1) // 4 * 4
    for point in points:
        cells = [" "] * (steps + 1)
        low, high = (round(edge * steps) for edge in point.interval)
        cells[low : high + 1] = dash * (high + 1 - low)
        cells[round(points[-1].accuracy * steps)] = mark
        cells[round(point.accuracy * steps)] = dot
        colour = "bold green" if point is recommended else "cyan"
        yield Text.assemble(f"{_label(point):>{LABEL_WIDTH}}  ", ("".join(cells).rstrip(), colour))
    indent, quarter = " " * (LABEL_WIDTH + 2), steps // 4
    yield Text(indent + (tick + dash * (quarter - 1)) * 4 + tick, "dim")
    yield Text(indent + "0%" + "50%".rjust(2 * quarter) + "100%".rjust(2 * quarter - 1), "dim")


def _label(point: Point) -> str:
    return "unlimited" if point.budget is None else f"{point.budget:,}"
