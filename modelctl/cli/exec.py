"""The `exec` verb. It prints only to stderr, since stdout is the harness's."""

import json
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from modelctl.cli import output, reaching
from modelctl.cli.names import server_named
from modelctl.errors import BadInput, ModelctlError
from modelctl.records.endings import TOLERATED_SHARE, share
from modelctl.router import catalog, discovery
from modelctl.servers.definition import personal_keys, store
from modelctl.servers.responses.harness import Harness, run_harness
from modelctl.servers.responses.run_report import RunReport, cause_so_far, judge_run
from modelctl.servers.responses.runs import Destination, HarnessRun, direct_run, routed_run
from modelctl.wording import counted

EXAMPLE = "modelctl exec qwen -- inspect eval gsm8k.py --model openai/Qwen/Qwen3-8B"


def command(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME] -- COMMAND...",
            help="The server, unless there is only one, and the harness to run against it.",
        ),
    ] = None,
    tolerate: Annotated[
        str | None,
        typer.Option(metavar="SHARE", help="Allow this share of unfit responses: 0.01 or 1%."),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the summary as JSON.")
    ] = None,
    router: Annotated[
        bool,
        typer.Option("--router", help="Go through the router, as for a server that is on demand."),
    ] = False,
) -> int:
    """Run an evaluation harness against a server, and judge that run's responses alone.

    The command gets OPENAI_BASE_URL and Anthropic's equivalent, and {url} in an argument becomes
    the base URL. It keeps your own keys for a grader, and never gets the server's.
    Options go before the --.

    Exits with the command's status if it failed, or else with 7 if a response was cut, lost or
    rejected, ended while thinking or was left empty by a budget, or if every answer was empty.
    """
    from modelctl.servers.responses.relay import relaying  # aiohttp is slow to import.

    name, argv = _split(words or [])
    tolerated = _share(tolerate or "0")
    if report:  # An earlier pass must not outlive this run, nor a wrong path be found after it.
        _save(report, "")
    with _open_run(server_named(name, "exec NAME --router -- COMMAND"), router=router) as run:
        harness = Harness(argv, run.destination.lasting_keys)
        with relaying(run, harness) as url:
            status = run_harness(harness.argv(url), harness.environ(url), _EarlyWarning(run).check)
        judged = judge_run(run, status, tolerated)
    _show_report(judged)
    if report:
        _save(report, json.dumps(judged.as_json(), indent=2) + "\n")
    return judged.exit


def _open_run(name: str, *, router: bool) -> AbstractContextManager[HarnessRun]:
    routed, routers = reaching.through_router(name, asked=router), discovery.client()
    entries = catalog.read_all()
    entry = entries.get(name)
    routers_key = routers.key if routers else None
    own_keys = entry.keys if entry else []
    keys = frozenset(filter(None, [*own_keys, routers_key, personal_keys.owner_key()]))
    if routed is None:
        return direct_run(name, frozenset([name, *(entry.models if entry else [])]), keys)
    models = frozenset(model for each in entries.values() for model in (each.name, *each.models))
    return routed_run(store.load(name), Destination(routed.client, models, keys))


def _split(words: list[str]) -> tuple[str | None, list[str]]:
    match words:
        case ["--", program, *arguments] if program:
            return None, [program, *arguments]
        case [name, "--", program, *arguments] if program:
            return name, [program, *arguments]
    raise BadInput("exec needs a command, after --.", f"For example: {EXAMPLE}", code="usage")


def _share(word: str) -> float:
    with suppress(ValueError):
        share = float(f"{word[:-1].strip()}e-2" if word.endswith("%") else word)
        if 0 <= share <= 1:
            return share
    raise BadInput(f"--tolerate takes a share, such as 0.01 or 1%, not {word!r}.", code="usage")


def _save(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}.") from None


class _EarlyWarning:
    """Warns once, as soon as too many of a run's responses are unfit to score."""

    def __init__(self, run: HarnessRun) -> None:
        self._run, self._given = run, False

    def check(self) -> None:
        self._run.catch_up()
        tally = self._run.tally
        if self._given or tally.faults.total() <= TOLERATED_SHARE * tally.total:
            return
        self._given = True
        with suppress(ModelctlError, OSError):  # A warning is not worth leaving the harness alone.
            if cause := cause_so_far(self._run):
                so_far = f"{tally.problems:,} of {counted(tally.total, 'response')} so far"
                output.warn(f"{so_far} cannot be scored. {cause}")


def _show_report(report: RunReport) -> None:
    tally = report.tally
    _say(Text(f"\n{counted(tally.total, 'response')} from {report.name}", "bold"))
    counts = [
        ("complete", tally.total - tally.problems - tally.scored, "green"),
        ("only scored a prompt", tally.scored, "green"),
        ("cut", tally.cut, "red"),
        ("lost", tally.lost, "red"),
        ("rejected", tally.rejected, "red"),
        ("ended while thinking", tally.ended_while_thinking, "red"),
        ("empty", tally.unfit_for_being_empty, "red"),
    ]
    shown = [each for each in counts if each[1]]
    if tally.with_thinking:
        shown.append(("had their thinking ended by a budget", tally.ended_by_budget, ""))
    for label, count, colour in shown:
        figures = f"{count:>{len(f'{tally.total:,}')},}  {share(count, tally.total):>6}"
        _say(Text.assemble(f"  {figures}  ", (label, colour)))
    for (model, host), count in report.sent_elsewhere.items():
        _say(Text(f"Not judged: {counted(count, 'request')} for {model!r}, passed on to {host}."))
    for warning in report.warnings:
        output.warn(warning)
    _say(Text(_verdict(report), "bold red" if report.exit else "bold green"))
    if report.cause:
        _say(Text(f"{'Likeliest cause: ' * report.judged}{report.cause.message}"))
        _say(Text(report.cause.hint or "", "cyan"))


def _verdict(report: RunReport) -> str:
    tally = report.tally
    unfit = f"{tally.problems:,} of {tally.total:,} cannot be scored"
    if report.command_exit:
        return f"Failed: the command exited with status {report.command_exit}."
    if not report.judged:
        return "Failed: the run cannot be judged."
    if not report.fit_to_score:
        return f"Failed: {unfit}."
    if tally.problems:
        return f"Passed: {unfit}, which --tolerate allows."
    return "Passed."


def _say(line: Text) -> None:
    output.console(stderr=True).print(line, soft_wrap=True)
