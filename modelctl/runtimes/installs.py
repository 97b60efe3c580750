"""The vLLMs that modelctl installs: one folder for each version, which never changes once made.

A folder is built under a hidden name and then renamed, so one that can be seen is whole.
"""

import fcntl
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from modelctl import paths
from modelctl.errors import BadInput

_VERSION = re.compile(r"\d{1,4}\.\d{1,4}\.\d{1,4}((a|b|rc|\.post|\.dev)\d{1,9})?", re.ASCII)


class NotInstalled(BadInput):
    """A launch needs a vLLM that `modelctl install` can supply. No version means any."""

    code = "missing-runtime"
    emulate = False
    """Whether the launch is for the CPU, where any build will do."""

    def __init__(self, version: str | None = None) -> None:
        self.version = version
        self.check_launch: Callable[[str], None] = lambda _version: None
        """Raises if the launch would be refused even with that version installed."""
        if version:
            message, hint = f"vLLM {version} is not installed.", f"modelctl install {version}"
        else:
            message = "No vllm on PATH, and modelctl has installed none."
            hint = "modelctl install\nOr name one that you have: --executable ~/venv/bin/vllm"
        super().__init__(message, f"Install it: {hint}")


def version_named(text: str) -> str:
    """Spell a version as its folder does, so that v0.36 is 0.36.0."""
    version = text.strip().removeprefix("v")
    version += ".0" if version.count(".") == 1 else ""
    if not _VERSION.fullmatch(version):
        raise BadInput(f"{text!r} is not a version of vLLM.", "Give one such as 0.36.0.")
    return version


def folder_of(version: str) -> Path:
    return paths.installs_dir() / version


def executable_of(version: str) -> Path:
    return folder_of(version) / "bin" / "vllm"


def version_at(executable: str | Path) -> str | None:
    """Name the install that an executable belongs to, whether or not it is there now."""
    folder = Path(os.path.realpath(os.path.expanduser(executable))).parent.parent  # noqa: PTH111
    is_ours = folder.parent == paths.installs_dir().resolve() and _VERSION.fullmatch(folder.name)
    return folder.name if is_ours else None


def versions() -> list[str]:
    """List what is installed, oldest first."""
    names = [path.parents[1].name for path in paths.installs_dir().glob("*/bin/vllm")]
    if not names:
        return []
    from packaging.version import Version

    return sorted(filter(_VERSION.fullmatch, names), key=Version)


@contextmanager
def locked(progress: Callable[[str], None]) -> Iterator[int]:
    """Take the turn to install or remove, and clear away what a killed command left.

    It yields the lock's descriptor. A child that inherits it keeps the turn if this is killed.
    """
    paths.installs_dir().mkdir(parents=True, exist_ok=True)
    with (paths.installs_dir() / ".lock").open("a") as lock:
        progress("Waiting for another install to finish")
        fcntl.flock(lock, fcntl.LOCK_EX)
        _discard_draft()
        try:
            yield lock.fileno()
        finally:
            _discard_draft()


def draft() -> Path:
    """Where the holder of the lock builds a folder, or puts one that is to be deleted."""
    return paths.installs_dir() / ".draft"


def _discard_draft() -> None:
    shutil.rmtree(draft(), ignore_errors=True)
