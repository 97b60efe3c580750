from typing import Annotated

import typer

from modelctl.cli import options
from modelctl.cli.names import server_named
from modelctl.cli.narration import Narrator, drain_options
from modelctl.errors import BadInput
from modelctl.servers.operations import clearing


def command(
    name: options.Name = None,
    prefix_only: Annotated[
        bool, typer.Option("--prefix-only", help="Drop only reusable prefixes, with no restart.")
    ] = False,
    compiled: Annotated[
        bool, typer.Option("--compiled", help="Also delete this server's compiled kernels.")
    ] = False,
    wait: options.Wait = False,
    timeout: options.Timeout = None,
    force: options.Force = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
) -> None:
    """Clear a server's caches when no request would be lost.

    It restarts the server as it was launched, once the port is shown to be this server's and no
    request is running or waiting. --force overrides busy, but never ownership.
    """
    if prefix_only and compiled:
        raise BadInput("--compiled needs a restart, and --prefix-only rules one out.")
    name = server_named(name, "clear-cache NAME")
    drain = drain_options(force, wait, timeout, dry_run)
    with Narrator(as_json, dry_run).narrating() as narrator:
        if prefix_only:
            outcome = clearing.clear_prefixes(name, drain, narrator)
        else:
            outcome = clearing.clear_all(name, drain, narrator, compiled=compiled)

    cleared = "prefixes" if prefix_only else "caches and compiled kernels" if compiled else "caches"
    if dry_run:
        headline = f"{name}'s {cleared} would be cleared."
    elif prefix_only:
        headline = f"Cleared {name}'s prefixes, with no restart."
    else:
        pids = f"pid {outcome.previous_pid} -> {outcome.pid}"
        headline = f"Cleared {name}'s {cleared}. It is ready again ({pids})."
    narrator.report_launch(outcome, headline)
