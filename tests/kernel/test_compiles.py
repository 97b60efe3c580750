"""The interpreter accepts code that the compiler rejects, so the compiler is asked too."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TARGETS = ["cuda:80", "cuda:89", "cuda:90", "cuda:120", "cuda:121", "hip:gfx942"]


@pytest.mark.slow
@pytest.mark.usefixtures("launcher")
def test_every_gpu_gets_its_binaries_at_start_up_and_none_later(tmp_path):
    env = os.environ | {
        "TRITON_INTERPRET": "0",
        "TRITON_CACHE_DIR": str(tmp_path),
        "PYTHONPATH": str(ROOT / "kernels"),
    }
    command = [sys.executable, "-m", "tests.kernel.compile_for", *TARGETS]
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    two_kernels_for_two_families = {"at start-up": 4, "while serving": 0}
    assert json.loads(done.stdout) == dict.fromkeys(TARGETS, two_kernels_for_two_families)
