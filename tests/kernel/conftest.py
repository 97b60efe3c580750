"""These tests need only pytest, torch and Triton: `pytest --confcutdir tests/kernel tests/kernel`.

They use the GPU if there is one, and otherwise Triton's interpreter.
"""

import sys
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[2] / "kernels"))


def pytest_collection_finish(session):
    """Triton picks the interpreter when it is first imported, which another test might do."""
    wanted = any("launcher" in item.fixturenames for item in session.items)
    if wanted and find_spec("torch") and find_spec("triton"):
        with on_this_device():
            import_module("triton")


@contextmanager
def on_this_device():
    with pytest.MonkeyPatch.context() as monkeypatch:
        if not pytest.importorskip("torch").cuda.is_available():
            monkeypatch.setenv("TRITON_INTERPRET", "1")
        yield


@pytest.fixture(scope="module")
def launcher():
    with on_this_device():
        if pytest.importorskip("triton").knobs.runtime.interpret:
            import_module("modelctl_emulator.quick_steps").quicken_interpreter()
        yield import_module("modelctl_kernels.launcher")
