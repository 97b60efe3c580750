from typing import Annotated

import typer

from modelctl.cli import options, server_line
from modelctl.cli.narration import Narrator
from modelctl.cli.settings import Settings, with_settings
from modelctl.servers.definition import store
from modelctl.servers.operations import adding


@with_settings
def command(
    words: server_line.Words = None,
    *,
    name: server_line.Name = None,
    settings: Settings,
    runtime: server_line.RuntimeName = None,
    force: Annotated[
        bool, typer.Option("--force", help="Save it even if the plan says that it does not fit.")
    ] = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
) -> None:
    """Check a server and save it, without launching it.

    It takes the same line as `start`.
    """
    request = server_line.request_from(words or [], name, runtime, settings)
    with Narrator(as_json, dry_run).narrating() as narrator:
        server, changes, changed = adding.add(request, narrator, force=force, dry_run=dry_run)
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
