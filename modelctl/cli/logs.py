"""The `logs` verb."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from modelctl.cli import options
from modelctl.cli.names import server_named
from modelctl.errors import BadInput, NotReady
from modelctl.servers.definition.launch import Launch
from modelctl.servers.live import logfile, record

_LINES_BEFORE_FOLLOWING = 20


def command(
    name: options.Name = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep printing, across restarts too.")
    ] = False,
    lines: Annotated[
        int | None, typer.Option("--lines", "-n", min=0, metavar="N", help="Only the last N lines.")
    ] = None,
    previous: Annotated[
        bool, typer.Option("--previous", help="The log from before the last start or crash.")
    ] = False,
) -> None:
    """Print the log of a server's last start. Under systemd the journal has them all."""
    name = server_named(name, "logs NAME")
    if follow and previous:
        raise BadInput("The previous log no longer grows, so it cannot be followed.")
    path = logfile.path_of(name, previous=previous)
    if not logfile.files_of(name, previous=previous):
        raise NotReady(f"{name} has no {'previous log' if previous else 'log'} on this machine.")
    print_log(path, lines, follow=follow, launch=record.read_if_sound(name))


def print_log(path: Path, lines: int | None, *, follow: bool, launch: Launch | None = None) -> None:
    redact = logfile.redactor(launch)
    last = _LINES_BEFORE_FOLLOWING if follow and lines is None else lines
    for line in logfile.lines(path, last=last, follow=follow):
        output = sys.stderr.buffer if line is logfile.GAP else sys.stdout.buffer
        output.write(redact(line))
        output.flush()
