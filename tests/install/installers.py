"""Installing modelctl as its users do, into a folder of the test's own."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
TOOLS = Path(sys.executable).parent
# Read before any test moves into a temporary home: installers need the real index and caches.
REAL_ENVIRON = os.environ | {"UV_PYTHON_DOWNLOADS": "never"}


@dataclass
class Installed:
    executable: Path
    environment: Path

    def python(self, code):
        return call(self.environment / "bin/python", "-I", "-c", code)


def call(*command, cwd="/", **variables):
    environ = REAL_ENVIRON | {name: str(value) for name, value in variables.items()}
    done = subprocess.run(command, cwd=cwd, env=environ, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}:\n{done.stdout}{done.stderr}"
    return done.stdout.strip()


def with_uv(source, folder, python=sys.executable):
    places = {"UV_TOOL_DIR": folder / "tools", "UV_TOOL_BIN_DIR": folder / "bin"}
    call(TOOLS / "uv", "tool", "install", "--python", python, source, **places)
    return Installed(folder / "bin/modelctl", folder / "tools/modelctl")


def with_pipx(source, folder):
    places = {"PIPX_HOME": folder, "PIPX_BIN_DIR": folder / "bin", "PIPX_MAN_DIR": folder / "man"}
    call(TOOLS / "pipx", "install", "--python", sys.executable, source, **places)
    return Installed(folder / "bin/modelctl", folder / "venvs/modelctl")


def with_pip(source, folder):
    call(sys.executable, "-m", "venv", "--without-pip", folder)
    call(sys.executable, "-m", "pip", "--python", folder, "install", "--no-compile", source)
    return Installed(folder / "bin/modelctl", folder)


def find_python(version):
    """On PATH, or among pyenv's. A pyenv shim is on PATH even when it cannot run."""
    pyenv = Path(REAL_ENVIRON.get("PYENV_ROOT", f"{REAL_ENVIRON['HOME']}/.pyenv"))
    candidates = [shutil.which(f"python{version}"), *pyenv.glob(f"versions/{version}.*/bin/python")]
    for python in filter(None, candidates):
        if subprocess.run([python, "-V"], env=REAL_ENVIRON, capture_output=True).returncode == 0:
            return python
    return None


def copy_of_checkout(folder):
    """The working tree as it is now, so that uncommitted changes are tested too."""
    generated = (CHECKOUT / ".gitignore").read_text().replace("/\n", "\n").split()
    shutil.copytree(CHECKOUT, folder, ignore=shutil.ignore_patterns(".git", *generated))
    return folder


def build_wheel(source, folder):
    """By way of the source distribution, which must therefore be complete too."""
    call(TOOLS / "uv", "build", "--python", sys.executable, "--out-dir", folder, source)
    [wheel] = folder.glob("*.whl")
    return wheel
