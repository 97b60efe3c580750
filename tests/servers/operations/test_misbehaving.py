"""The guard against a server that lies or stalls. A refusal leaves the process as it was."""

import json
import signal
import subprocess

import pytest

from modelctl import paths
from modelctl.servers import locks
from modelctl.supervisors import processes
from tests.support.processes import free_port, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def pid(home, stand_in, model):
    return home.json("start", model, "--name", "s", "--emulate", "--port", free_port())["pid"]


REFUSALS = [
    ("models", "other-model", 5, "wrong-model", "someone/else"),
    ("models", "html", 4, "load-unknown", "list of models"),
    ("models", "401", 4, "load-unknown", "HTTP 401"),
    ("metrics", "404", 4, "load-unknown", "HTTP 404"),
    ("metrics", "html", 4, "load-unknown", "/metrics"),
    ("metrics", "nan", 4, "load-unknown", "no request gauges"),
    ("metrics", "huge", 4, "load-unknown", "over 8 MiB"),
    ("metrics", "trickle", 4, "load-unknown", "within 5 s"),
    ("metrics", "second-engine-busy", 4, "busy", "2 requests running"),
]


def test_clear_cache_refuses(cli, stand_in, pid):
    for route, mood, exit, code, said in REFUSALS:
        (stand_in / route).write_text(mood)
        error = cli("clear-cache", "--json", exit=exit).json()["error"]
        assert (error["code"], said in error["message"]) == (code, True), (mood, error)
        (stand_in / route).unlink()
        assert cli("status", "s", "--json").json()["pid"] == pid


def test_force_overrides_an_unknown_load_but_not_the_wrong_model(home, stand_in, pid):
    (stand_in / "metrics").write_text("404")
    assert home.json("clear-cache", "--force")["pid"] != pid
    (stand_in / "models").write_text("other-model")
    home.run("clear-cache", "--force", exit=5)


def test_a_dead_engine_has_no_requests_to_lose(home, stand_in, pid):
    (stand_in / "metrics").write_text("second-engine-busy")
    (stand_in / "health").write_text("503")
    assert home.json("status", "s")["state"] == "unhealthy"
    home.run("start", "s", exit=3)
    home.run("stop")


def test_without_a_gate_the_race_is_admitted(home, pid):
    for path in paths.gate_dir("s").iterdir():
        path.unlink()
    assert "a small race remains" in home.run("stop").stderr


def test_a_second_command_waits_for_the_first(home, pid):
    with locks.server("s", 0, print):
        second = home.spawn("stop", "--wait")  # or it would give up after 10 seconds
        with pytest.raises(subprocess.TimeoutExpired):
            second.wait(2)
        assert home.json("status", "s")["pid"] == pid
    assert second.wait() == 0


@pytest.mark.default_ports
def test_starts_at_the_same_moment_share_neither_a_process_nor_a_port(home, stand_in, model):
    starts = [home.spawn("start", model, "--name", name, "--emulate", "--json") for name in "aab"]
    a, again, b = (json.loads(start.communicate()[0]) for start in starts)
    assert a["pid"] == again["pid"]
    assert a["url"] != b["url"]


def test_a_start_that_a_slow_stop_ends_is_not_called_a_crash(
    cli, home, stand_in, model, monkeypatch
):
    (stand_in / "loading").touch()
    start = home.spawn("start", model, "--name", "s", "--emulate", "--port", free_port())
    process, end = wait_until(lambda: processes.group_of("s")).leader, processes.end

    def end_after_start_has_noticed(*args):
        process.send(signal.SIGTERM)
        start.wait(30)
        end(*args)

    monkeypatch.setattr(processes, "end", end_after_start_has_noticed)
    cli("stop", "s", exit=0)
    assert (start.returncode, "Another command stopped s" in start.stderr.read()) == (3, True)
