"""These tests need only pytest, torch and Triton: `pytest --confcutdir tests/kernel tests/kernel`.

They use the GPU if there is one, and otherwise Triton's interpreter.
"""

import sys
from importlib import import_module
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[2] / "kernels"))


@pytest.fixture(scope="module")
def launcher():
    torch = pytest.importorskip("torch")
    with pytest.MonkeyPatch.context() as monkeypatch:
        if not torch.cuda.is_available():
            monkeypatch.setenv("TRITON_INTERPRET", "1")
        pytest.importorskip("triton")
        yield import_module("modelctl_kernels.launcher")
