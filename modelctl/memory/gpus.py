"""This machine's NVIDIA GPUs, through NVML."""

import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from modelctl.errors import BadInput

TURING, AMPERE, ADA, HOPPER, BLACKWELL = (7, 5), (8, 0), (8, 9), (9, 0), (10, 0)
FIRST_DRIVERS = {11: 450, 12: 525, 13: 580}
"""For each major version of CUDA, the first series of drivers that runs it."""

_ASK_CUDA = """
import ctypes, uuid
cuda, found, number = ctypes.CDLL("libcuda.so.1"), ctypes.create_string_buffer(16), 0
cuda.cuInit(0)
while cuda.cuDeviceGetUuid(found, number) == 0:
    print(f"GPU-{uuid.UUID(bytes=found.raw)}")
    number += 1
"""


class Gpu(NamedTuple):
    index: int  # type: ignore[assignment]  # (shadows tuple.index)
    uuid: str
    name: str
    total_bytes: int
    """As CUDA reports it, which is less than the nameplate."""
    free_bytes: int
    unified: bool = False
    """The GPU has no memory of its own and uses the host's."""
    holders: tuple[tuple[int, int], ...] = ()
    """Each compute process, as (pid, bytes)."""
    capability: tuple[int, int] = (0, 0)

    @property
    def is_large(self) -> bool:
        """Hopper or data-centre Blackwell, which have kernels of their own."""
        return self.capability[0] in (9, 10)

    def is_at_least(self, capability: tuple[int, int]) -> bool:
        """Whether it is of that generation or later. A card with no name is taken to be."""
        return self.capability >= capability or self.capability == (0, 0)

    @property
    def has_nvswitch(self) -> bool:
        return self.is_large and not self.name.endswith(("PCIe", "NVL"))


class Driver(NamedTuple):
    version: str
    cuda: int | None
    """The latest major version of CUDA that it runs."""


class Survey(NamedTuple):
    """All that NVML says. A machine with no driver has no faults."""

    driver: Driver | None
    gpus: list[Gpu]
    faults: list[BadInput]
    """Why the driver, or one of the GPUs, is not listed."""


def survey() -> Survey:
    import pynvml

    try:
        pynvml.nvmlInit()
        found = Survey(_driver(pynvml), [], [])
        for index in range(pynvml.nvmlDeviceGetCount()):
            try:
                found.gpus.append(_describe(pynvml, index))
            except pynvml.NVMLError as error:  # one that is lost or forbidden hides no other
                found.faults.append(_fault(pynvml, error, f"GPU {index}"))
        return found
    except (pynvml.NVMLError_LibraryNotFound, pynvml.NVMLError_DriverNotLoaded):
        return Survey(None, [], [])
    except pynvml.NVMLError as error:
        return Survey(None, [], [_fault(pynvml, error, "The NVIDIA driver")])
    finally:
        with suppress(pynvml.NVMLError):  # as it is where NVML never started
            pynvml.nvmlShutdown()


def visible_gpus(environ: Mapping[str, str]) -> list[Gpu]:
    """The GPUs that a CUDA program would see in this environment, in its order."""
    gpus, selection = survey().gpus, environ.get("CUDA_VISIBLE_DEVICES")
    return gpus if selection is None else _selected(gpus, selection)


def fastest_first(gpus: list[Gpu]) -> tuple[list[Gpu], bool]:
    """Put GPUs in the order in which CUDA counts by default, and say whether that is a guess."""
    order = []
    with suppress(subprocess.SubprocessError):  # in a child, since a sick driver can hang
        env = {name: value for name, value in os.environ.items() if not name.startswith("CUDA_")}
        command = [sys.executable, "-I", "-c", _ASK_CUDA]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=30)
        order = done.stdout.split()
    if all(gpu.uuid in order for gpu in gpus):
        return sorted(gpus, key=lambda gpu: order.index(gpu.uuid)), False
    return sorted(gpus, key=lambda gpu: (gpu.capability, gpu.total_bytes), reverse=True), True


def order_doubt(environ: Mapping[str, str]) -> str | None:
    """A warning where CUDA, which puts the fastest card first, may count differently from NVML."""
    selection = environ.get("CUDA_VISIBLE_DEVICES", "")
    numbered = any(word.strip().isdecimal() for word in selection.split(","))
    if not numbered or environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID":
        return None
    if len({gpu.name for gpu in survey().gpus}) < 2:
        return None
    return (
        f"CUDA_VISIBLE_DEVICES={selection} is read as `nvidia-smi -L` counts. These cards differ, "
        "so other CUDA programs may take it for another. To be sure, give --gpus a UUID."
    )


