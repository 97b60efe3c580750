"""A server's container. What runs inside carries the server's mark, so it is found like any."""

import hashlib
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from modelctl import paths
from modelctl.errors import ModelctlError
from modelctl.files import write_atomically
from modelctl.supervisors.engine import Engine, EngineError

LABEL = "modelctl.server"
_REMOVAL_SECONDS = 30
_BOOT_SECONDS = 120


def name_of(server: str) -> str:
    """Name a server's container, apart from those of other users and homes on the same engine."""
    owner = hashlib.sha256(os.fsencode(f"{os.getuid()} {paths.state_home()}")).hexdigest()[:8]
    return f"modelctl-{server}-{owner}"


def lifeline_path(server: str) -> Path:
    return paths.state_dir(server) / "lifeline.py"


def remove(engine: Engine, container: str) -> None:
    """Remove a container, running or not, if it has the label that modelctl gave it."""
    deadline = time.monotonic() + _REMOVAL_SECONDS
    listing = ("ps", "--all", "--quiet", f"--filter=label={LABEL}={container}")
    while ids := engine.run(*listing).stdout.split():
        if time.monotonic() > deadline:
            hint = f"{engine.name} rm --force {container}"
            raise EngineError(f"{engine.name} did not remove the container {container}.", hint)
        engine.run("kill", *ids)  # Podman's rm would first wait for it to stop
        engine.run("rm", "--force", "--volumes", *ids)  # fails while --rm is at it too


def container_in(argv: list[str]) -> str:
    return next(word for word in argv if word.startswith("--name=")).removeprefix("--name=")


def attach(
    server: str, argv: list[str], engine: Engine, variables: Iterable[str], *, in_unit: bool
) -> list[str]:
    """Ready this process to become the engine's client, and return the command to execute."""
    if in_unit:
        _await_daemon(engine)
    remove(engine, container_in(argv))  # what a crash left would hold the name
    for source in (source_of(word) for word in argv if not word.endswith(":ro")):
        if source and not source.exists():
            source.mkdir(parents=True, exist_ok=True)  # or Docker would, as root
    write_atomically(lifeline_path(server), Path(__file__).with_name("lifeline.py").read_text())
    reader, writer = os.pipe()
    os.dup2(reader, 0)
    os.set_inheritable(writer, True)  # held by the client alone, so its input never ends
    options = [f"--env={name}" for name in variables if f"--env={name}" not in argv]
    if in_unit and engine.is_podman and not engine.info["host"].get("serviceIsRemote"):
        options.append("--cgroups=split")  # within the unit's own cgroup
    return [*argv[:2], *options, *argv[2:]]


def source_of(word: str) -> Path | None:
    """Return the host's side of a `--volume=` option, unless that is a named volume."""
    is_bind = word.startswith("--volume=/")
    return Path(word.removeprefix("--volume=").partition(":")[0]) if is_bind else None


def _await_daemon(engine: Engine) -> None:
    """Wait for the engine, since at boot a user's unit cannot be ordered after docker.service."""
    deadline = time.monotonic() + _BOOT_SECONDS
    while time.monotonic() < deadline:
        with suppress(ModelctlError):
            if engine.info:
                return
        time.sleep(2)
