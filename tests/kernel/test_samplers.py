"""What the kernel writes must not disturb vLLM's Triton top-k and top-p, which GPUs use."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("vllm"), reason="needs vLLM")]


@pytest.fixture(scope="module")
def kept(pytestconfig):
    command = [sys.executable, "-m", "tests.kernel.through_samplers"]
    env = os.environ | {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, cwd=pytestconfig.rootpath, env=env, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize("sampler", ["top-k", "top-p", "both", "wide"])
def test_a_ban_removes_one_token_and_no_more_are_kept(kept, sampler):
    assert kept[sampler]["banned"] == kept[sampler]["banned, by sorting"]


@pytest.mark.parametrize("sampler", ["top-k", "top-p", "both", "wide"])
def test_a_forced_token_is_still_certain(kept, sampler):
    assert kept[sampler]["forced"] == 1
