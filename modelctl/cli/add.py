from functools import partial
from typing import Annotated

import typer

from modelctl.cli import options, server_line
from modelctl.cli.key_choice import carry_out
from modelctl.cli.narration import Narrator
from modelctl.cli.settings import ServerOptions, with_settings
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
    force: Annotated[
        bool, typer.Option("--force", help="Save it even if the plan says that it does not fit.")
    ] = False,
    yes: options.Yes = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
) -> None:
    """Check a server and save it, without launching it.

    It takes the same line as `start`.
    """
    request = server_line.request_from(words or [], name, runtime, settings)
    narrator = Narrator(as_json, dry_run)
    add = partial(starting.add, force=force, dry_run=dry_run)
    yes = yes or bool(settings.vllm)
    added = carry_out("add", add, request, narrator, new_api_key, has_other_options=force, yes=yes)
    server, changes, changed = added
    name, path = server.name, store.path_of(server.name)
    if dry_run:
        headline = f"{name} would be saved in {path}"
    elif server.on_demand:
        headline = f"Saved {path}\nThe router starts {name} when a request asks for it."
    else:
        headline = f"Saved {path}\nStart it: modelctl start {name}"
    narrator.report(
        name,
        headline,
        changed=changed,
        file=str(path),
        model=server.model,
        profile=server.profile,
        changes=[change._asdict() for change in changes],
        notes=narrator.notes,
    )
