"""What `exec` says during and after a run. It is all on stderr, since stdout is the harness's."""

from contextlib import suppress

from rich.text import Text

from modelctl.cli import output
from modelctl.errors import ModelctlError
from modelctl.records.names import TOLERATED_SHARE, share
from modelctl.servers.responses.run_report import RunReport
from modelctl.servers.responses.runs import Run
from modelctl.wording import counted


class EarlyWarning:
    """Warns once, as soon as too many of a run's responses are unfit to score."""

    def __init__(self, run: Run) -> None:
        self._run, self._given = run, False

    def check(self) -> None:
        self._run.catch_up()
        tally = self._run.tally
        if self._given or tally.faults.total() <= TOLERATED_SHARE * tally.total:
            return
        self._given = True
        with suppress(ModelctlError, OSError):  # A warning is not worth leaving the harness alone.
            if cause := self._run.cause():
                so_far = f"{tally.problems:,} of {counted(tally.total, 'response')} so far"
                output.warn(f"{so_far} cannot be scored. {cause.evidence} {cause.fix}")


def show_report(report: RunReport) -> None:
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
        _say(Text(f"{'Likeliest cause: ' * report.judged}{report.cause.evidence}"))
        _say(Text(report.cause.fix, "cyan"))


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
