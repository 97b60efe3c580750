from functools import partial
from typing import Annotated

import typer

from modelctl.cli import options, output, server_line
from modelctl.cli.key_choice import carry_out
from modelctl.cli.narration import Narrator, drain_options
from modelctl.cli.settings import ServerOptions, with_settings
from modelctl.errors import BadInput
from modelctl.servers.definition import store
from modelctl.servers.operations import starting


@with_settings
def command(
    words: server_line.Words = None,
    *,
    name: server_line.Name = None,
    settings: ServerOptions,
    new_api_key: options.NewApiKey = False,
    runtime: server_line.RuntimeName = None,
    replace: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Drain this server and take its place, or bring it back."
        ),
    ] = None,
    timeout: options.Timeout = None,
    no_wait: Annotated[
        bool, typer.Option("--no-wait", help="Return at once, without waiting for the load.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Start even if the plan says that it does not fit.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the exact command, and change nothing.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Plan a server's memory, launch it and wait until it answers.

    With MODEL the line describes the server, and is saved. With NAME it changes what is saved.
    """
    if (no_wait and replace) or (timeout is not None and not replace):
        raise BadInput("--timeout goes with --replace, and --no-wait does not.")
    request = server_line.request_from(words or [], name, runtime, settings)
    narrator = Narrator(as_json, dry_run)
    if replace:
        drain = drain_options(force, True, timeout, dry_run)
        launch = partial(starting.swap, old_name=store.resolve_name(replace), drain=drain)
    else:
        launch = partial(starting.start, force=force, dry_run=dry_run, wait=not no_wait)
    more = bool(replace or force or no_wait)
    try:
        outcome = carry_out("start", launch, request, narrator, new_api_key, has_other_options=more)
    except KeyboardInterrupt:
        output.note(
            f"A load that has begun goes on. See `modelctl status`, or stop {request.name}."
        )
        raise
    narrator.report_start(outcome)
