"""Installing the build of vLLM that this machine can run, and removing one that nothing needs."""

import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from modelctl import paths
from modelctl.errors import BadInput, Busy, ModelctlError
from modelctl.memory import gpus
from modelctl.runtimes import installs, toolchain
from modelctl.runtimes.install import find_install
from modelctl.servers import locks
from modelctl.servers.definition import store
from modelctl.servers.launch.runtime_check import is_bridged, too_old
from modelctl.servers.live import record, served
from modelctl.servers.live.instance import pids_of
from modelctl.servers.locks import Progress
from modelctl.servers.operations.reporter import Reporter
from modelctl.supervisors import ServerService
from modelctl.supervisors.units import Units
from modelctl.wording import size

ORDINARY_CUDA, OLDEST_CUDA = 13, 12
OLDEST_CARD = (7, 5)
NEWEST_PYTHON = (3, 14)
PACKAGES_BYTES = 10 * 2**30
KERNELS_BYTES = 6 * 2**30

_REHEARSE = "To rehearse on the CPU, add --emulate."
_FETCHING = re.compile(r"Downloading (\S+) \(([\d.]+)([KMG])iB\)")


@dataclass(frozen=True)
class Build:
    """Which build to install, and where it comes from if not from the user's usual index."""

    cuda: int | None
    """The major version of CUDA that it is to run on. None is for the emulator alone."""

    index: str | None = None

    @property
    def needed_bytes(self) -> int:
        return PACKAGES_BYTES + (KERNELS_BYTES if self.cuda else 0)


class Use(NamedTuple):
    """A server's reason for needing an install."""

    name: str
    reason: Literal["running", "saved", "enabled", "rollback"]

    def __str__(self) -> str:
        return f"{self.name} ({self.reason})"


def choose_build(*, emulate: bool, index: str | None = None) -> Build:
    """Choose from the driver and the cards. uv's own choice would cover only PyTorch."""
    try:
        return Build(_cuda_here(has_index=bool(index)), index)
    except BadInput:
        if emulate:
            return Build(None, index)
        raise


def _cuda_here(*, has_index: bool) -> int | None:
    driver, cards, faults = gpus.survey()
    if faults and not cards:
        raise faults[0]
    if not (driver and cards):
        if toolchain.AMD_DRIVER.exists() and not has_index:
            message = "This machine has an AMD GPU, and vLLM's ordinary build is for NVIDIA's."
            hint = f"Start the server with --image and vLLM's ROCm image. {_REHEARSE}"
            raise BadInput(message, hint, code="no-build")
        return None
    if not any(card.is_at_least(OLDEST_CARD) for card in cards):
        best = max(cards, key=lambda card: card.capability)
        major, minor = best.capability
        raise BadInput(
            f"vLLM has no build for the {best.name}, whose compute capability is {major}.{minor}.",
            "It needs a card of 7.5 or later, such as a T4 or an RTX 20. Or start the server with "
            f"--image and an image that was built for this card. {_REHEARSE}",
            code="no-build",
        )
    if (driver.cuda or ORDINARY_CUDA) >= ORDINARY_CUDA or is_bridged(os.environ):
        return ORDINARY_CUDA
    ways = [f"Upgrade the driver to {gpus.FIRST_DRIVERS[ORDINARY_CUDA]} or later."]
    if driver.cuda == OLDEST_CUDA:
        if has_index:
            return OLDEST_CUDA
        ways += [
            "Or name the index of vLLM's CUDA 12 builds, which its installation guide gives: "
            "modelctl install VERSION --index URL",
            "Or start the server with --image and an image for CUDA 12.",
        ]
    raise BadInput(
        f"vLLM's ordinary build needs CUDA {ORDINARY_CUDA}, "
        f"and the driver, {driver.version}, runs only up to CUDA {driver.cuda}.",
        "\n".join([*ways, _REHEARSE]),
        code="old-driver",
    )


def install(version: str, build: Build, reporter: Reporter) -> bool:
    """Make a version's folder. False means that another command made it meanwhile."""
    from uv import find_uv_bin

    with installs.locked(reporter.progress) as lock:
        if version in installs.versions():
            return False
        uv, draft = find_uv_bin(), installs.draft()
        steps = _Steps(f"Installing vLLM {version}", _environ(uv, build), lock, reporter.progress)
        _require_room(build, Path(steps.run("checking the disk", uv, "cache", "dir")[-1]))
        draft.mkdir()
        # --project keeps out the settings of any project that the user happens to stand in.
        in_draft = (uv, "--project", draft)
        _make_environment(steps, in_draft, build, reporter)
        wanted = ("--python", draft / "bin/python", "--only-binary", "vllm", f"vllm=={version}")
        steps.run("finding its packages", *in_draft, "pip", "install", *wanted)
        made = find_install("vllm", str(draft / "bin/vllm"))
        if build.cuda and (refusal := too_old(made, os.environ)):
            message = f"The index gave a build of vLLM {version} that this driver cannot run."
            raise BadInput(message, refusal.hint, code=refusal.code)
        toolchain.lay_out_toolkit(made)
        if build.cuda and toolchain.can_download_kernels(made):
            try:
                steps.run("fetching compiled kernels", made.executable, "download-kernels")
            except ModelctlError:
                later = "Its compiled kernels could not be fetched, so a first start builds them."
                reporter.warn(later)
        for tool in toolchain.missing_tools(made, os.environ) if build.cuda else ():
            reporter.warn(str(tool).replace(str(draft), str(installs.folder_of(version))))
        shutil.rmtree(installs.folder_of(version), ignore_errors=True)  # one damaged by hand
        draft.rename(installs.folder_of(version))
    return True


