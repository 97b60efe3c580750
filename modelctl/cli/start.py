from functools import partial
from typing import Annotated

import typer

from modelctl.cli import dependents, options, output, server_line
from modelctl.cli.key_choice import carry_out
from modelctl.cli.names import server_named
from modelctl.cli.narration import Narrator, drain_options
from modelctl.cli.settings import ServerOptions, with_settings
from modelctl.errors import BadInput
from modelctl.servers.definition import store
from modelctl.servers.definition.edits import StartRequest
from modelctl.servers.operations import starting
from modelctl.servers.operations.reporter import Outcome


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
        bool, typer.Option("--no-wait", help="Return without waiting for the load.")
    ] = False,
    force: options.ForceStart = False,
    yes: options.Yes = False,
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
    request = server_line.request_from("start", words or [], name, runtime, settings)
    narrator = Narrator(as_json, dry_run)
    outcome = start_server(
        request,
        narrator,
        yes=yes or bool(settings.vllm),
        force=force,
        wait=not no_wait,
        new_api_key=new_api_key,
        replacing=replace,
        timeout=timeout,
    )
    if replace:
        for warning in dependents.left_behind(replace, outcome.launch.name, dry_run=dry_run):
            narrator.warn(warning)
    narrator.report_start(outcome)


def start_server(
    request: StartRequest,
    narrator: Narrator,
    yes: bool = False,
    *,
    force: bool = False,
    wait: bool = True,
    new_api_key: bool = False,
    replacing: str | None = None,
    timeout: float | None = None,
) -> Outcome:
    """Start a server, after asking for any vLLM or API key that it lacks."""
    if replacing:
        drain = drain_options(force, True, timeout, narrator.dry_run)
        old_name = server_named(replacing, f"start {request.name} --replace NAME")
        launch = partial(starting.swap, old_name=old_name, drain=drain)
    else:
        launch = partial(starting.start, force=force, dry_run=narrator.dry_run, wait=wait)
    more = bool(replacing or force or not wait)
    try:
        return carry_out(
            "start", launch, request, narrator, new_api_key, has_other_options=more, yes=yes
        )
    except KeyboardInterrupt:
        if request.name in store.names():
            output.note(
                f"A load that has begun goes on. See `modelctl status`, or stop {request.name}."
            )
        raise
