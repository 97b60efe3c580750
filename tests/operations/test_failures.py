"""Starts that fail, and swaps, on real vLLM. Their permutations run on the stand-in."""

import socket

import pytest

from tests.operations.served import Served
from tests.support.processes import wait_until

pytestmark = pytest.mark.vllm

HIDES_METRICS = """
from starlette.responses import Response
async def metrics(request, call_next):
    return Response() if request.url.path == "/metrics" else await call_next(request)
"""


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


@pytest.mark.systemd
def test_a_failed_swap_restores_the_old_server_and_a_good_one_drains_it(
    systemd_home, tiny_model, broken_model, pool
):
    served = Served(systemd_home)
    served.start(tiny_model)
    bad, good = (Served(served.home, stem, served.port) for stem in ("bad", "good"))
    assert good.start(tiny_model, exit=2)["error"]["code"] == "port-taken"

    message = bad.start(broken_model, "--replace", served.name, exit=1)["error"]["message"]
    assert "no-such-activation" in message and "serving again" in message
    assert "Engine core initialization failed" in served.home.run("logs", bad.name).stdout
    assert bad.status()["problem"]["cause"] in message
    assert served.ask().status_code == 200
    assert (served.status()["state"], bad.status()["state"]) == ("ready", "failed")

    in_flight = pool.submit(served.streamed_tokens, 150)
    served.until(requests_running=1)
    path = served.home.write("mine/hide.py", HIDES_METRICS).parent
    own = ("--middleware", "hide.metrics", "--env", f"PYTHONPATH={path}")
    good.start(tiny_model, "--replace", served.name, *own)
    assert in_flight.result() == 150
    assert (served.status()["state"], good.status()["state"]) == ("stopped", "ready")
    assert good.do("clear-cache", exit=4)["error"]["code"] == "load-unknown"


def test_an_unknown_parser_is_named(home, tiny_model):
    bad = ("--enable-auto-tool-choice", "--tool-call-parser", "no-such-parser")
    error = Served(home).start(tiny_model, *bad, exit=1)["error"]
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
