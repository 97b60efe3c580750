"""Proving that the driver answers and the runtime loads. A running server shows neither."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from modelctl.errors import BadInput
from modelctl.memory import gpus
from modelctl.runtimes.install import Install
from modelctl.runtimes.logs import first_failure
from modelctl.runtimes.logs.common_failures import LOADING_FAILURES
from modelctl.runtimes.toolchain import AMD_DRIVER, cuda_built_for
from modelctl.servers.definition.launch import Launch
from modelctl.servers.live import neighbours
from modelctl.supervisors.engine import last_words

IMPORT_SECONDS = 600
_SPARED = "Nothing was stopped, since no new launch could start."


def trial_code(launch: Launch) -> str:
    """Write Python that fails unless the launch's runtime, its platform and its kernels load."""
    script = Path(__file__).with_name("trial_load.py").read_text()
    return f"{script}\nload({launch.server.runtime!r}, {on_cpu(launch)})\n"


def require_importable(launch: Launch, install: Install) -> None:
    """Raise unless the runtime's own Python can load it, in the launch's environment."""
    require_driver(launch)
    if _hides_its_python(install):
        return
    place = str(install.python)
    try:
        done = subprocess.run(
            [install.python, "-c", trial_code(launch)],
            env=os.environ | launch.env,
            cwd=launch.directory,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            timeout=IMPORT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise broken_runtime(launch, place, f"It took over {IMPORT_SECONDS} s.") from None
    except OSError as error:
        raise broken_runtime(launch, place, f"It cannot be run: {error.strerror}.") from None
    if done.returncode:
        raise broken_runtime(
            launch, place, done.stdout or f"It ended with status {done.returncode}."
        )


def broken_runtime(launch: Launch, place: str, output: str) -> BadInput:
    """Explain a failed trial load from its output."""
    failure = first_failure(output, LOADING_FAILURES, launch.name)
    cause = failure.message if failure else last_words(output)
    other = f"Mend it, or name another with {'--image' if launch.server.image else '--executable'}."
    return BadInput(
        f"{launch.runtime.title} does not load in {place}, so nothing was stopped.\n  {cause}",
        (failure and failure.hint) or other,
        code="broken-runtime",
    )


def _hides_its_python(install: Install) -> bool:
    """Tell whether the executable is a wrapper script with no Python beside it."""
    if os.path.lexists(install.python):
        return False
    with install.executable.open("rb") as script:
        return b"python" not in script.readline(4096)


def on_cpu(launch: Launch) -> bool:
    return launch.server.emulate or launch.flags.get("device") == "cpu"


def require_driver(launch: Launch) -> None:
    """Raise unless NVML answers and shows the launch's GPUs. A running server needs neither."""
    if on_cpu(launch) or AMD_DRIVER.exists():
        return
    found = gpus.survey()
    present = {gpu.uuid for gpu in found.gpus}
    missing = [uuid for uuid in launch.gpus if uuid not in present]
    vanished = not present and any(other.gpus for other in neighbours.present(besides=[]))
    if found.faults and (missing or vanished or found.driver is None):
        fault = found.faults[0]
        raise BadInput(f"{fault.message} {_SPARED}", fault.hint, code=fault.code)
    if missing or vanished:
        message = f"NVML no longer shows {' or '.join(missing) or 'any GPU'}. {_SPARED}"
        raise BadInput(message, "See `nvidia-smi -L`, or choose others with --gpus.", code="no-gpu")


def is_bridged(environ: Mapping[str, str]) -> bool:
    """Tell whether NVIDIA's compatibility libraries let an old driver run a later CUDA."""
    enabled = environ.get("VLLM_ENABLE_CUDA_COMPATIBILITY", "").strip().lower() in ("1", "true")
    return enabled or "compat" in environ.get("LD_LIBRARY_PATH", "")


def too_old(install: Install, environ: Mapping[str, str]) -> BadInput | None:
    """Return the refusal for a runtime that was built for a later CUDA than the driver runs."""
    driver, needed = gpus.survey().driver, cuda_built_for(install)
    if not (driver and driver.cuda and needed) or driver.cuda >= needed:
        return None
    if is_bridged(environ):
        return None
    series = gpus.FIRST_DRIVERS.get(needed)
    return BadInput(
        f"{install.executable} was built for CUDA {needed}, "
        f"and the driver, {driver.version}, runs only up to CUDA {driver.cuda}.",
        f"Upgrade the driver{f' to {series} or later' if series else ''}, or install a build for "
        f"CUDA {driver.cuda}. A data-centre card can use NVIDIA's compatibility libraries instead.",
        code="old-driver",
    )
