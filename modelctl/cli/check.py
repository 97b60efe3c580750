"""The `check` verb, and how it shows its layers and its ramp."""

from typing import Annotated

import typer
from rich.table import Table
from rich.text import Text

from modelctl.cli import output
from modelctl.cli.names import server_named
from modelctl.cli.options import Json, Name
from modelctl.errors import Exit
from modelctl.servers.checks.probe import LayerOutcome, LayerResult
from modelctl.servers.checks.ramp import RampStep
from modelctl.servers.checks.run import CheckReport, check

COLOURS = {
    LayerResult.PASSED: "green",
    LayerResult.FAILED: "bold red",
    LayerResult.INCONCLUSIVE: "yellow",
    LayerResult.SKIPPED: "dim",
}
RAMP_COLUMNS = (
    *("prompt", "at once", "first token", "tokens/s", "visible/s"),
    *("KV usage", "preemptions"),
)


def command(
    name: Name = None,
    load: Annotated[
        bool, typer.Option("--load", help="End with a short ramp of input length and concurrency.")
    ] = False,
    timeout: Annotated[
        int, typer.Option(metavar="SECONDS", min=1, max=86_400, help="How long a probe may wait.")
    ] = 300,
    as_json: Json = False,
) -> Exit:
    """Prove a running server's settings, one layer at a time.

    Stops at the first layer that fails, and exits 7.
    A probe that the model is too weak to follow is inconclusive, not a pass.
    """
    name = server_named(name, "check NAME")
    with output.progress() as announce:
        report = check(name, load=load, timeout=timeout, announce=announce)
    output.report(report.as_json(), lambda: _show(report), as_json=as_json)
    return Exit.PROBLEM_FOUND if report.result is LayerResult.FAILED else Exit.DONE


def _show(report: CheckReport) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True, style="bold")
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for layer, outcome in report.layers.items():
        table.add_row(layer, Text(outcome.result, COLOURS[outcome.result]), _details(outcome))
    output.console().print(table)
    if kernel := report.kernel:
        where = f" on {kernel.device}" if kernel.device else ""
        output.say(f"\nThe budget kernel's self-test: {kernel.self_test}{where}.")
    if report.steps:
        output.say("")
        output.console().print(_ramp(report.steps))
    output.say(f"\n{_conclusion(report)}")
    for warning in report.warnings:
        output.warn(warning)


def _details(outcome: LayerOutcome) -> Text:
    text = Text(outcome.detail)
    for name, value in outcome.facts.items():
        text.append(f"\n{name}: ", "dim").append(value)
    return text


def _conclusion(report: CheckReport) -> str:
    layers = [name for name, outcome in report.layers.items() if outcome.result is report.result]
    if report.result is LayerResult.FAILED:
        rest = f" Not run: {', '.join(report.not_run)}." if report.not_run else ""
        return f"{report.name} failed at {layers[0]}.{rest}\n{report.layers[layers[0]].fix}"
    if report.result is LayerResult.INCONCLUSIVE:
        return f"Nothing failed, but {report.name} is not proved for: {', '.join(layers)}."
    return f"{report.name} passed."


def _ramp(steps: list[RampStep]) -> Table:
    table = Table(box=None, pad_edge=False)
    for title in RAMP_COLUMNS:
        table.add_column(title, justify="right")
    for step in steps:
        table.add_row(
            f"{step.prompt_tokens:,}",
            str(step.concurrency),
            f"{step.first_token_seconds:.2f} s",
            f"{step.tokens_per_second:,.1f}",
            f"{step.visible_tokens_per_second:,.1f}",
            "unknown" if step.kv_usage is None else f"{step.kv_usage:.1%}",
            "unknown" if step.preemptions is None else str(step.preemptions),
        )
    return table
