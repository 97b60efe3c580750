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
_TOOLKIT = "modelctl-cuda"
_HEAD_BYTES = 16 * 2**20
_TRITON = "Triton builds its kernels"
_FLASHINFER = "FlashInfer needs to build its kernels: the load may fail, or use slower ones"


def search_path(install: Install, env: Mapping[str, str]) -> str:
    """The PATH of a launch. Its environment's own tools, such as `ninja`, come first."""
    return os.pathsep.join(filter(None, [str(install.python.parent), env.get("PATH", os.defpath)]))


def missing_tools(install: Install, env: Mapping[str, str]) -> Iterator[Problem]:
    """What a launch on a GPU would miss, with the server's environment `env`."""
    env = {**own_toolkit(install, env), **env}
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
    ahead = f", or run `{install.executable} download-kernels`"
    ahead = ahead if can_download_kernels(install) else ""
    if not shutil.which("ninja", path=path):
        fix = f"Install it into the environment of {install.python}{ahead}."
        yield Problem("missing-tool", f"There is no ninja on PATH, which {_FLASHINFER}.", fix)
    home = env.get("CUDA_HOME") or env.get("CUDA_PATH")
    nvcc = f"{home or DEFAULT_CUDA_HOME}/bin/nvcc"
    if not (shutil.which(nvcc) or (not home and shutil.which("nvcc", path=path))):
        fix = f"Name a CUDA toolkit with --env CUDA_HOME=FOLDER{ahead}."
        yield Problem("missing-tool", f"There is no nvcc at {nvcc}, which {_FLASHINFER}.", fix)


def can_download_kernels(install: Install) -> bool:
    return (install.package_dir / "entrypoints/cli/download_kernels.py").exists()


def lay_out_toolkit(install: Install) -> None:
    """Arrange the nvcc that comes with vLLM as a CUDA toolkit, which FlashInfer can build with.

    FlashInfer links with -lcudart and -lcuda from lib64. The wheels have neither that folder nor
    those unnumbered names.
    """
    runtimes = install.package_dir.parent.glob("nvidia/cu*/lib/libcudart.so.*")
    runtime = max(runtimes, default=None)
    if runtime is None or not (runtime.parents[1] / "bin/nvcc").exists():
        return
    home = install.executable.parents[1] / _TOOLKIT
    (home / "lib64/stubs").mkdir(parents=True)
    links = {home / part: runtime.parents[1] / part for part in ("bin", "include", "nvvm")}
    for link, target in (links | {home / "lib64/libcudart.so": runtime}).items():
        link.symlink_to(os.path.relpath(target, link.parent))
    (home / "lib64/stubs/libcuda.so").write_text("INPUT(libcuda.so.1)\n")  # a linker script


def own_toolkit(install: Install, env: Mapping[str, str]) -> dict[str, str]:
    """Name the install's own toolkit, if the machine has none but has the C++ compiler it needs."""
    home, path = install.executable.parent.parent / _TOOLKIT, search_path(install, env)
    if not home.is_dir() or env.get("CUDA_HOME") or env.get("CUDA_PATH"):
        return {}
    has_nvcc = shutil.which("nvcc", path=f"{path}{os.pathsep}{DEFAULT_CUDA_HOME}/bin")
    has_compiler = shutil.which(env.get("CXX") or "c++", path=path)
    return {"CUDA_HOME": str(home)} if has_compiler and not has_nvcc else {}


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
