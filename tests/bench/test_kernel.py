"""`bench --kernel`, with no GPU: its refusals, and its way to vLLM's Python and back."""

import json

import pytest

from modelctl.bench import kernel
from modelctl.memory.units import GIB

TIMINGS = {
    "device": "A card",
    "cases": [
        {"requests": 64, "drafts": 3, "history": 1024, "microseconds": 9, "vllm_microseconds": 36}
    ],
    "admissions": [{"prompt": "chat prompt", "microseconds": 70}],
}
TIMING = f"""
import os, pathlib
def write_timings(path):
    timings = {TIMINGS} | {{"device": os.environ["CUDA_VISIBLE_DEVICES"]}}
    pathlib.Path(path).write_text(__import__("json").dumps(timings))
"""


def test_with_no_gpu_it_says_so(cli, nvml):
    error = cli("bench", "--kernel", "--json", exit=2).json()["error"]
    assert error["code"] == "no-gpu" and "no GPU" in error["message"]


def test_a_full_card_is_left_alone(cli, nvml):
    nvml.add(24, unlisted=23 * GIB)
    assert "needs 2.00 GiB" in cli("bench", "--kernel", exit=6).stderr


@pytest.mark.slow
def test_it_runs_modelctls_copy_of_the_kernel_on_the_emptiest_card(cli, nvml, bed, monkeypatch):
    nvml.add(24, unlisted=20 * GIB)
    nvml.add(24)
    copy = bed.home.write("modelctl_kernels/__init__.py", "")
    bed.home.write("modelctl_kernels/timing.py", TIMING)
    monkeypatch.setattr(kernel, "files", lambda _: copy.parent)
    monkeypatch.setenv("PATH", str(bed.executable.parent), prepend=":")
    timings = json.loads(cli("bench", "--kernel", "--json", exit=0).stdout)
    assert timings == TIMINGS | {"device": nvml.cards[1]["uuid"]}
    assert "64 3 1,024 9.0 36.0 0.25" in " ".join(cli("bench", "--kernel", exit=0).stdout.split())
