from functools import partial
from itertools import takewhile
from typing import Annotated

import typer

from modelctl.cli import options, server_line
from modelctl.cli.key_choice import carry_out
from modelctl.cli.narration import Narrator, drain_options, for_each
from modelctl.cli.settings import ServerOptions, with_settings
from modelctl.errors import BadInput, Exit
from modelctl.servers.definition import store
from modelctl.servers.operations import starting


@with_settings
def command(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME]... [FLAGS]...", help="The servers, and flags of `vllm serve` to change."
        ),
    ] = None,
    *,
    every: options.All = False,
    model: Annotated[str | None, typer.Option(metavar="MODEL", help="Serve another model.")] = None,
    settings: ServerOptions,
    new_api_key: options.NewApiKey = False,
    wait: options.Wait = False,
    timeout: options.Timeout = None,
    force: Annotated[
        bool, typer.Option("--force", help="Go on even if that ends requests, or does not fit.")
    ] = False,
    yes: options.Yes = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
) -> Exit:
    """Restart a server with changed settings, unless it is busy.

    Edits to its file take effect too. If the new launch fails, the old one is brought back.
    """
    words, drain = words or [], drain_options(force, wait, timeout, dry_run)
    operation, more = partial(starting.restart, drain=drain), force or drain.wait
    yes = yes or bool(settings.vllm)

    def restart(line: list[str], narrator: Narrator) -> None:
        request = server_line.changes_from(line, model, settings)
        outcome = carry_out(
            "restart", operation, request, narrator, new_api_key, has_other_options=more, yes=yes
        )
        narrator.report_start(outcome)

    names = list(takewhile(lambda word: not word.startswith("-"), words))
    if not every and (len(names) < 2 or names[0] not in store.names()):
        restart(words, Narrator(as_json, dry_run))  # a lone name may stand among the flags
        return Exit.DONE
    if settings.port is not None:
        raise BadInput("--port is for one server, since two cannot share it.", code="usage")
    flags = words[len(names) :]
    return for_each(
        names,
        every,
        lambda name, narrator: restart([name, *flags], narrator),
        verb="restart",
        as_json=as_json,
        dry_run=dry_run,
    )
