"""What starting and stopping add for a server that runs from an image."""

import os
from collections.abc import Mapping
from contextlib import suppress

from modelctl.servers.definition.launch import Launch
from modelctl.servers.definition.server import Server
from modelctl.servers.launch import environment
from modelctl.servers.launch.container import options
from modelctl.servers.locks import Progress
from modelctl.supervisors import containers
from modelctl.supervisors.engine import Engine, EngineError

_MARKS = ("MODELCTL_", "SPT_NOENV")


def fetch_image(server: Server, progress: Progress) -> None:
    """Pull and read an image. That takes minutes, so it precedes the lock that starts share."""
    from modelctl.servers.launch.model_files import in_directory
    from modelctl.servers.launch.target import target_of

    with in_directory(server):
        target_of(server, environment.inherited(os.environ), progress, pull=True)


def client_command(launch: Launch, env: Mapping[str, str]) -> list[str]:
    """The recorded command, which also passes on the marks and a drop-in's variables in `env`."""
    added = {name: value for name, value in env.items() if name not in launch.env}
    names = [name for name in added if name.startswith(_MARKS)]
    names += options.portable(environment.inherited(added))
    in_unit = launch.supervisor == "systemd"
    return containers.attach(launch.name, launch.argv, _engine(launch), names, in_unit=in_unit)


def remove_container(launch: Launch) -> None:
    """Its processes have ended. This clears the engine's record of them, if the engine answers."""
    with suppress(EngineError):
        containers.remove(_engine(launch), containers.container_in(launch.argv))


def _engine(launch: Launch) -> Engine:
    return Engine(launch.argv[0], launch.env)
