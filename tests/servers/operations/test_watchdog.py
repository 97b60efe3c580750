"""A stand-in whose engine or front end is frozen, under each supervisor and in the foreground."""

import signal
from pathlib import Path

import httpx
import pytest

from modelctl.files import write_atomically
from modelctl.servers import locks
from modelctl.servers.live import incidents
from modelctl.servers.live.instance import Instance
from modelctl.servers.live.status import Depth, observe
from modelctl.servers.live.vitals import Vitals
from modelctl.servers.operations import lifecycle
from tests.servers.operations.served import frozen
from tests.support.processes import is_alive, wait_until

pytestmark = pytest.mark.slow

SECRET = "hush-hush-token"


def complete(server, **body):
    url = f"http://127.0.0.1:{server.port}/v1/completions"
    return httpx.post(url, json={"max_tokens": 1} | body, timeout=120)


def no_restart(server):
    """Keep a detached server down, as a command that is at work on it does."""
    return locks.server(server.name, 60, print)


def freeze(server):
    engine = server.engine()
    engine.send_signal(signal.SIGSTOP)
    server.mood("stalled")
    return engine


def test_a_hang_is_reported_answered_and_healed(supervised, pool):
    server = supervised
    pid = server.start("--hang-timeout", "2s", env={"HF_TOKEN": SECRET})["pid"]
    with (server.state / "server.log").open("a") as log:
        log.write(f"last words, with {SECRET}\n")
    engine = freeze(server)
    reply = pool.submit(complete, server).result()
    assert (reply.status_code, reply.json()["error"]["code"]) == (503, "hung")
    wait_until(lambda: not is_alive(engine), what="the engine to be ended")
    server.mood("stalled").unlink()
    wait_until(lambda: server.status()["pid"] != pid, what="the server to be ended")
    back = server.until(state="ready")
    assert back["pid"] != pid and complete(server).status_code == 200
    assert back["last_incident"]["kind"] == "hang"
    report = Path(back["last_incident"]["report"]).read_text()
    assert "last words" in report and "stuck: 1" in report and SECRET not in report


def test_one_frozen_engine_is_healed_while_another_works(server):
    pid = server.start("--hang-timeout", "2s", "--data-parallel-size", "2")["pid"]
    engine = freeze(server)
    assert complete(server).status_code == 503
    wait_until(lambda: not is_alive(engine), what="the engine to be ended")
    wait_until(lambda: server.status()["pid"] != pid, what="the server to be ended")
    assert "One of its engines" in server.until(state="ready")["last_incident"]["cause"]


def test_a_frozen_front_end_is_healed_and_a_server_stopped_whole_is_told_from_it(server, pool):
    pid = server.start("--hang-timeout", "1s")["pid"]
    front, engine, instance = server.family()[0], server.engine(), Instance.of(server.name)
    with no_restart(server):
        with frozen(engine):
            front.suspend()
            wait_until(lambda: Vitals.of_front_end(instance) is None, what="it to count as paused")
        reply = pool.submit(complete, server)
        waiting = server.until(phase="restarting")
    assert waiting["problem"]["code"] == "hung"
    assert isinstance(reply.exception(), httpx.TransportError)
    assert "API process answered nothing" in waiting["last_incident"]["cause"]
    report = Path(waiting["last_incident"]["report"]).read_text()
    assert f"pid {pid}, vllm, T (stopped)" in report
    assert server.until(state="ready")["pid"] != pid and complete(server).status_code == 200


def test_a_front_end_that_freezes_before_its_watchdog_has_seen_it_serve_is_healed(server):
    server.start("--hang-timeout", "1s")
    freezing = server.mood("freezing")
    server.engine().kill()
    wait_until(lambda: not freezing.exists(), what="its successor to freeze")
    with pytest.raises((httpx.ReadError, httpx.RemoteProtocolError)):
        complete(server)
    assert "API process answered nothing" in server.until(state="ready")["last_incident"]["cause"]


def test_a_foreground_server_starts_anew_in_its_own_process(server):
    server.home.run("add", *server.words("--hang-timeout", "1s"))
    run = server.home.spawn("run", server.name)
    server.until(state="ready")
    engine = freeze(server)
    assert complete(server).status_code == 503
    wait_until(lambda: not is_alive(engine), what="the engine to be ended")
    server.mood("stalled").unlink()
    back = server.until(state="ready")
    assert (back["pid"], back["last_incident"]["kind"]) == (run.pid, "hang")
    run.terminate()
    assert run.communicate(timeout=30)[0].count("Uvicorn running") == 2


def test_with_never_a_hang_is_only_named_and_a_stop_after_a_crash_holds(server, pool):
    server.start("--hang-timeout", "never")
    engine = freeze(server)
    pool.submit(complete, server)
    status = server.until(state="unhealthy", requests_stuck=1)
    assert (status["problem"]["code"], status["last_incident"]) == ("hung", None)
    doctor = server.home.json("doctor", "--executable", "/nowhere/vllm", exit=7)
    [hang] = [check for check in doctor["checks"] if check["check"] == "hang"]
    assert hang["level"] == "problem" and hang["detail"].startswith("s hangs.")
    with no_restart(server):
        engine.kill()
        assert server.until(phase="restarting")["problem"]
        polled = observe(server.name, Depth.PORT)  # as by the router, which must not read the log
        assert (polled.phase, polled.problem) == ("restarting", None)
        lifecycle.halt(server.name, print)
    wait_until(lambda: not server.home.processes(), what="the watchdog to leave")
    assert server.status()["state"] == "stopped"


def test_a_restart_whose_load_never_ends_is_tried_again(server):
    server.start("--seed", "1", "--load-timeout", "1h")
    record = server.state / "launch.json"
    write_atomically(record, record.read_text().replace('"1h"', '"1s"'))
    loading = server.mood("loading-1")
    server.engine().kill()
    wait_until(lambda: getattr(incidents.last(server.name), "hangs", 0), what="its end")
    write_atomically(record, record.read_text().replace('"1s"', '"1h"'))
    loading.unlink()
    assert server.until(state="ready")["last_incident"]["code"] == "load-timeout"
