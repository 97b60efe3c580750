"""Run `modelctl tune`, and draw its table and its curve."""

import asyncio
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from modelctl.cli import output
from modelctl.cli.layout import figures, paragraph
from modelctl.cli.names import server_named
from modelctl.cli.options import Json
from modelctl.cli.plot import Plot
from modelctl.cli.reaching import is_elsewhere
from modelctl.errors import BadInput, Exit
from modelctl.memory.speed import Estimate, estimate_json
from modelctl.servers.definition import store
from modelctl.servers.launch.planning import speed_of
from modelctl.tuning.curve import CONFIDENCE, BudgetPoint
from modelctl.tuning.prompts import read_prompts
from modelctl.tuning.result import TuneResult, profile_path, save_profile
from modelctl.tuning.run import RunOptions, run
from modelctl.tuning.scoring import Scorer
from modelctl.tuning.server import tuned_server
from modelctl.wording import counted

MOST_BUDGETS = 64


def command(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME] FILE",
            help="The server, which may be left out when there is only one, and the prompts.",
        ),
    ] = None,
    budgets: Annotated[
        str | None,
        typer.Option(metavar="N,N,...", help="Chosen from the thoughts' lengths unless given."),
    ] = None,
    tolerance: Annotated[
        float, typer.Option(metavar="SHARE", help="The accuracy that a budget may lose.")
    ] = 0.05,
    scorer: Annotated[
        str | None,
        typer.Option(metavar="COMMAND", help="Reads a JSON object, and prints a score of 0 to 1."),
    ] = None,
    max_tokens: Annotated[
        int | None, typer.Option(min=1, help="Limit a thought. By default it may fill the context.")
    ] = None,
    samples: Annotated[int, typer.Option(min=1, max=1024, help="Thoughts for each prompt.")] = 1,
    concurrency: Annotated[int, typer.Option(min=1, max=512, help="Requests at once.")] = 32,
    timeout: Annotated[
        int, typer.Option(metavar="SECONDS", min=1, max=10**6, help="How long a request may take.")
    ] = 3600,
    results: Annotated[
        Path | None,
        typer.Option("--output", metavar="FILE", help="Write every answer and its score here."),
    ] = None,
    save: Annotated[
        str | None, typer.Option(metavar="PROFILE", help="Save the recommendation as a profile.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Let --save replace a profile.")] = False,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="First delete the work kept for this server.")
    ] = False,
    as_json: Json = False,
) -> Exit:
    """Find the smallest thinking budget that keeps your accuracy, from one run.

    FILE is JSON Lines, or CSV with a header. A row has `prompt` or `messages`, and may have
    `answer`. Each prompt thinks once without a limit, and answers again from each budget's cut.

    Finished work is kept, so the same command goes on where it stopped.
    Exits 7 if over 5% of the unlimited thoughts were cut, or over 5% of the samples failed.
    """
    name, file = _name_and_file(words or [])
    if not 0 <= tolerance <= 1:
        raise BadInput("--tolerance is a share from 0 to 1.", "For two points, give 0.02.")
    options = RunOptions(
        _budgets(budgets), max_tokens, samples, concurrency, timeout, fresh, results
    )
    rows = read_prompts(file)
    scoring = Scorer.choose(file, rows, scorer)
    prompts = list(filter(scoring.can_score, rows))
    if results:
        _check_writable(results, file)
    if save is not None:
        profile_path(save, overwrite=force)
    server = tuned_server(server_named(name, "tune NAME FILE"))
    try:
        with output.progress() as announce:
            record = asyncio.run(run(server, prompts, scoring, options, announce))
    except KeyboardInterrupt:
        output.note("The finished work is kept. The same command goes on from here.")
        raise

    result = TuneResult.of(server.name, scoring.measure, tolerance, record)
    warnings, notes = list(result.warnings()), list(result.notes())
    if unanswered := len(rows) - len(prompts):
        warnings.append(f"Left out for having no answer: {counted(unanswered, 'row')}.")
    saved = None
    if save is not None and (best := result.verdict.recommended):
        description = f"Tuned for {server.name} on {counted(result.prompts, 'prompt')}"
        path = save_profile(save, best, description, overwrite=force)
        saved = {"path": str(path), "command": f"modelctl restart {server.name} --profile {save}"}
    elif save is not None:
        notes.append(f"With no recommendation, the profile {save} was not saved.")
    speed = speed_of(server.name)
    seconds = [speed.seconds_for(round(point.mean_tokens)) for point in result.points]
    if seconds and not any(seconds):
        notes.append(f"The seconds are not known. {speed.unknown_reason}")
    fields = result.as_json()
    for budget, time in zip(fields["budgets"], seconds, strict=True):
        budget |= estimate_json("seconds", time)
    fields |= {"saved": saved, "warnings": warnings, "notes": notes}
    output.report(
        fields, lambda: _show_result(result, seconds, saved, warnings, notes), as_json=as_json
    )
    return Exit.PROBLEM_FOUND if result.verdict.is_problem else Exit.DONE