def by_device_ids(
    ids: str | None, environ: Mapping[str, str], flag: str = "--device-ids"
) -> list[Gpu]:
    """Find the GPUs that a flag names. Its numbers count within CUDA_VISIBLE_DEVICES, if set."""
    if not ids:
        return []
    selection = environ.get("CUDA_VISIBLE_DEVICES")
    within = dict(enumerate(selection.split(","))) if selection else None
    _, gpus, faults = survey()
    chosen = []
    for word in map(str.strip, ids.split(",")):
        name = within.get(int(word), "") if within and word.isdecimal() else word
        if not (found := _selected(gpus, name)):
            counting = f"Its numbers count from 0 within CUDA_VISIBLE_DEVICES={selection}."
            hint = counting if within else "See `nvidia-smi -L`."
            raise faults[0] if faults else BadInput(f"There is no GPU {word} for {flag}.", hint)
        chosen += found
    return chosen


def names_mig_slice(*selections: str | None) -> bool:
    """CUDA accepts a slice by its name, which NVML does not list among the GPUs."""
    words = (word for selection in selections for word in (selection or "").split(","))
    return any(word.strip().startswith("MIG-") for word in words)


def _driver(nvml: Any) -> Driver:
    version = str(nvml.nvmlSystemGetDriverVersion())
    try:
        return Driver(version, nvml.nvmlSystemGetCudaDriverVersion() // 1000)
    except nvml.NVMLError:
        series = int(version.partition(".")[0])
        runs = [cuda for cuda, first in FIRST_DRIVERS.items() if series >= first]
        return Driver(version, max(runs, default=None))


def _fault(nvml: Any, error: Exception, subject: str) -> BadInput:
    if isinstance(error, nvml.NVMLError_LibRmVersionMismatch):
        return BadInput(
            "The NVIDIA driver and its library have a version mismatch, as after an upgrade.",
            "Reboot to load the new driver. Servers that are running keep working until then.",
            code="driver-mismatch",
        )
    if isinstance(error, nvml.NVMLError_NoPermission):
        hint = "See that this user may open /dev/nvidia*, and that no job or cgroup withholds it."
    else:
        hint = "See `nvidia-smi`, and look for Xid in `journalctl -k`. A reboot often mends it."
    return BadInput(f"{subject} does not answer NVML: {error}.", hint, code="driver-failed")


def _describe(nvml: Any, index: int) -> Gpu:
    handle = nvml.nvmlDeviceGetHandleByIndex(index)
    try:
        memory = nvml.nvmlDeviceGetMemoryInfo(handle, version=nvml.nvmlMemory_v2)
        total, free, unified = memory.total - memory.reserved, memory.free, False
    except nvml.NVMLError_NotSupported:
        total, free, unified = *_host_memory(), True
    return Gpu(
        index=index,
        uuid=nvml.nvmlDeviceGetUUID(handle),
        name=nvml.nvmlDeviceGetName(handle),
        total_bytes=total,
        free_bytes=free,
        unified=unified,
        holders=_holders(nvml, handle),
        capability=nvml.nvmlDeviceGetCudaComputeCapability(handle),
    )


def _holders(nvml: Any, handle: Any) -> tuple[tuple[int, int], ...]:
    try:
        processes = nvml.nvmlDeviceGetComputeRunningProcesses(handle)
    except nvml.NVMLError:
        return ()
    return tuple((process.pid, process.usedGpuMemory or 0) for process in processes)


def _selected(gpus: list[Gpu], selection: str) -> list[Gpu]:
    """As CUDA reads the list: indices or UUID prefixes, up to the first that names no GPU."""
    chosen: list[Gpu] = []
    for word in map(str.strip, selection.split(",")):
        named = [
            gpu
            for gpu in gpus
            if word == str(gpu.index) or (word.startswith("GPU-") and gpu.uuid.startswith(word))
        ]
        if len(named) != 1 or named[0] in chosen:
            break
        chosen += named
    return chosen


def host() -> Gpu:
    """The host's RAM, standing in for a GPU under the emulator."""
    return Gpu(0, "", "Host RAM", *_host_memory())


def _host_memory() -> tuple[int, int]:
    import psutil

    memory = psutil.virtual_memory()
    return memory.total, memory.available
