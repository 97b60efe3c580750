import json
import os
import subprocess
import sys

import pytest

from modelctl import paths
from modelctl.servers.definition.launch import record_path
from modelctl.supervisors import ServerService, processes
from modelctl.supervisors.base import Detached
from modelctl.supervisors.proc import Process
from tests.support.processes import wait_until


@pytest.fixture
def sleeper():
    started = []

    def start(code="", env=None):
        script = f"import signal, time\n{code}\nprint(flush=True)\ntime.sleep(60)"
        process = subprocess.Popen([sys.executable, "-c", script], env=env, stdout=subprocess.PIPE)
        started.append(process)
        process.stdout.readline()
        return process

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.mark.parametrize(
    ("change", "state"), [({"start_ticks": 1}, "failed"), ({"boot_id": "earlier"}, "stopped")]
)
def test_a_reused_pid_is_neither_the_server_nor_signalled(home, sleeper, change, state):
    stranger = sleeper()
    earlier = Process.of(stranger.pid)._asdict() | change
    home.write(paths.state_dir("q") / "process.json", json.dumps(earlier))
    assert not processes.group_of("q").alive()
    assert Detached().state_of(ServerService("q")).state == state
    Detached().stop(ServerService("q"), timeout=1)
    assert stranger.poll() is None


def test_a_stop_kills_what_ignores_it_and_its_orphans_only(sleeper):
    main = sleeper("signal.signal(signal.SIGTERM, signal.SIG_IGN)")
    processes.remember("q", main.pid)
    worker = sleeper(env=os.environ | processes.group_of("q").mark(supervised=False))
    stranger = sleeper()
    assert processes.group_of("q").pids() == {main.pid, worker.pid}
    Detached().stop(ServerService("q"), timeout=0.05)
    assert (main.poll(), worker.poll(), stranger.poll()) == (-9, -9, None)
    assert Detached().state_of(ServerService("q")).state == "stopped"


def test_what_an_engines_client_leaves_running_is_not_the_servers(sleeper):
    client = sleeper()
    processes.remember("q", client.pid)
    inside = os.environ | processes.group_of("q").mark(supervised=True)
    inside |= {processes.STATE_VARIABLE: str(paths.state_dir("q"))}
    runtime, dns = sleeper(env=inside), sleeper(env=inside | {processes.CLIENT_VARIABLE: "1"})
    assert processes.group_of("q").pids() == {client.pid, runtime.pid}
    Detached().stop(ServerService("q"), timeout=0.05)
    assert (runtime.wait(), dns.poll()) == (-9, None)
    wait_until(lambda: not processes.running_names())  # a scan is kept for a moment


def test_a_python_whose_posix_spawn_has_no_setsid_still_detaches(home, monkeypatch):
    def unavailable(*_, **__):  # as in conda-forge's build
        raise NotImplementedError

    monkeypatch.setattr(os, "posix_spawn", unavailable)
    paths.state_dir("q").mkdir(parents=True)
    os.mkfifo(record_path("q"))  # It waits to read this, and so cannot end before it is seen.
    Detached().start(ServerService("q"))
    pid = processes.remembered("q").pid
    assert os.getsid(pid) == pid
    os.kill(pid, 9)
    os.waitpid(pid, 0)
