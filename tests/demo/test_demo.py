import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.support.processes import is_alive, wait_until

pytestmark = [pytest.mark.vllm, pytest.mark.default_ports]

# With no `**`, which would walk through folders that come and go.
LOG = "tmp/*/xdg_state_home/modelctl/*/servers/demo/server.log"


@contextmanager
def demo(home):
    """Run it with its temporary folder inside `home`, and check that it leaves nothing there."""
    scratch = home.root / "tmp"
    scratch.mkdir()
    before = set(home.root.rglob("*"))
    with subprocess.Popen(
        [sys.executable, "-m", "demo"],
        cwd=Path(__file__).parents[2],
        env=home.environ({"TMPDIR": scratch, "CUDA_VISIBLE_DEVICES": ""}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        yield process
    for left in home.processes():
        with suppress(psutil.NoSuchProcess):
            assert not {"serve", "VLLM::EngineCore"} & set(" ".join(left.cmdline()).split())
    wait_until(lambda: not any(map(is_alive, home.processes())), what="the watchdog to leave")
    assert set(home.root.rglob("*")) == before


def test_the_demo_ends_thinking_is_refused_then_clears_and_wakes_through_the_router(home):
    with demo(home) as process:
        output, _ = process.communicate(timeout=600)

    assert process.returncode == 0, output
    for shown in ("Fits.", "Final answer: Paris", "1 running", "is busy", "Cleared", "Stopped"):
        assert shown in output
    for routed in ("requests were answered", "will wake it", " s: ", "Stopped the router"):
        assert routed in output


def test_ctrl_c_while_the_model_loads_stops_the_server(home):
    with demo(home) as process:
        wait_until(lambda: process.poll() or any(home.root.glob(LOG)), 300, "the server's log")
        assert process.poll() is None, process.communicate()[0]
        os.killpg(process.pid, signal.SIGINT)
        output, _ = process.communicate(timeout=120)

    assert process.returncode == 130, output
    assert "Traceback" not in output