def _name_and_file(words: list[str]) -> tuple[str | None, Path]:
    if not 1 <= len(words) <= 2 or _names_only_a_server(words[-1]):
        hint = "modelctl tune [NAME] prompts.jsonl --budgets 0,256,1024"
        raise BadInput("tune takes one file of prompts.", hint, code="usage")
    return (words[0] if words[1:] else None), Path(words[-1])


def _names_only_a_server(word: str) -> bool:
    return (word in store.names() or is_elsewhere(word)) and not Path(word).exists()


def _budgets(text: str | None) -> list[int] | None:
    if text is None:
        return None
    words = text.replace(",", " ").split()
    # In 1,024 the comma would otherwise give budgets of 1 and 24.
    if not words or not all(re.fullmatch(r"0|[1-9][0-9]{0,8}", word) for word in words):
        hint = "Give whole numbers of tokens, as in 0,256,1024. Unlimited is always measured."
        raise BadInput(f"--budgets cannot be {text!r}.", hint)
    if len(words) > MOST_BUDGETS:
        raise BadInput(f"--budgets takes at most {MOST_BUDGETS}.")
    return sorted(set(map(int, words)))


def _check_writable(results: Path, prompts: Path) -> None:
    if results.exists() and results.samefile(prompts):
        raise BadInput(f"--output would overwrite the prompts in {prompts}.", "Name another file.")
    place = results if results.exists() else results.parent
    if results.is_dir() or not results.parent.is_dir() or not os.access(place, os.W_OK):
        raise BadInput(f"Cannot write to {results}.", "Name a file in a folder that exists.")


def _show_result(
    result: TuneResult,
    seconds: list[Estimate | None],
    saved: Mapping[str, str] | None,
    warnings: list[str],
    notes: list[str],
) -> None:
    verdict = result.verdict
    if result.points:
        output.say(paragraph(_heading(result)))
        output.say(f"\n{_table(result, seconds)}\n")
        _plot(result.points, verdict.recommended).show()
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


def _heading(result: TuneResult) -> str:
    what = "Accuracy" if result.measure == "accuracy" else "Agreement with the unlimited answer"
    size, samples = counted(result.prompts, "prompt"), len(result.record.samples)
    size += f" ({samples:,} samples)" if samples > result.prompts else ""
    return f"{what} on {size} from {result.name}, with {CONFIDENCE:.0%} intervals"


def _table(result: TuneResult, seconds: list[Estimate | None]) -> str:
    headings = ["Budget", result.measure.title(), "Interval", "Change", "Interval", "Cut", "Tokens"]
    any_unjudged = any(point.unjudged for point in result.points)
    rows = [
        [*_cells(point), str(time or ""), f"{point.unjudged:,}" if any_unjudged else ""]
        for point, time in zip(result.points, seconds, strict=True)
    ]
    # The plot shows the first interval too.
    return figures([*headings, "Seconds", "Unjudged"], rows, spare=[2])


def _cells(point: BudgetPoint) -> list[str]:
    low, high = (100 * edge for edge in point.difference_interval)
    change = [f"{100 * point.paired.difference:+.1f}", f"{low:+.1f} to {high:+.1f}"]
    return [
        _label(point),
        "-" if point.accuracy is None else f"{point.accuracy:.1%}",
        " to ".join(f"{100 * edge:.0f}" for edge in point.interval),
        *(["", ""] if point.budget is None else change),
        f"{point.cut:.0%}",
        f"{point.mean_tokens:,.0f}",
    ]


def _plot(points: list[BudgetPoint], recommended: BudgetPoint | None) -> Plot:
    """Draw each budget's interval as a line, against a mark at the unlimited score."""
    plot = Plot([f"{_label(point)}  " for point in points], 1, "{:.0%}")
    for row, point in enumerate(points):
        colour = "bold green" if point is recommended else "cyan"
        plot.span(row, *point.interval, "─", colour)
        for accuracy, sign in ((points[-1].accuracy, "┊"), (point.accuracy, "●")):
            if accuracy is not None:
                plot.put(row, accuracy, sign, colour)
    return plot


def _label(point: BudgetPoint) -> str:
    return "unlimited" if point.budget is None else f"{point.budget:,}"
