"""What modelctl reads through NVML, beside what CUDA itself says. Exits 1 where they differ.

It needs only torch and nvidia-ml-py. Run it on GPUs whose memory nobody else is changing.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from modelctl.memory.gpus import survey, visible_gpus

MIB = 2**20
HELD = 512 * MIB
TOLERANCE = 64 * MIB
ASK_CUDA = """
import json, torch
torch.cuda.init()  # or else torch counts them through NVML
devices = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
print(json.dumps([f"GPU-{device.uuid}" for device in devices]))
"""


def comparisons(torch):
    """Yield what was compared, modelctl's reading, CUDA's, and how far apart they may be."""
    before = {gpu.uuid: gpu for gpu in visible_gpus({})}
    for number in range(torch.cuda.device_count()):
        device = torch.cuda.get_device_properties(number)
        uuid = f"GPU-{device.uuid}"
        yield f"GPU {number} is listed", uuid in before, True, 0
        if uuid not in before:
            continue
        held = torch.empty(HELD, dtype=torch.uint8, device=f"cuda:{number}")
        free, total = torch.cuda.mem_get_info(number)
        [gpu] = visible_gpus({"CUDA_VISIBLE_DEVICES": uuid})
        del held
        yield "name", gpu.name, device.name, 0
        yield "compute capability", gpu.capability, (device.major, device.minor), 0
        yield "unified memory", gpu.unified, bool(device.is_integrated), 0
        yield "total bytes", gpu.total_bytes, total, TOLERANCE
        if gpu.unified:  # CUDA counts the page cache as used there, and modelctl does not
            continue
        yield "free bytes", gpu.free_bytes, free, TOLERANCE
        if own := dict(gpu.holders).get(os.getpid()):
            yield "bytes that this process holds", own, before[uuid].free_bytes - free, TOLERANCE
        else:
            print(f"NVML does not list this process, as in a container. It lists {gpu.holders}.")


def selections():
    """Yield the same for the ways that CUDA_VISIBLE_DEVICES names GPUs."""
    last = visible_gpus({})[-1]
    for selection in (str(last.index), last.uuid, last.uuid[:12], "0,99,1"):
        environ = {"CUDA_VISIBLE_DEVICES": selection, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
        seen = subprocess.check_output([sys.executable, "-c", ASK_CUDA], env=os.environ | environ)
        ours = [gpu.uuid for gpu in visible_gpus(environ)]
        yield f"CUDA_VISIBLE_DEVICES={selection}", ours, json.loads(seen), 0


def count_differences(rows):
    differences = 0
    for what, ours, cudas, tolerance in rows:
        agrees = abs(ours - cudas) <= tolerance if tolerance else ours == cudas
        print(f"{'same' if agrees else 'DIFFERS':8}{what}: modelctl {ours}, CUDA {cudas}")
        differences += not agrees
    return differences


def main():
    import torch

    if not torch.cuda.is_available():
        sys.exit("CUDA finds no GPU, so there is nothing to compare.")
    print(survey().driver or "NVML finds no driver.")
    sys.exit(bool(count_differences(comparisons(torch)) + count_differences(selections())))


if __name__ == "__main__":
    main()
