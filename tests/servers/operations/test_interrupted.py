"""modelctl killed at each step of clear-cache."""

import subprocess
import sys

import pytest

from tests.servers.operations.stand_in import StandIn

pytestmark = pytest.mark.slow

KILLED_ON_ENTERING = """
import os, pkgutil, sys
from modelctl.cli.app import main
owner, _, name = sys.argv[1].rpartition(".")
setattr(pkgutil.resolve_name(f"modelctl.{owner}"), name, lambda *_, **__: os.kill(os.getpid(), 9))
main(["clear-cache", "--wait"])
"""
BEFORE_THE_STOP = {
    "checking": "servers.operations.guard.Guard.check_load",
    "draining": "servers.gate.ClosedGate.drained",
    "drained": "servers.operations.lifecycle.halt",
}
AFTER_IT = {
    "stopping": "supervisors.proc.Process.wait",
    "stopped": "servers.live.logfile.rotate",
    "loading": "servers.operations.lifecycle.await_ready",
}


@pytest.fixture(scope="module")
def served(module_home, supervisor):
    served = StandIn(module_home(systemd=supervisor == "systemd"))
    served.start()
    return served


def kill_clear_cache_at(step, served):
    file = served.home.server_file(served.name)
    saved = file.read_bytes()
    command = [sys.executable, "-c", KILLED_ON_ENTERING, step]
    assert subprocess.run(command, env=served.home.environ()).returncode == -9
    assert file.read_bytes() == saved


@pytest.mark.parametrize("step", BEFORE_THE_STOP.values(), ids=BEFORE_THE_STOP)
def test_it_is_still_serving(served, step):
    pid = served.status()["pid"]
    kill_clear_cache_at(step, served)
    assert served.ask().status_code == 200
    assert served.status()["pid"] == pid


@pytest.mark.parametrize("step", AFTER_IT.values(), ids=AFTER_IT)
def test_one_start_restores_it(served, step):
    pid = served.status()["pid"]
    kill_clear_cache_at(step, served)
    assert served.do("start")["pid"] != pid
    assert served.ask().status_code == 200
