import os
import subprocess
import sys

import pytest

from modelctl.runtimes.vllm.emulation import ENV

pytestmark = pytest.mark.vllm

# In a process of its own, because Triton reads TRITON_INTERPRET once and the worker patches vLLM.
SAMPLE_BEFORE_AND_AFTER = """
import gc; gc.disable()
import torch
import vllm.v1.worker.cpu.shm
from vllm.v1.worker.gpu.sample import gumbel

torch.manual_seed(0)
rows, logits, temperature = torch.arange(6), torch.randn(6, 2500), torch.tensor([0.0, 1.0] * 3)

def sample():
    print("sampled", gumbel.gumbel_sample(logits, rows, temperature, rows, rows, True, False))

sample()
import modelctl_emulator.worker
sample()
"""


def test_the_quicker_launch_samples_the_same_tokens():
    done = subprocess.run(
        [sys.executable, "-c", SAMPLE_BEFORE_AND_AFTER],
        env=os.environ | ENV | {"VLLM_TARGET_DEVICE": "cpu"},
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stderr
    stock, quick = (line for line in done.stdout.splitlines() if line.startswith("sampled"))
    assert quick == stock
