"""Starts that fail or are cut short, under each supervisor. The server is the stand-in."""

import subprocess
from contextlib import suppress

import httpx
import pytest

from tests.servers.operations.served import Served
from tests.support.processes import free_port, is_alive, wait_until

pytestmark = pytest.mark.slow

ENGINE_DIES = """\
(EngineCore pid=2) ValueError: no-such-activation
(APIServer pid=1) RuntimeError: Engine core initialization failed. See root cause above."""


@pytest.fixture(params=["detached", pytest.param("systemd", marks=pytest.mark.systemd)])
def served(new_home, request):
    return Served(new_home(systemd=request.param == "systemd"))


@pytest.fixture
def words(served, home, model, stand_in):
    where = ["--name", served.name, "--port", served.port, "--env", f"STAND_IN={stand_in}"]
    return [model, *where, "--emulate", "--executable", home.root / "env/bin/vllm"]


def test_a_failed_load_gives_the_first_error_and_is_not_repeated(served, words, stand_in):
    (stand_in / "dying-words").write_text(ENGINE_DIES)
    message = served.home.json("start", *words, exit=1)["error"]["message"]
    assert "no-such-activation" in message
    assert "Engine core initialization failed" in served.home.run("logs").stdout
    status = served.status()
    assert status["state"] == "failed"
    assert status["problem"]["cause"] in message
    if served.home.systemd:
        assert served.home.systemd.show(served.name, "ActiveState") == "inactive"
    served.do("stop")
    assert served.status()["state"] == "stopped"


def test_a_starting_server_stops_without_force(served, words, stand_in):
    (stand_in / "loading").touch()
    start = served.home.spawn("start", *words)
    wait_until(served.home.server_file(served.name).exists)
    served.until(state="starting", phase="import")
    family = served.family()
    served.do("clear-cache", exit=3)
    served.do("stop")
    assert start.wait() == 3
    assert not any(map(is_alive, family))
    assert served.status()["state"] == "stopped"


def test_a_stranger_serving_the_same_model_is_never_touched(served, words, home, model, stand_in):
    other = Served(home, port=free_port())
    command = [home.root / "env/bin/vllm", "serve", model, "--port", str(other.port)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as stranger:
        try:
            served.home.run("start", *words)
            served.do("stop")
            wait_until(lambda: answers(other))
            record = next(served.home.root.glob(".local/state/**/launch.json"))
            record.write_text(record.read_text().replace(str(served.port), str(other.port)))
            for force in ([], ["--force"]):
                error = served.do("clear-cache", *force, exit=5)["error"]
                assert f"pid {stranger.pid}" in error["message"]
            served.do("stop", "--force")
            assert answers(other)
        finally:
            stranger.kill()


def test_a_failed_restart_restores_the_launch_and_the_file(served, words, home):
    served.home.run("start", *words)
    file = served.home.server_file(served.name)
    text = file.read_text()
    dying = home.write("dying/dying-words", "KeyError: 'invalid tool call parser: no-such-parser'")
    failed = served.do("restart", "--env", f"STAND_IN={dying.parent}", exit=1)
    assert failed["error"]["code"] == "unknown-parser"
    assert answers(served)
    assert file.read_text() == text
    assert "no-such-parser" in served.home.run("logs", "--previous").stdout


def answers(served):
    with suppress(httpx.TransportError):
        return httpx.get(f"{served.url}/health", timeout=60, trust_env=False).status_code == 200
