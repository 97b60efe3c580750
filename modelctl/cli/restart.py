from functools import partial
from typing import Annotated

import typer

from modelctl.cli import options, server_line
from modelctl.cli.key_choice import carry_out
from modelctl.cli.narration import Narrator, drain_options
from modelctl.cli.settings import ServerOptions, with_settings
from modelctl.servers.operations import starting


@with_settings
def command(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME] [FLAGS]...", help="The server, and flags of `vllm serve` to change."
        ),
    ] = None,
    *,
    model: Annotated[str | None, typer.Option(metavar="MODEL", help="Serve another model.")] = None,
    settings: ServerOptions,
    new_api_key: options.NewApiKey = False,
    wait: options.Wait = False,
    timeout: options.Timeout = None,
    force: Annotated[
        bool, typer.Option("--force", help="Go on even if that ends requests, or does not fit.")
    ] = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
) -> None:
    """Restart a server with changed settings, unless it is busy.

    Edits to its file take effect too. If the new launch fails, the old one is brought back.
    """
    request = server_line.changes_from(words or [], model, settings)
    drain = drain_options(force, wait, timeout, dry_run)
    narrator = Narrator(as_json, dry_run)
    restart, more = partial(starting.restart, drain=drain), force or drain.wait
    outcome = carry_out("restart", restart, request, narrator, new_api_key, has_other_options=more)
    narrator.report_start(outcome)
