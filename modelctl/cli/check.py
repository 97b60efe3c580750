from typing import Annotated

import typer

from modelctl.cli import output
from modelctl.cli.check_view import show_report
from modelctl.cli.options import Json, Name
from modelctl.errors import Exit
from modelctl.servers.checks.outcome import Result
from modelctl.servers.checks.run import check
from modelctl.servers.definition import store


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
    name = store.resolve_name(name)
    with output.progress() as announce:
        report = check(name, load=load, timeout=timeout, announce=announce)
    output.report(report.as_json(), lambda: show_report(report), as_json=as_json)
    return Exit.PROBLEM_FOUND if report.result is Result.FAILED else Exit.DONE
