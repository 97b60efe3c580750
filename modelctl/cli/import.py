"""The `import` verb, which shows the new server's file and how to switch over to it."""

from typing import Annotated, Any

import typer

from modelctl.cli import options, output, server_line
from modelctl.importing import importer
from modelctl.importing.importer import Imported
from modelctl.runtimes.secrets import masked_value
from modelctl.servers.definition import server_file, store
from modelctl.servers.definition.server import Server


def command(
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE",
            help="A script, unit, Compose file, or config of vLLM or llama-swap. - is stdin.",
        ),
    ] = "",
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[ARGUMENT]...", help="The script's own. Put them last, after --."),
    ] = None,
    name: server_line.Name = None,
    launch: Annotated[
        str | None,
        typer.Option(metavar="WHICH", help="Of several launches, its name or its number."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the server's file, and write nothing.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Write a server's file from a launch that you already have.

    It runs nothing, and leaves the old launch as it is.
    """
    imported = importer.read_launch(file, name, launch, arguments or ())
    importer.require_new(imported)
    if not dry_run:
        importer.save(imported)
    servers = [_described(server, imported) for server in imported.servers]
    result = {
        **servers[0],
        "dry_run": dry_run,
        "servers": servers,
        "left_out": imported.left_out,
        "notes": imported.notes,
        "warnings": imported.warnings,
        "commands": imported.commands,
    }

    def render() -> None:
        for server, shown in zip(imported.servers, servers, strict=True):
            output.say(f"{'Would write' if dry_run else 'Wrote'} {shown['file']}:\n")
            output.say(server_file.rewritten("", shown["settings"], server))
            if shown["secrets"]:
                output.say(f"Kept apart, in its secrets file: {', '.join(shown['secrets'])}\n")
            if shown["aliases"]:
                output.say(f"Its aliases: {', '.join(shown['aliases'])}\n")
        _explain(imported, dry_run=dry_run)

    output.report(result, render, as_json=as_json)


def _described(server: Server, imported: Imported) -> dict[str, Any]:
    public, secret = server_file.tables(server)
    return {
        "name": server.name,
        "file": str(store.path_of(server.name)),
        "settings": {k: v if k == "env" else masked_value(k, v) for k, v in public.items()},
        "secrets": [key for table in secret.values() for key in table],
        "aliases": [alias.name for alias in imported.aliases if server.name in alias.servers],
    }


def _explain(imported: Imported, *, dry_run: bool) -> None:
    if imported.left_out:
        output.say("\n  ".join(["Left out:", *imported.left_out]))
    for note in imported.notes:
        output.note(note)
    for warning in imported.warnings:
        output.warn(warning)
    steps = "import it without --dry-run, then " if dry_run else ""
    stop = "run" if imported.knows_how_to_stop else "stop the old launch and run"
    output.say("\n  ".join([f"\nTo switch over, {steps}{stop}:", *imported.commands]))
