"""What a restart or a swap keeps, when it fails, is interrupted or meets an edit."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from modelctl.servers.definition import store
from modelctl.servers.definition.server import Server
from modelctl.servers.definition.store import save_changes
from modelctl.servers.live.instance import Instance
from tests.servers.operations.stand_in import StandIn
from tests.support.processes import is_alive, wait_until

pytestmark = pytest.mark.slow

FAILS = ("--seed", "13")
HIDES_METRICS = """
from starlette.responses import Response
def metrics(app):
    return lambda scope, *io: (Response() if scope.get("path") == "/metrics" else app)(scope, *io)
"""


def failing_load(server):
    """Return the file whose removal lets a launch with `FAILS` fail."""
    server.mood("dying-13", "ValueError: no luck")
    return server.mood("loading-13")


def until_loading_with_fails(server):
    wait_until(lambda: (server.home.root / "moods/began-13").exists(), what="the load")


def add_flag(server, line="max-logprobs = 3  # mine"):
    server.file.write_text(server.file.read_text().replace("[vllm]", f"[vllm]\n{line}"))


def test_an_edit_made_during_the_drain_stays(server):
    server.start()
    with server.busy():
        restart = server.home.spawn("restart", "--wait", "--max-num-seqs", "7")
        server.until_draining()
        add_flag(server)
    assert "Edits to --max-logprobs wait" in restart.communicate()[1]
    assert "max-logprobs = 3  # mine" in server.file.read_text()
    assert store.load("s").flags["max-num-seqs"] == 7


def test_a_half_finished_edit_stops_nothing(server):
    pid = server.start()["pid"]
    with server.busy():
        restart = server.home.spawn("restart", "--wait", "--max-num-seqs", "7")
        server.until_draining()
        add_flag(server, "max-logprobs = ")
    assert restart.wait() == 2
    assert (server.status()["pid"], server.ask().status_code) == (pid, 200)


def test_an_edit_made_during_a_failed_load_outlasts_the_roll_back(server):
    server.start()
    loading = failing_load(server)
    restart = server.home.spawn("restart", *FAILS)
    until_loading_with_fails(server)
    add_flag(server)
    loading.unlink()
    assert "serving again" in restart.communicate()[1]
    assert store.load("s").flags == {"max-logprobs": 3, "served-model-name": ["tiny"]}
    assert server.ask().status_code == 200
    assert "no luck" in server.home.run("logs", "--previous").stdout


def test_an_edit_wins_over_the_command_and_json_merges_key_by_key():
    def with_flags(seed, **config):
        return Server("s", "a/b", flags={"seed": seed, "compilation-config": config})

    store.save(with_flags(3, mode=0, backend="eager"))
    save_changes(with_flags(1, mode=0), with_flags(2, mode=3))
    assert store.load("s") == with_flags(3, mode=3, backend="eager")


def test_a_swap_that_is_interrupted_still_goes_back(supervised):
    supervised.start()
    new, loading = StandIn(supervised.home, "b", supervised.port), failing_load(supervised)
    swap = new.home.spawn(
        "start",
        *new.words(*FAILS, "--replace", supervised.name),
        start_new_session=True,
    )
    until_loading_with_fails(new)
    os.killpg(swap.pid, signal.SIGINT)
    assert f"{supervised.name} is down. It comes back" in swap.communicate()[1]
    loading.unlink()
    supervised.until(state="ready")
    assert new.status()["state"] == "failed"


def stand_by_of(command):
    [stand_by] = [p for p in psutil.Process(command.pid).children() if "python" in p.name()]
    return stand_by


@pytest.mark.parametrize("ending", ["fails", "serves", "is stopped"])
def test_a_restart_that_is_killed_goes_back_only_if_its_launch_fails(server, ending):
    server.start()
    typed, loading = server.file.read_text(), failing_load(server)
    restart = server.home.spawn("restart", *FAILS)
    until_loading_with_fails(server)
    stand_by = stand_by_of(restart)
    restart.kill()
    if ending == "serves":
        server.mood("dying-13", "")
    if ending == "is stopped":
        lock = server.state.parents[1] / "locks/server-s"
        wait_until(lambda: lock.read_text() == str(stand_by.pid), what="the stand-by to take over")
        server.do("stop")
    loading.unlink()
    wait_until(lambda: not is_alive(stand_by))
    server.until(state="stopped" if ending == "is stopped" else "ready", pending_edits=[])
    assert (server.file.read_text() == typed) == (ending == "fails")


@pytest.mark.parametrize("verbs", [["stop"], ["stop", "remove"]])
def test_a_stop_that_comes_before_the_stand_by_is_not_undone(server, verbs):
    server.start()
    failing_load(server)
    restart = server.home.spawn("restart", *FAILS)
    until_loading_with_fails(server)
    stand_by, state = stand_by_of(restart), server.state
    stand_by.suspend()
    restart.kill()
    try:
        for verb in verbs:
            server.do(verb)
    finally:
        stand_by.resume()
    wait_until(lambda: not is_alive(stand_by))
    assert Instance.of(server.name) is None
    assert server.file.exists() == state.exists() == ("remove" not in verbs)


def test_a_failed_swap_restores_the_old_server_and_a_good_one_drains_it(supervised):
    supervised.start()
    bad, good = (StandIn(supervised.home, stem, supervised.port) for stem in ("bad", "good"))
    assert good.start(exit=2)["error"]["code"] == "port-taken"

    failing_load(bad).unlink()
    message = bad.start(*FAILS, "--replace", supervised.name, exit=1)["error"]["message"]
    assert "no luck" in message and "serving again" in message
    assert (supervised.status()["state"], bad.status()["state"]) == ("ready", "failed")

    path = good.home.write("mine/hide.py", HIDES_METRICS).parent
    own = ("--middleware", "hide.metrics", "--env", f"PYTHONPATH={path}")
    with supervised.busy():
        swap = good.home.spawn("start", *good.words("--replace", supervised.name, *own))
        supervised.until_draining()
    assert swap.wait() == 0
    assert (supervised.status()["state"], good.status()["state"]) == ("stopped", "ready")
    assert good.do("clear-cache", exit=4)["error"]["code"] == "load-unknown"


def test_every_command_that_stops_it_first_tries_the_import(supervised):
    pid = supervised.start()["pid"]
    supervised.home.write("env/lib/python3/site-packages/vllm/__init__.py", "import absent_part")
    new = StandIn(supervised.home, "b", supervised.port)
    refusals = [supervised.do(verb, "--force", exit=2) for verb in ("restart", "clear-cache")]
    refusals.append(new.start("--replace", supervised.name, "--force", exit=2))
    assert all("absent_part" in refusal["error"]["message"] for refusal in refusals)
    assert supervised.status()["pid"] == pid


# A limit on the size of files stands in for a full disk, which only root could arrange.
WITH_NO_ROOM = """
import resource, signal, sys
from modelctl.cli.app import main
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]),) * 2)
sys.exit(main(sys.argv[2:]))
"""


def test_a_full_disk_stops_nothing_but_does_not_prevent_a_stop(server):
    def with_room(size, *words):
        command = [sys.executable, "-B", "-c", WITH_NO_ROOM, str(size), *words]
        return subprocess.run(command, env=server.home.environ(), capture_output=True, text=True)

    pid, typed = server.start()["pid"], server.file.read_text()
    for words in (["restart", "--max-num-seqs", "7"], ["clear-cache"]):
        refused = with_room(1000, *words)
        assert (refused.returncode, "launch.json" in refused.stderr) == (2, True), refused.stderr
    assert (server.status()["pid"], server.file.read_text()) == (pid, typed)
    assert with_room(0, "stop").returncode == 0
    wait_until(lambda: not server.home.processes(), what="the watchdog to leave")


def test_only_what_modelctl_made_is_deleted(server):
    home = server.home
    server.start()
    shared = home.write("scratch/theirs/data", "").parents[1]
    kernel = home.write("scratch/triton/kernel.cubin", "")
    folder = home.root / ".cache/modelctl" / server.state.parents[1].name
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "s").symlink_to(shared)
    server.do("clear-cache", "--compiled")
    assert not kernel.exists()
    server.do("stop")
    server.do("remove")
    assert (shared / "theirs/data").exists()


def test_a_sleeping_engine_is_not_ready(server):
    server.start("--env", "VLLM_SERVER_DEV_MODE=1")
    assert server.status()["state"] == "ready"
    server.mood("asleep")
    status = server.status()
    assert (status["state"], status["problem"]["code"]) == ("unhealthy", "asleep")