@dataclass(frozen=True)
class _Steps:
    """Runs the commands of an install, and turns what uv prints into one line of progress."""

    title: str
    env: Mapping[str, str]
    lock: int
    progress: Progress

    def run(self, doing: str, *command: str | Path) -> list[str]:
        self.progress(f"{self.title}: {doing}")
        lines, sizes, done = [], {}, 0.0
        with subprocess.Popen(
            command,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            pass_fds=[self.lock],
            start_new_session=True,
        ) as process:
            try:
                for line in map(str.strip, process.stdout or ()):
                    if found := _FETCHING.match(line):
                        sizes[found[1]] = float(found[2]) * 1024 ** " KMG".index(found[3])
                    elif line.startswith("Downloaded "):
                        done += sizes.get(line.split()[1], 0)
                    else:
                        lines.append(line)
                        continue
                    total = size(sum(sizes.values()))
                    self.progress(f"{self.title}: {size(done)} of {total} downloaded")
            except BaseException:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
                raise
        if process.returncode:
            raise ModelctlError(
                "\n  ".join([f"{self.title} failed, and nothing was kept.", *lines[-12:]]),
                "Check the version, the network and uv's settings, such as UV_DEFAULT_INDEX. "
                "Another try reuses what was downloaded.",
                code="install-failed",
            )
        return lines


def _environ(uv: str, build: Build) -> dict[str, str]:
    """Add to the user's own settings. An index can hold a password, so it is no argument."""
    env = os.environ | {"NO_COLOR": "1"}
    # FlashInfer fetches its kernels with the uv on PATH.
    env["PATH"] = os.pathsep.join([*os.get_exec_path(), str(Path(uv).parent)])
    if build.index:
        index = build.index if "://" in build.index else Path(build.index).absolute().as_uri()
        env["UV_INDEX"] = f"{index} {env.get('UV_INDEX', '')}".strip()
    if build.cuda == OLDEST_CUDA:
        env.setdefault("UV_TORCH_BACKEND", "cu129")
    return env


def _require_room(build: Build, cache: Path) -> None:
    """Check both disks. On a single one the install is hard links into uv's cache."""
    places = {paths.installs_dir(): "XDG_DATA_HOME", cache.absolute(): "UV_CACHE_DIR"}
    for place, variable in places.items():
        free = shutil.disk_usage(next(p for p in (place, *place.parents) if p.exists())).free
        if free < build.needed_bytes:
            raise BadInput(
                f"vLLM needs about {size(build.needed_bytes)} in {place}, "
                f"and {size(free)} is free.",
                f"Make room, or set {variable} to a folder on another disk.",
                code="disk",
            )


def _make_environment(
    steps: _Steps, uv: tuple[str | Path, ...], build: Build, reporter: Reporter
) -> None:
    """Use modelctl's own Python, or one of uv's if this is too new or lacks Triton's headers."""
    venv = (*uv, "venv", "--no-project", "--relocatable", "--allow-existing", installs.draft())
    lacks_headers = build.cuda and not Path(sysconfig.get_path("include"), "Python.h").exists()
    if lacks_headers or sys.version_info[:2] > NEWEST_PYTHON:
        try:
            steps.run("fetching Python", *venv, "--managed-python", "--python", "3.12")
            return
        except ModelctlError:
            reporter.warn("uv could not fetch a Python of its own, so modelctl's is used.")
    steps.run("making its environment", *venv, "--python", sys.executable)


def uses_of(version: str) -> list[Use]:
    """List the servers that need an install, each with its strongest reason."""
    return [use for name in store.names() if (use := _use_by(name, version))]


def _use_by(name: str, version: str) -> Use | None:
    last = record.read_if_sound(name)
    ran_on_it = last and installs.version_at(last.argv[0]) == version
    if ran_on_it and pids_of(name):
        return Use(name, "running")
    with suppress(ModelctlError):
        saved = store.load(name)
        found = None if saved.image else find_install(saved.runtime, saved.executable)
        if found and installs.version_at(found.executable) == version:
            return Use(name, "saved")
    if ran_on_it and Units(ServerService(name)).boot_hosts():
        return Use(name, "enabled")  # a boot repeats the last launch, whatever the file says
    if any(installs.version_at(launch.argv[0]) == version for launch in served.launches(name)):
        return Use(name, "rollback")
    return None


def uninstall(version: str, reporter: Reporter, *, force: bool) -> None:
    """Delete an install. `force` gives up a rollback to it, and nothing else."""
    with installs.locked(reporter.progress):
        if version not in installs.versions():
            hint = "See: modelctl install --list"
            raise BadInput(f"modelctl has not installed vLLM {version}.", hint)
        if (folder := installs.folder_of(version)).is_symlink():  # Its users cannot be told.
            message = f"{folder} is a link to {folder.readlink()}, which modelctl did not make."
            raise BadInput(message, "Delete it yourself once no server uses it.", code="own-folder")
        with locks.placement(reporter.progress):
            uses = uses_of(version)
            _require_unused(version, uses, force=force)
            folder.rename(installs.draft())
        for use in uses:
            reporter.warn(f"To roll back, {use.name} will need vLLM {version} installed again.")
        reporter.progress(f"Deleting vLLM {version}")


def _require_unused(version: str, uses: list[Use], *, force: bool) -> None:
    message = f"vLLM {version} is needed by {', '.join(map(str, uses))}."
    if firm := [use.name for use in uses if use.reason != "rollback"]:
        hint = f"Remove the server, or move it first: modelctl restart {firm[0]} --vllm VERSION"
        raise Busy(message, hint, code="in-use")
    if uses and not force:
        raise Busy(message, "Add --force to remove it all the same.", code="in-use")
    if locks.reservations():
        message = "A server is being launched, and may need it."
        raise Busy(message, "Try again when that is done.", code="locked")
