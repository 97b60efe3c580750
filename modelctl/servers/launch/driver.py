"""Whether the NVIDIA driver can run a launch: it answers, and is new enough for the runtime."""

from collections.abc import Mapping

from modelctl.errors import BadInput
from modelctl.memory import gpus
from modelctl.runtimes.install import Install
from modelctl.runtimes.toolchain import AMD_DRIVER, cuda_built_for
from modelctl.servers.definition.launch import Launch
from modelctl.servers.live import neighbours

_SPARED = "Nothing was stopped, since no new launch could start."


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


def too_old(install: Install, environ: Mapping[str, str]) -> BadInput | None:
    """The refusal for a runtime that was built for a later CUDA than the driver runs."""
    driver, needed = gpus.survey().driver, cuda_built_for(install)
    if not (driver and driver.cuda and needed) or driver.cuda >= needed:
        return None
    bridged = environ.get("VLLM_ENABLE_CUDA_COMPATIBILITY", "").strip().lower() in ("1", "true")
    if bridged or "compat" in environ.get("LD_LIBRARY_PATH", ""):
        return None
    series = gpus.FIRST_DRIVERS.get(needed)
    return BadInput(
        f"{install.executable} was built for CUDA {needed}, "
        f"and the driver, {driver.version}, runs only up to CUDA {driver.cuda}.",
        f"Upgrade the driver{f' to {series} or later' if series else ''}, or install a build for "
        f"CUDA {driver.cuda}. A data-centre card can use NVIDIA's compatibility libraries instead.",
        code="old-driver",
    )
