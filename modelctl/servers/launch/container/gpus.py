"""Giving a container its GPUs."""

import shutil
from pathlib import Path

from modelctl.errors import BadInput
from modelctl.memory.gpus import visible_gpus
from modelctl.runtimes.toolchain import AMD_DRIVER
from modelctl.servers.definition.launch import Launch
from modelctl.supervisors.engine import Engine

CDI_FOLDERS = (Path("/etc/cdi"), Path("/var/run/cdi"))
_SELECTION = "CUDA_VISIBLE_DEVICES"


def gpu_options(launch: Launch, engine: Engine) -> list[str]:
    if launch.server.emulate:
        return []
    if AMD_DRIVER.exists():
        return ["--device=/dev/kfd", "--device=/dev/dri"]
    if not (devices := _chosen(launch) or (["all"] if visible_gpus({}) else [])):
        return []
    if engine.is_podman:
        return [f"--device=nvidia.com/gpu={device}" for device in devices]
    # Docker reads the value as a line of CSV, so a list needs quotes of its own.
    return ["--gpus=all" if devices == ["all"] else f'--gpus="device={",".join(devices)}"']


def renumbers_them(launch: Launch) -> bool:
    """Whether the host's indices mean nothing inside, where only its own GPUs are counted."""
    by_index = launch.env.get(_SELECTION, "")[:1].isdigit()
    return by_index and bool(_chosen(launch)) and "--privileged" not in launch.server.engine_args


def toolkit_problem(engine: Engine) -> BadInput | None:
    """What is missing for this engine to pass NVIDIA's GPUs in, going by the host's files."""
    specs = (path for folder in CDI_FOLDERS for path in folder.glob("*") if path.is_file())
    if any(b"nvidia.com/gpu" in path.read_bytes() for path in specs):
        return None
    if not engine.is_podman and shutil.which("nvidia-container-runtime-hook"):
        return None
    last_step = (
        "sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml"
        if engine.is_podman
        else "sudo systemctl restart docker"
    )
    return BadInput(
        f"{engine.name} cannot pass GPUs in: NVIDIA's Container Toolkit is not set up for it.",
        f"Install nvidia-container-toolkit, then: {last_step}",
        code="missing-toolkit",
    )


def _chosen(launch: Launch) -> list[str]:
    if "device-ids" in launch.flags:  # they count among all that the host's variable shows
        return []
    slices = [name for name in launch.env.get(_SELECTION, "").split(",") if name[:4] == "MIG-"]
    return launch.gpus or slices
