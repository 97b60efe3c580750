"""What `restart` and `clear-cache` keep, and what they refuse before stopping anything."""

import shutil

import psutil
import pytest

from modelctl import paths
from modelctl.servers.live import logfile
from modelctl.servers.operations import lifecycle
from tests.support.processes import free_port, is_alive, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def started(home, stand_in, model):
    words = (model, "--name", "s", "--emulate", "--port", free_port(), "--seed", "1")
    return home.json("start", *words, env={"VLLM_API_KEY": "hush"})


def test_a_crashed_server_is_restarted_with_its_key(home, started):
    (process := psutil.Process(started["pid"])).kill()
    wait_until(lambda: not is_alive(process))
    assert psutil.Process(home.json("restart")["pid"]).environ()["VLLM_API_KEY"] == "hush"


@pytest.mark.parametrize(
    ("flag", "value"),
    [("--host", "192.0.2.1"), ("--chat-template", "./absent.jinja"), ("--ssl-certfile", "a.pem")],
)
def test_a_hopeless_restart_stops_nothing(home, started, flag, value):
    assert value in home.run("restart", flag, value, exit=2).stderr
    assert home.json("status", "s")["pid"] == started["pid"]


def test_a_gate_that_cannot_be_made_again_stops_nothing(home, started):
    shutil.rmtree(paths.gate_dir("s").parent)
    paths.gate_dir("s").parent.touch()
    assert "modelctl restart s" in home.run("clear-cache", exit=2).stderr
    assert home.json("status", "s")["pid"] == started["pid"]


def test_the_file_comes_back_as_typed_even_if_the_server_cannot(home, stand_in, started):
    file = home.server_file("s")
    typed = file.read_bytes().replace(b"seed = 1", b"seed = 1  # mine").replace(b"\n", b"\r\n")
    file.write_bytes(typed)
    (stand_in / "dying-words").write_text("ValueError: no")
    failed = home.run("restart", "--unset", "seed", "--hf-token", "new", exit=1)
    assert "Going back failed too" in failed.stderr
    assert file.read_bytes() == typed
    assert "hf-token" not in (paths.secrets_dir() / "s.toml").read_text()


@pytest.mark.parametrize("verb", ["restart", "clear-cache"])
def test_its_port_is_kept_while_it_is_down(cli, home, model, started, monkeypatch, verb):
    bring_up, refusals = lifecycle.bring_up, []
    rival = (model, "--name", "rival", "--emulate", "--port", started["url"].rpartition(":")[2])

    def after_a_rival_has_tried(*args):
        refusals.append(home.run("start", *rival, exit=2).stderr)
        return bring_up(*args)

    monkeypatch.setattr(lifecycle, "bring_up", after_a_rival_has_tried)
    cli(verb, "s", exit=0)
    assert "taken by the server s" in refusals[0]


def test_a_followed_log_may_be_truncated(home):
    path = home.write("log", "a long first line\n")
    lines = logfile.lines(path, last=None, follow=True)
    next(lines)
    with pytest.MonkeyPatch.context() as patch:
        naps = iter(["next\n"])
        patch.setattr(logfile.time, "sleep", lambda _: path.write_text(next(naps)))
        assert next(lines) == b"next\n"
