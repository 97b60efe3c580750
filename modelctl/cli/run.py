import os
from typing import Annotated

import typer

from modelctl.cli import options
from modelctl.cli.names import server_named
from modelctl.supervisors.base import SUPERVISOR_VARIABLE


def command(
    name: options.Name = None,
    force: Annotated[
        bool, typer.Option("--force", help="Run even if the plan says that it does not fit.")
    ] = False,
) -> None:
    """Run a server in the foreground, for a container or a batch job.

    It builds the command from the server's file, and replaces itself with the runtime.
    """
    from modelctl.servers.operations import runner

    if name and (supervisor := os.environ.get(SUPERVISOR_VARIABLE)):
        runner.repeat(name, supervisor)

    from modelctl.cli.narration import Narrator
    from modelctl.servers.operations import starting

    starting.run_in_foreground(server_named(name, "run NAME"), Narrator(as_json=False), force=force)
