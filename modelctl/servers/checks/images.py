"""What `doctor` finds out about the servers that run from images."""

import os
from collections.abc import Iterator

from modelctl.errors import ModelctlError
from modelctl.memory.gpus import visible_gpus
from modelctl.runtimes import runtime_named
from modelctl.servers.checks.finding import Finding
from modelctl.servers.definition.server import ENGINES, Server
from modelctl.servers.launch import environment
from modelctl.servers.launch.container.options import toolkit_problem
from modelctl.servers.launch.container.target import ImageTarget
from modelctl.servers.locks import Progress
from modelctl.supervisors.engine import find_engine


def examine_image(server: Server, progress: Progress) -> Iterator[Finding]:
    try:
        engine = find_engine((server.engine,) if server.engine else ENGINES, {})
    except ModelctlError as error:
        yield Finding("engine", "problem", error.message, error.hint)
        return
    yield Finding("engine", "ok", f"{engine.executable} answers.")
    if not server.emulate and visible_gpus({}) and (problem := toolkit_problem(engine)):
        yield Finding("GPU toolkit", "problem", problem.message, problem.hint)
    try:
        install = ImageTarget(
            server, environment.inherited(os.environ), progress, pull=False
        ).install
    except ModelctlError as error:
        absent = error.code == "unknown-image"
        yield Finding("image", "warning" if absent else "problem", error.message, error.hint)
        return
    title = runtime_named(server.runtime).title
    yield Finding("image", "ok", f"{server.image} holds {title} {install.version}.")
