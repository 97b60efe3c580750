"""Finding a runtime and its version without importing it, which takes seconds."""

import os
import re
import shutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from modelctl.errors import BadInput
from modelctl.runtimes import installs
from modelctl.runtimes.flags import KnownFlags

RunPython = Callable[[str, str], str]
"""Runs code in the runtime's Python, showing a step meanwhile. A failure gives no output."""

# A long or spaced interpreter path makes installers write a /bin/sh header that execs Python.
_INTERPRETER = re.compile(r"""^(?:#!|'''exec' ["']?)(/[^\n"']*?python[\d.]*)["'\s]""", re.M)
_LOCATE = """
import importlib.metadata, importlib.util, sys
print(importlib.metadata.version(sys.argv[1]))
print(importlib.util.find_spec(sys.argv[1]).submodule_search_locations[0])
"""


@dataclass(frozen=True)
class Install:
    executable: Path
    python: Path
    version: str
    package_dir: Path
    flags: KnownFlags | None = field(default=None, compare=False)
    """Its flags and parser names, where they have been asked for and could be had."""

    @property
    def release(self) -> tuple[int, ...]:
        return release_of(self.version)

    def source(self, file: str) -> str | None:
        """The text of a file in the runtime's package, if it has one of that name."""
        path = self.package_dir / file
        return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else None

    def lacks_parser(self, name: str, flag: str, registry: str) -> bool:
        """Whether a parser is surely absent: from its flag's choices, or else from `registry`."""
        if self.flags and (names := self.flags.choices_of(flag)):
            return name not in names
        source = self.source(registry) or ""
        return bool(source) and f'"{name}"' not in source

    def has_plugin(self, group: str, environ: Mapping[str, str]) -> bool:
        """Whether a package other than the runtime declares an entry point in this group."""
        folders = {
            self.package_dir.parent,
            *self.python.parent.parent.glob("lib/python3*/*-packages"),
            *map(Path, filter(None, environ.get("PYTHONPATH", "").split(os.pathsep))),
        }
        own = re.compile(rf"{self.package_dir.name}[-.]")
        files = (file for folder in folders for file in folder.glob("*-info/entry_points.txt"))
        others = (file for file in files if not own.match(file.parent.name))
        return any(f"[{group}]".encode() in file.read_bytes() for file in others)


def release_of(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", version)[:3])


def find_install(runtime: str, executable: str | None = None) -> Install:
    """Find the given executable, or else one on PATH, beside modelctl or installed by it."""
    search = os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])
    found = shutil.which(os.path.expanduser(executable or runtime), path=search)  # noqa: PTH111
    if found is None and runtime == "vllm":
        found = _newest_installed(executable)
    hint = f"Name the `{runtime}` command of its environment: --executable ~/venv/bin/{runtime}"
    if found is None:
        message = f"{executable} is not an executable." if executable else f"No {runtime} on PATH."
        raise BadInput(message, hint, code="missing-runtime")
    script = Path(found).absolute()
    python = _interpreter(script)
    located = _in_site_packages(python, runtime) or _ask(python, runtime)
    if located is None:
        message = f"{script} belongs to no Python environment that has {runtime} installed."
        raise BadInput(message, hint, code="missing-runtime")
    return Install(script, python, *located)


def _newest_installed(executable: str | None) -> str | None:
    if executable is None:
        if versions := installs.versions():
            return str(installs.executable_of(versions[-1]))
        raise installs.NotInstalled
    if version := installs.version_at(executable):
        raise installs.NotInstalled(version)
    return None


def _interpreter(script: Path) -> Path:
    with script.open(errors="replace") as file:
        named = _INTERPRETER.search(file.read(4096))
    if named and Path(named[1]).exists():
        return Path(named[1])
    return script.resolve().with_name("python3")


def _in_site_packages(python: Path, package: str) -> tuple[str, Path] | None:
    for info in python.parent.parent.glob(f"lib/python3*/site-packages/{package}-[0-9]*.dist-info"):
        if info.with_name(package).is_dir():
            return info.stem.partition("-")[2], info.with_name(package)
    return None


def _ask(python: Path, package: str) -> tuple[str, Path] | None:
    """Ask Python where a package is. Nothing else can find an editable or system-wide one."""
    import subprocess

    try:
        command = [str(python), "-c", _LOCATE, package]
        done = subprocess.run(command, cwd="/", capture_output=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    version, folder = os.fsdecode(done.stdout).splitlines()[-2:]
    return version, Path(folder)
