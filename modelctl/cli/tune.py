import asyncio
import os
import re
from pathlib import Path
from typing import Annotated

import typer

from modelctl.cli import output
from modelctl.cli.options import Json
from modelctl.cli.tune_view import show_result
from modelctl.errors import BadInput, Exit
from modelctl.servers.definition import store
from modelctl.tuning.prompts import read_prompts
from modelctl.tuning.result import Result
from modelctl.tuning.run import RunOptions, run
from modelctl.tuning.saving import profile_path, save_profile
from modelctl.tuning.scoring import Scorer
from modelctl.tuning.target import target_named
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
        int | None, typer.Option(min=1, help="Limit a trace. The rest of the context unless given.")
    ] = None,
    samples: Annotated[int, typer.Option(min=1, max=1024, help="Traces for each prompt.")] = 1,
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
    Exits 7 if over 5% of the unlimited traces were cut, or over 5% of the samples failed.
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
    target = target_named(store.resolve_name(name))
    try:
        with output.progress() as announce:
            tally = asyncio.run(run(target, prompts, scoring, options, announce))
    except KeyboardInterrupt:
        output.note("The finished work is kept. The same command goes on from here.")
        raise

    result = Result.of(target.name, scoring.measure, tolerance, tally)
    warnings, notes = list(result.warnings()), list(result.notes())
    if unanswered := len(rows) - len(prompts):
        warnings.append(f"Left out for having no answer: {counted(unanswered, 'row')}.")
    saved = None
    if save is not None and (best := result.verdict.recommended):
        description = f"Tuned for {target.name} on {counted(result.prompts, 'prompt')}"
        path = save_profile(save, best, description, overwrite=force)
        saved = {"path": str(path), "command": f"modelctl restart {target.name} --profile {save}"}
    elif save is not None:
        notes.append(f"With no recommendation, the profile {save} was not saved.")
    fields = result.as_json() | {"saved": saved, "warnings": warnings, "notes": notes}
    output.report(fields, lambda: show_result(result, saved, warnings, notes), as_json=as_json)
    return Exit.PROBLEM_FOUND if result.verdict.is_problem else Exit.DONE


def _name_and_file(words: list[str]) -> tuple[str | None, Path]:
    if not 1 <= len(words) <= 2 or _names_only_a_server(words[-1]):
        hint = "modelctl tune [NAME] prompts.jsonl --budgets 0,256,1024"
        raise BadInput("tune takes one file of prompts.", hint, code="usage")
    return (words[0] if words[1:] else None), Path(words[-1])


def _names_only_a_server(word: str) -> bool:
    return word in store.names() and not Path(word).exists()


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
