"""Time the budget kernel beside vLLM's on this machine's card, in a vLLM's own Python."""

import json
import os
import shutil
from importlib.resources import files
from typing import Any

from modelctl.bench.environment import VllmEnvironment, scratch_folder
from modelctl.errors import BadInput, DoesNotFit, NotReady
from modelctl.memory.gpus import Gpu, survey, visible_gpus
from modelctl.memory.units import GIB
from modelctl.runtimes.toolchain import AMD_DRIVER
from modelctl.servers.checks.ramp import refuse_if_busy
from modelctl.servers.definition.launch import Launch
from modelctl.servers.live import neighbours, record
from modelctl.wording import size

NEEDED_BYTES = 2 * GIB
"""CUDA's context and the largest batch's logits, with a margin for a server on the same card."""
_TIME = """
import sys
sys.path.insert(0, sys.argv[1])
from modelctl_kernels.timing import write_timings
write_timings(sys.argv[2])
"""


def time_kernel(name: str | None, *, force: bool) -> dict[str, Any]:
    """Use the vLLM and the GPUs of this server's last launch, or else this machine's."""
    launch = _last_launch(name) if name else None
    card = _card(launch)
    if card and not force:
        for neighbour in neighbours.on_gpus([card.uuid], besides=[]):
            refuse_if_busy(neighbour, "time the kernel beside them with --force")
    is_own = launch and launch.runtime.has_load_generator
    vllm = VllmEnvironment.of(launch) if launch and is_own else VllmEnvironment.of_this_machine()
    with scratch_folder() as scratch:
        shutil.copytree(str(files("modelctl_kernels")), scratch / "modelctl_kernels")
        env = {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(scratch / "compiled")}
        env |= {"CUDA_VISIBLE_DEVICES": card.uuid} if card else {}
        command = [vllm.python, "-c", _TIME, str(scratch), str(result := scratch / "result.json")]
        vllm.run("Timing the kernel", command, env, scratch)
        timings: dict[str, Any] = json.loads(result.read_bytes())
    return timings


def _last_launch(name: str) -> Launch:
    if launch := record.read(name):
        return launch
    message = f"{name} has never run on this machine, so its vLLM is not known."
    raise NotReady(message, "Use this machine's: modelctl bench --kernel")


def _card(launch: Launch | None) -> Gpu | None:
    """Choose the card with the most room. None leaves it to PyTorch, as on AMD's cards."""
    if launch and launch.server.emulate:
        message = f"{launch.name} runs on the emulator, and timing the kernel needs a GPU."
        raise BadInput(message, "Use this machine's: modelctl bench --kernel", code="no-gpu")
    own = {"CUDA_VISIBLE_DEVICES": ",".join(launch.gpus)} if launch and launch.gpus else os.environ
    card = max(visible_gpus(own), key=lambda gpu: gpu.free_bytes, default=None)
    if card is None and not AMD_DRIVER.exists():
        message = "NVML shows no GPU here, and timing the kernel needs one."
        raise next(iter(survey().faults), BadInput(message, "modelctl doctor", code="no-gpu"))
    if card and card.free_bytes < NEEDED_BYTES:
        raise DoesNotFit(
            f"Timing the kernel needs {size(NEEDED_BYTES)}, "
            f"and GPU {card.index} has {size(card.free_bytes)} free.",
            "Stop a server on it first. `modelctl status` lists them.",
        )
    return card
