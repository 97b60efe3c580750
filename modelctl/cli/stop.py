from functools import partial
from typing import Annotated

import typer

from modelctl.cli import options
from modelctl.cli.narration import Narrator, drain_options, for_each
from modelctl.cli.status_view import saved_server
from modelctl.errors import Exit
from modelctl.servers.operations import stopping
from modelctl.servers.operations.guard import DrainOptions


def command(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME]...", help="The servers. May be left out when there is only one."
        ),
    ] = None,
    every: options.All = False,
    wait: options.Wait = False,
    timeout: options.Timeout = None,
    force: options.Force = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
) -> Exit:
    """Stop a server, unless it is busy. Its file stays, so `start NAME` brings it back."""
    stop = partial(_stop, drain=drain_options(force, wait, timeout, dry_run))
    return for_each(names or [], every, stop, verb="stop", as_json=as_json, dry_run=dry_run)


def _stop(name: str, narrator: Narrator, drain: DrainOptions) -> None:
    with narrator.narrating():
        found = stopping.stop(name, drain, narrator)
        if (saved := saved_server(name)) and saved.on_demand:
            narrator.warn(
                f"{name} is on demand, so the next request through the router will wake it. "
                f"To prevent that: modelctl add {name} --no-on-demand"
            )
    if not found.active:
        headline = f"{name} is not running."
    else:
        headline = f"{name} would be stopped." if drain.dry_run else f"Stopped {name}."
    state = found.state if drain.dry_run else "stopped"
    narrator.report(name, headline, state=state, changed=state != found.state)
