"""Where a launch runs: in a Python environment of this host, or in a container image."""

import os
import subprocess
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Protocol

from modelctl.checkpoint import Checkpoint
from modelctl.errors import BadInput
from modelctl.runtimes import runtime_named
from modelctl.runtimes.install import Install, find_install
from modelctl.runtimes.installs import NotInstalled
from modelctl.runtimes.toolchain import missing_tools, own_toolkit
from modelctl.servers.definition.launch import Launch
from modelctl.servers.definition.server import Server
from modelctl.servers.launch.bundle import Bundle
from modelctl.servers.launch.model_files import check_files, find_checkpoint
from modelctl.servers.launch.runtime_check import on_cpu, require_importable
from modelctl.servers.locks import Progress

LISTING_SECONDS = 180


class Target(Protocol):
    """A runtime as it is installed, and the surroundings that it gives a launch."""

    install: Install

    on_host: Server
    """The server with its paths as this host knows them."""

    shell_env: dict[str, str]
    """What is kept of the shell's environment, for the next restart."""

    environ: dict[str, str]
    """With which the host reads the model as the runtime will."""

    base_env: dict[str, str]
    """What the runtime gets before the server's own variables."""

    def complete(self, launch: Launch) -> tuple[Launch, list[str]]:
        """Turn the runtime's own command into the launch that is recorded. Returns warnings."""


class NativeTarget:
    """The `Target` of a runtime in a Python environment of this host."""

    def __init__(self, server: Server, shell_env: Mapping[str, str], progress: Progress) -> None:
        self.on_host = server
        self.shell_env = dict(shell_env)
        self.environ = self.shell_env | server.env
        try:
            install = find_install(server.runtime, server.executable)
        except NotInstalled as missing:
            missing.emulate = server.emulate
            raise
        self.base_env = self.shell_env | own_toolkit(install, self.environ)

        def run(code: str, doing: str) -> str:
            progress(doing)
            return _output_of([str(install.python), "-c", code], os.environ | self.environ)

        self.install = replace(install, flags=runtime_named(server.runtime).flags_of(install, run))

    def complete(self, launch: Launch) -> tuple[Launch, list[str]]:
        if (launch.server.executable or "").startswith(("/", "~")):
            return launch, []
        pinned = replace(launch.server, executable=str(self.install.executable))
        return replace(launch, server=pinned), []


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


def read_model(
    server: Server, environ: Mapping[str, str], *, replacing: bool
) -> tuple[Checkpoint | None, list[str]]:
    """Open the model, and check it and the files that flags name. Returns warnings too."""
    if server.image:
        from modelctl.servers.launch.container.target import read_mounted_model

        return read_mounted_model(server, environ, replacing=replacing)
    return find_checkpoint(server, environ), check_files(server, environ, replacing=replacing)


def try_out(launch: Launch, bundle: Bundle | None, *, replacing: bool, dry_run: bool) -> list[str]:
    """Make the slow checks, which need a process to be run. Returns warnings."""
    if launch.server.image:
        from modelctl.servers.launch.container.target import try_container

        return try_container(launch, replacing=replacing, dry_run=dry_run)
    install = find_install(launch.server.runtime, launch.argv[0])
    if install.version != launch.runtime_version:
        changed = f"from {launch.runtime_version} to {install.version}"
        message = f"{launch.runtime.title} has changed {changed} since the launch."
        hint = f"Launch it afresh: modelctl restart {launch.name}"
        if launch.server.runtime == "vllm":
            earlier = launch.runtime_version.partition("+")[0]
            hint += f"\nOr return to that version: modelctl restart {launch.name} --vllm {earlier}"
        raise BadInput(message, hint)
    if replacing:
        # The emulator's platform is in the bundle.
        with bundle.on_trial(launch.env) if bundle else nullcontext(launch.env) as env:
            require_importable(replace(launch, env=env), install)
    return [] if on_cpu(launch) else [str(tool) for tool in missing_tools(install, launch.env)]
