"""What a step costs, in counts. Times are the benchmark's business."""

import os
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pytest

from modelctl_kernels.layout import compile_markers
from tests.kernel.engine import VOCAB_SIZE, Engine
from tests.kernel.points import OPENED, QWEN

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "budget_kernel.py"


@pytest.mark.slow
@pytest.mark.usefixtures("launcher")
@pytest.mark.skipif(not find_spec("vllm"), reason="the baseline is vLLM's kernel")
def test_a_step_is_one_launch_and_its_loads_do_not_grow_with_history():
    env = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    printed = subprocess.check_output([sys.executable, BENCHMARK, "--requests", "2"], env=env)
    rows = [
        list(map(int, line.split()))
        for line in printed.splitlines()
        if line[:1] == b" " and line.split()[0] == b"2"
    ]
    assert [row[3:5] for row in rows] == [[1, 2]] * 4
    short, long, short_with_drafts, long_with_drafts = (row[5] for row in rows)
    assert 0 < short == long < short_with_drafts == long_with_drafts


@pytest.mark.slow
def test_a_batch_with_no_budget_launches_nothing(launcher, monkeypatch):
    engine = Engine(launcher, QWEN)
    monkeypatch.delattr(launcher, "admit_kernel")
    monkeypatch.delattr(launcher, "step_kernel")
    engine.admit(0, OPENED, [], 0)
    engine.admit(0, OPENED, [], None)
    engine.admit(1, OPENED, [], 0)
    assert engine.logits({0: []}) == [[0] * VOCAB_SIZE]


def test_markers_too_long_to_match_are_refused():
    with pytest.raises(ValueError, match="at most 58"):
        compile_markers(replace(QWEN, end=(1,) * 57), VOCAB_SIZE)
