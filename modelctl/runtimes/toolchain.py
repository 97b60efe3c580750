"""The tools with which a runtime compiles GPU kernels as it loads, sought as it seeks them."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path

from modelctl.errors import Problem
from modelctl.runtimes.install import Install

DEFAULT_CUDA_HOME = "/usr/local/cuda"
AMD_DRIVER = Path("/dev/kfd")

_INCLUDE_DIR = "import sysconfig; print(sysconfig.get_path('include', 'posix_prefix'))"
_HEAD_BYTES = 16 * 2**20
_TRITON = "Triton builds its kernels"
_FLASHINFER = "FlashInfer needs to build its kernels: the load may fail, or use slower ones"


def search_path(install: Install, env: Mapping[str, str]) -> str:
    """The PATH of a launch. Its environment's own tools, such as `ninja`, come first."""
    return os.pathsep.join(filter(None, [str(install.python.parent), env.get("PATH", os.defpath)]))


def missing_tools(install: Install, env: Mapping[str, str]) -> Iterator[Problem]:
    """What a launch on a GPU would miss, with the server's environment `env`."""
    path = search_path(install, env)
    compilers = env.get("CC", "").split()[:1] or ["gcc", "clang"]
    if not any(shutil.which(name, path=path) for name in compilers):
        yield Problem(
            "missing-tool",
            f"There is no C compiler ({' or '.join(compilers)}). {_TRITON} with one.",
            "Install gcc, or name one with --env CC=PATH.",
        )
    if folder := _folder_without_headers(install, env):
        yield Problem(
            "missing-tool",
            f"Python's headers (Python.h) are not in {folder}. {_TRITON} with them.",
            "Install python3-dev or python3-devel for that Python.",
        )
    if AMD_DRIVER.exists() or install.package_dir.with_name("flashinfer_jit_cache").is_dir():
        return
    can_download = (install.package_dir / "entrypoints/cli/download_kernels.py").exists()
    ahead = ", or run `vllm download-kernels`" if can_download else ""
    if not shutil.which("ninja", path=path):
        fix = f"Install it into the environment of {install.python}{ahead}."
        yield Problem("missing-tool", f"There is no ninja on PATH, which {_FLASHINFER}.", fix)
    home = env.get("CUDA_HOME") or env.get("CUDA_PATH")
    nvcc = f"{home or DEFAULT_CUDA_HOME}/bin/nvcc"
    if not (shutil.which(nvcc) or (not home and shutil.which("nvcc", path=path))):
        fix = f"Name a CUDA toolkit with --env CUDA_HOME=FOLDER{ahead}."
        yield Problem("missing-tool", f"There is no nvcc at {nvcc}, which {_FLASHINFER}.", fix)


def cuda_built_for(install: Install) -> int | None:
    """The major version of CUDA that its kernels link, or its PyTorch's if that is later."""
    torch = install.package_dir.with_name("torch") / "version.py"
    found = [_number_in(torch, rb"(?m)^cuda\b.*= ['\"](\d+)")]
    found += [
        _number_in(path, rb"libcudart\.so\.(\d+)") for path in install.package_dir.glob("_C*.so")
    ]
    return max(filter(None, found), default=None)


def _number_in(file: Path, pattern: bytes) -> int | None:
    """Search the start of a file, which is where a library names what it links."""
    try:
        with file.open("rb") as opened:
            found = re.search(pattern, opened.read(_HEAD_BYTES))
    except OSError:
        return None
    return int(found[1]) if found else None


def _folder_without_headers(install: Install, env: Mapping[str, str]) -> str | None:
    try:
        command = [str(install.python), "-I", "-c", _INCLUDE_DIR]
        done = subprocess.run(command, capture_output=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return None  # a Python that does not run is reported by the launch
    folder = os.fsdecode(done.stdout).strip().rpartition("\n")[2]
    others = [part for key in ("CPATH", "C_INCLUDE_PATH") for part in env.get(key, "").split(":")]
    found = any(Path(place, "Python.h").exists() for place in [folder, *others] if place)
    return None if found else folder
