"""Unknown is never idle, and slowness alone never ends a request."""

import httpx
import pytest

from modelctl import client
from modelctl.servers.live.status import Depth, observe
from modelctl.servers.operations import guard, lifecycle
from tests.servers.operations.served import frozen
from tests.support.processes import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def short_probes(monkeypatch):
    monkeypatch.setattr(client, "PROBE_SECONDS", 0.3)
    monkeypatch.setattr(guard, "STALL_SECONDS", 0.2)


@pytest.mark.parametrize("root", ["/", "/v1"])
def test_the_gate_knows_its_routes_under_any_root_path(server, cli, root):
    server.start("--root-path", root)
    server.url += root if root == "/v1" else ""
    cli("clear-cache", "--prefix-only", exit=0)
    with server.busy():
        stop = server.home.spawn("stop", "--wait")
        server.until_draining()
        assert cli("status", "s", "--json").json()["requests_running"] == 1
    assert stop.wait() == 0


@pytest.mark.parametrize("slow", ["slow-metrics", "slow-health"])
def test_wait_and_force_wait_for_what_the_gate_counts(server, cli, pool, short_probes, slow):
    server.start()
    with server.busy():
        server.mood(slow, 1)
        stop = pool.submit(cli, "stop", "--wait", "--force", "--timeout", "60")
        server.until_draining()
        with pytest.raises(TimeoutError):
            stop.result(2)
    assert stop.result().exit == 0


def test_force_ends_what_is_left_at_the_timeout(server, cli, short_probes):
    server.start()
    with pytest.raises(httpx.TransportError), server.busy():
        server.mood("slow-metrics", 1)
        cli("stop", "--force", "--timeout", "0.5", exit=0)


def test_a_large_upload_gets_its_503(server):
    server.start()
    with server.busy():
        server.home.spawn("stop", "--wait")
        server.until_draining()
        assert server.upload(20_000_000) == 503


def test_a_background_response_that_waits_on_a_tool_is_busy_and_can_be_polled(server):
    server.start("--env", "VLLM_ENABLE_RESPONSES_API_STORE=1")
    tool, url = server.mood("tool"), f"{server.url}/v1/responses"
    httpx.post(url, timeout=60, trust_env=False)
    assert "in the background" in server.do("stop", exit=4)["error"]["message"]
    stop = server.home.spawn("stop", "--wait")
    server.until_draining()
    assert httpx.get(f"{url}/one", timeout=60, trust_env=False).status_code == 200
    assert httpx.post(url, timeout=60, trust_env=False).status_code == 503
    tool.unlink()
    assert "stored responses" in stop.communicate()[1]
    assert stop.returncode == 0


def test_offloaded_prefixes_are_reset_too_with_a_warning(server):
    server.start("--kv-offloading-size", "1")
    assert "ignore a reset" in server.do("clear-cache", "--prefix-only")["warnings"][0]
    wait_until(lambda: "reset_connector=True" in server.log(), what="the reset in the log")


def test_an_engine_is_unhealthy_only_if_it_neither_answers_nor_makes_progress(server):
    def once_its_front_end_answers():
        status = observe("s", Depth.ENGINE, timeout=3)
        return None if status.probe_error else status

    server.start()
    with frozen(server.engine()):
        status = wait_until(once_its_front_end_answers)
    assert (status.state, status.problem.code) == ("unhealthy", "hung")
    assert observe("s", Depth.ENGINE, timeout=60).state == "ready"
    server.mood("deaf")
    with server.busy():
        assert observe("s", Depth.ENGINE, timeout=60).state == "ready"


def test_a_warm_up_is_awaited_up_to_the_load_timeout(server):
    warming = server.mood("health", 503)
    error = server.start("--load-timeout", "4s", exit=1)["error"]
    assert (error["code"], server.status()["state"]) == ("load-timeout", "failed")

    start = server.home.spawn("start", "s", "--unset", "load-timeout")
    server.until(state="unhealthy")
    warming.unlink()
    assert start.wait() == 0


def test_a_server_that_is_merely_slow_to_answer_outlasts_the_load_timeout(server, cli, monkeypatch):
    def once_it_listens(launch, instance, progress, await_ready=lifecycle.await_ready):
        wait_until(instance.listening)
        return await_ready(launch, instance, progress)

    monkeypatch.setattr(lifecycle, "await_ready", once_it_listens)
    monkeypatch.setattr(lifecycle, "PROBE_SECONDS", 0.5)
    server.mood("slow-health", 600)
    assert "left running" in cli("start", *server.words("--load-timeout", "1s"), exit=3).stderr
    assert server.ask().status_code == 200


@pytest.mark.parametrize(
    ("flags", "exported", "seconds"),
    [([], None, "7200"), ([], "900", "900"), (["--load-timeout", "1h30m"], "900", "5400")],
)
def test_one_setting_is_vllms_limit_too(server, cli, monkeypatch, flags, exported, seconds):
    monkeypatch.setenv("VLLM_ENGINE_READY_TIMEOUT_S", exported or "")
    env = cli("start", *server.words(*flags), "--dry-run", "--json", exit=0).json()["env"]
    assert env["VLLM_ENGINE_READY_TIMEOUT_S"] == seconds


def test_a_drain_tells_a_hung_engine_from_a_busy_one(server, cli, monkeypatch):
    server.start()
    with server.busy():
        assert cli("stop", "--json", exit=4).json()["error"]["code"] == "busy"
        monkeypatch.setattr(guard, "PROBE_SECONDS", 1)
        stalled = server.mood("stalled")
        with frozen(server.engine()):
            assert cli("stop", "--json", exit=4).json()["error"]["code"] == "hung"
        stalled.unlink()
