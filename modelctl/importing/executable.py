"""The `vllm` command of the environment that a launch ran in."""

import os
from pathlib import Path

from modelctl.importing.calls import Call
from modelctl.importing.unknown import require_known

_SYSTEM = ("/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/local/bin", "/usr/local/sbin")
_CONDA_ROOTS = ("miniconda3", "anaconda3", "miniforge3", "mambaforge", "micromamba", ".conda")


def executable_of(call: Call) -> str | None:
    """None leaves the choice to the first start. Links are not followed: a venv is made of them."""
    folder = _bin_folder(call)
    if folder is None:
        return None
    require_known([folder])
    return os.path.normpath(Path(folder, "vllm"))


def _bin_folder(call: Call) -> str | None:
    if "/" in call.words[0]:
        folder = str(Path(call.directory, call.words[0]).parent)
        # The system's Python keeps its packages' commands elsewhere.
        return folder if call.program == "vllm" or folder not in _SYSTEM else None
    if call.environment:
        root = call.environment if "/" in call.environment else _conda_environment(call)
        return root and f"{root}/bin"
    usual = [*_SYSTEM, *call.inherited.get("PATH", "").split(":")]
    added = [folder for folder in call.env.get("PATH", "").split(":") if folder.startswith("/")]
    likely = [f for f in added if f not in usual and not any(s in f for s in ("cuda", "/snap/"))]
    present = [folder for folder in added if os.access(f"{folder}/vllm", os.X_OK)]
    if likely and not Path(likely[0]).exists():  # written for another machine
        return likely[0]
    return present[0] if present else None


def _conda_environment(call: Call) -> str | None:
    environ = call.environ
    home = environ.get("HOME", "")
    roots = [
        environ.get("MAMBA_ROOT_PREFIX"),
        environ.get("CONDA_EXE", "").removesuffix("/bin/conda"),
        *(f"{home}/{name}" for name in _CONDA_ROOTS),
        "/opt/conda",
    ]
    inside = "" if call.environment == "base" else f"/envs/{call.environment}"
    folders = [f"{root}{inside}" for root in roots if root and not call.container]
    return next((folder for folder in folders if os.access(f"{folder}/bin", os.X_OK)), None)
