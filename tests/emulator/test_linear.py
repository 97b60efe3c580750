import subprocess
import sys

import pytest

pytestmark = pytest.mark.vllm

PACK_AND_COMPARE = """
import torch
from modelctl_emulator import linear

torch.manual_seed(0)
layer, x = torch.nn.Linear(1024, 1024).requires_grad_(False), torch.randn(5, 1024)
expected = layer(x)
linear.pack(layer)
torch.testing.assert_close(layer.cpu_linear(x, layer.weight, layer.bias), expected)
print(layer.weight.numel())
"""


def test_a_packed_layer_gives_the_same_result_and_frees_its_weight():
    done = subprocess.run([sys.executable, "-c", PACK_AND_COMPARE], capture_output=True, text=True)
    assert done.stdout == "0\n", done.stderr
