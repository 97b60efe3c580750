"""Where a launch runs: in a Python environment of this host, or in a container image."""

import os
import subprocess
from collections.abc import Mapping
from dataclasses import replace
from typing import Protocol

from modelctl.checkpoint import Checkpoint
from modelctl.runtimes import runtime_named
from modelctl.runtimes.install import Install, find_install
from modelctl.runtimes.toolchain import missing_tools
from modelctl.servers.definition.launch import Launch
from modelctl.servers.definition.server import Server
from modelctl.servers.launch.model_files import check_files, find_checkpoint
from modelctl.servers.launch.runtime_check import on_cpu, require_importable
from modelctl.servers.locks import Progress

LISTING_SECONDS = 180


class Target(Protocol):
    install: Install

    on_host: Server
    """The server with its paths as this host knows them."""

    shell_env: dict[str, str]
    """What is kept of the shell's environment, for the next restart."""

    environ: dict[str, str]
    """With which the host reads the model as the runtime will."""

    base_env: dict[str, str]
    """What the runtime gets before the server's own variables."""

    def read_model(self, *, replacing: bool) -> tuple[Checkpoint | None, list[str]]:
        """Check the model and the files that flags name. Returns warnings too."""

    def complete(self, launch: Launch) -> tuple[Launch, list[str]]:
        """From the runtime's own command to the launch that is recorded, with warnings."""

    def try_out(self, launch: Launch, *, replacing: bool, dry_run: bool) -> list[str]:
        """Make the checks that need a process to be run. Returns warnings."""


class NativeTarget:
    def __init__(self, server: Server, shell_env: Mapping[str, str], progress: Progress) -> None:
        self.on_host = server
        self.shell_env = self.base_env = dict(shell_env)
        self.environ = self.shell_env | server.env
        install = find_install(server.runtime, server.executable)

        def run(code: str, doing: str) -> str:
            progress(doing)
            return _output_of([str(install.python), "-c", code], os.environ | self.environ)

        self.install = replace(install, flags=runtime_named(server.runtime).flags_of(install, run))

    def read_model(self, *, replacing: bool) -> tuple[Checkpoint | None, list[str]]:
        checkpoint = find_checkpoint(self.on_host, self.environ)
        return checkpoint, check_files(self.on_host, self.environ, replacing=replacing)

    def complete(self, launch: Launch) -> tuple[Launch, list[str]]:
        if (launch.server.executable or "").startswith(("/", "~")):
            return launch, []
        pinned = replace(launch.server, executable=str(self.install.executable))
        return replace(launch, server=pinned), []

    def try_out(self, launch: Launch, *, replacing: bool, dry_run: bool) -> list[str]:
        if replacing:
            require_importable(launch, self.install)
        if on_cpu(launch):
            return []
        return [str(tool) for tool in missing_tools(self.install, launch.env)]


def _output_of(command: list[str], env: Mapping[str, str]) -> str:
    try:
        return subprocess.check_output(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            errors="replace",
            timeout=LISTING_SECONDS,
        )
    except (OSError, subprocess.SubprocessError):
        return ""


def target_of(
    server: Server, shell_env: Mapping[str, str], progress: Progress, *, pull: bool
) -> Target:
    if server.image is None:
        return NativeTarget(server, shell_env, progress)
    from modelctl.servers.launch.container.target import ImageTarget

    return ImageTarget(server, shell_env, progress, pull=pull)
