"""One stand-in under each supervisor. Every test but the last leaves it ready."""

import os
from pathlib import Path

import httpx
import pytest

from modelctl.servers.live.log_filter import PART_BYTES
from tests.servers.operations.served import KEY, frozen
from tests.servers.operations.stand_in import StandIn
from tests.support.processes import is_alive, wait_until

pytestmark = pytest.mark.slow

ODD = 'a "b" %h $HOME\\'


@pytest.fixture(scope="module")
def served(module_home, supervisor):
    served = StandIn(module_home(systemd=supervisor == "systemd"))
    words = served.words("--api-key", KEY, "--env", f"ODD={ODD}", "--max-model-len", "4096")
    env = {"HF_TOKEN": "hush-token", "NCCL_DEBUG": "WARN"}
    served.started = served.home.json("start", "./model", *words[1:], env=env)
    return served


def test_start_says_what_could_stop_it(served, supervisor):
    assert served.started["supervisor"] == served.status()["supervisor"] == supervisor
    for caveat in ("but not a boot", "KillUserProcesses"):
        assert (caveat in str(served.started["warnings"])) == (supervisor == "detached")


def test_a_full_log_is_rotated_while_it_serves(served):
    log = served.state / "server.log"
    loaded = log.stat().st_size
    with log.open("a") as file:
        file.write(f"{'.' * 1023}\n" * (PART_BYTES // 1024))
    assert served.ask().status_code == 200
    Path(f"/proc/{served.status()['pid']}/fd/1").write_text("one line more\n")
    wait_until(log.with_name("server.log.1").exists, what="the rotation")
    wait_until(lambda: log.exists() and "one line more" in log.read_text(), what="the line")
    assert log.stat().st_size < PART_BYTES <= log.with_name("server.log.1").stat().st_size
    os.truncate(log.with_name("server.log.1"), loaded)


def test_the_shells_environment_reaches_it_and_its_secrets_nothing_else(served):
    home, env = served.home, served.family()[0].environ()
    assert (env["HF_TOKEN"], env["NCCL_DEBUG"], env["ODD"]) == ("hush-token", "WARN", ODD)
    assert "hush" not in served.log()
    for path, mode in home.modes_of_files_with("hush", ".config", ".local").items():
        assert mode & 0o077 == 0 and path.suffix != ".service", path


def test_starting_it_again_changes_nothing(served):
    pid, text = served.started["pid"], served.file.read_text()
    again = served.do("start", "--max-model-len", "4K")
    assert (again["pid"], again["changed"]) == (pid, False)
    assert "restart" in served.do("start", "--seed", "3", exit=2)["error"]["hint"]
    assert served.do("remove", exit=4)["error"]["code"] == "running"
    assert served.file.read_text() == text


def test_a_launch_that_cannot_work_leaves_the_server_alone(served):
    served.do("restart", "--executable", "/nowhere/vllm", exit=2)
    served.do("restart", "--no-such-flag", exit=2)
    moved = served.model.rename(served.model.with_name("moved"))
    try:
        for verb in ("restart", "clear-cache"):
            assert served.do(verb, exit=2)["error"]["code"] == "unknown-model"
    finally:
        moved.rename(served.model)
    assert served.until(state="ready")["pid"] == served.started["pid"]


def test_force_restarts_a_busy_server_with_changes(served):
    with pytest.raises(httpx.TransportError), served.busy():
        outcome = served.do("restart", "--max-model-len", "5000", "--force")
    assert [change["after"] for change in outcome["changes"]] == ["5000"]
    assert served.answered_status()["max_model_len"] == 5000
    assert served.family()[0].environ()["HF_TOKEN"] == "hush-token"


def test_a_frozen_server_is_unhealthy_and_its_load_unknown(served, pool):
    with frozen(served.family()[0]):
        stop = pool.submit(served.do, "stop", exit=4)
        assert served.status()["state"] == "unhealthy"
        assert stop.result()["error"]["code"] == "load-unknown"


def test_a_killed_server_comes_back_and_status_remembers(served, supervisor):
    family = served.family()
    family[0].kill()
    wait_until(lambda: not any(map(is_alive, family)), what="the workers to end")
    back = served.until(state="ready")
    assert back["pid"] != family[0].pid
    assert (back["last_incident"]["kind"], back["supervisor"]) == ("crash", supervisor)
    assert "Last crash" in served.home.run("status", served.name).stdout


def test_stop_and_remove_leave_nothing(served):
    home, family = served.home, served.family()
    assert served.do("stop")["changed"]
    assert not any(map(is_alive, family))
    assert (served.status()["state"], served.do("stop")["changed"]) == ("stopped", False)
    served.do("clear-cache", exit=3)
    served.do("remove")
    left = [path for path in home.root.glob(".*/**/*") if path.stem.endswith(f"@{served.name}")]
    assert not left + [path for path in home.root.glob(".*/**/*") if path.stem == served.name]
    assert home.json("status")["servers"] == []
