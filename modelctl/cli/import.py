"""The `import` verb, which shows the new server's file and how to switch over to it."""

from typing import Annotated

import typer

from modelctl.cli import options, output, server_line
from modelctl.importing.importer import Imported, import_launch
from modelctl.runtimes.secrets import masked_value
from modelctl.servers.definition import server_file, store


def command(
    file: Annotated[
        str,
        typer.Argument(metavar="FILE", help="A Compose file, systemd unit or script. - is stdin."),
    ] = "",
    name: server_line.Name = None,
    launch: Annotated[
        str | None,
        typer.Option(metavar="WHICH", help="Of several launches, the service or the number."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the server's file, and write nothing.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Write a server's file from a launch that you already have.

    It runs nothing, and leaves the old launch as it is.
    """
    imported = import_launch(file, name, launch, dry_run=dry_run)
    server = imported.server
    public, secret = server_file.tables(server)
    secrets = [key for table in secret.values() for key in table]
    result = {
        "name": server.name,
        "file": str(store.path_of(server.name)),
        "dry_run": dry_run,
        "settings": masked_value("", public),
        "secrets": secrets,
        "left_out": imported.left_out,
        "notes": imported.notes,
        "warnings": imported.warnings,
        "commands": imported.commands,
    }

    def render() -> None:
        output.say(f"{'Would write' if dry_run else 'Wrote'} {result['file']}:\n")
        output.say(server_file.rewritten("", masked_value("", public), server))
        _explain(imported, secrets, dry_run=dry_run)

    output.report(result, render, as_json=as_json)


def _explain(imported: Imported, secrets: list[str], *, dry_run: bool) -> None:
    if secrets:
        output.say(f"Kept apart, in its secrets file: {', '.join(secrets)}")
    if imported.left_out:
        output.say("\n  ".join(["Left out:", *imported.left_out]))
    for note in imported.notes:
        output.note(note)
    for warning in imported.warnings:
        output.warn(warning)
    steps = "import it without --dry-run, then " if dry_run else ""
    stop = "run" if imported.knows_how_to_stop else "stop the old launch and run"
    output.say("\n  ".join([f"\nTo switch over, {steps}{stop}:", *imported.commands]))
