from dataclasses import asdict
from functools import partial
from typing import Annotated

import typer

from modelctl.cli import options, remotes, server_line
from modelctl.cli.key_choice import carry_out
from modelctl.cli.narration import Narrator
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
    remote: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Use an OpenAI-compatible server on another machine."),
    ] = None,
    ca_file: Annotated[
        str | None, typer.Option(metavar="FILE", help="With --remote: trust this private CA.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Save it even if the plan says that it does not fit.")
    ] = False,
    yes: options.Yes = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
) -> None:
    """Check a server and save it, without launching it.

    It takes the same line as `start`. With --remote it takes only --name, --api-key, --ca-file,
    and the MODEL as it is called there, unless that server has only one.
    """
    if remote is not None:
        local = asdict(settings) | {"runtime": runtime, "new_api_key": new_api_key or None}
        if given := [option for option, value in local.items() if value is not None]:
            raise remotes.refusal_of(f"--{given[0].replace('_', '-')}")
        described = remotes.described(remote, name, words or [], ca_file)
        return remotes.add(described, force=force, dry_run=dry_run, as_json=as_json)
    if ca_file is not None:
        raise BadInput("--ca-file goes with --remote.", code="usage")
    request = server_line.request_from("add", words or [], name, runtime, settings)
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
    return narrator.report(
        name,
        headline,
        changed=changed,
        file=str(path),
        model=server.model,
        profile=server.profile,
        changes=[change._asdict() for change in changes],
        notes=narrator.notes,
    )
