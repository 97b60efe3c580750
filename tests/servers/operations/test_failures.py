"""Starts that fail, and a foreground run, on real vLLM. Permutations run on the stand-ins."""

import socket

import pytest

from tests.servers.operations.served import Served
from tests.support.processes import wait_until

pytestmark = pytest.mark.vllm


@pytest.fixture
def broken_model(tiny_model, tmp_path):
    """It passes every check that modelctl can make, and kills vLLM's engine while loading."""
    for path in tiny_model.iterdir():
        (tmp_path / path.name).write_bytes(path.read_bytes())
    config = tmp_path / "config.json"
    config.write_text(config.read_text().replace('"silu"', '"no-such-activation"'))
    return tmp_path


def test_a_port_lost_during_the_load_is_explained(home, tiny_model):
    served = Served(home)
    start = home.spawn("start", *served.start_words(tiny_model))
    wait_until(home.server_file(served.name).exists)
    with socket.create_server(("127.0.0.1", served.port)):
        assert "took the port" in start.communicate()[1]


def test_a_failed_load_gives_the_engines_first_error(home, broken_model):
    served = Served(home)
    message = served.start(broken_model, exit=1)["error"]["message"]
    assert "no-such-activation" in message
    assert "Engine core initialization failed" in home.run("logs").stdout
    assert served.status()["problem"]["cause"] in message


def test_an_unknown_parser_is_refused_before_the_launch(home, tiny_model):
    bad = ("--enable-auto-tool-choice", "--tool-call-parser", "no-such-parser")
    error = Served(home).start(tiny_model, *bad, exit=2)["error"]
    assert (error["code"], "no-such-parser" in error["message"]) == ("unknown-parser", True)


def test_run_serves_in_the_foreground_on_a_unix_socket(home, tiny_model):
    path = home.root / "tiny.sock"
    text = f'model = "{tiny_model}"\nemulate = true\n[vllm]\nuds = "{path}"\n'
    file = home.write(home.server_file("tiny"), text)
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(path))
    with (home.root / "terminal").open("w") as terminal:
        run = home.spawn("run", stdout=terminal)
    status = Served(home).until(state="ready")
    assert (status["pid"], status["supervisor"]) == (run.pid, "foreground")
    assert home.json("clear-cache", exit=2)["error"]["code"] == "foreground"
    home.run("clear-cache", "--prefix-only")
    home.run("run", exit=1)
    run.terminate()
    assert run.wait() == 0
    assert "Application startup complete" in (home.root / "terminal").read_text()
    assert file.read_text() == text
