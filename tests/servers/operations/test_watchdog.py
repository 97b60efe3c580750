"""A stand-in whose engine is frozen, under each supervisor and in the foreground."""

import signal
from pathlib import Path

import httpx
import pytest

from modelctl.servers.live.status import Depth, observe
from tests.support.processes import is_alive, wait_until

pytestmark = pytest.mark.slow

SECRET = "hush-hush-token"


def complete(server, **body):
    url = f"http://127.0.0.1:{server.port}/v1/completions"
    return httpx.post(url, json={"max_tokens": 1} | body, timeout=30)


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
    waiting = server.until(phase="restarting")
    assert waiting["problem"]["code"] == "hung"
    back = server.until(state="ready")
    assert back["pid"] != pid and complete(server).status_code == 200
    assert back["last_incident"]["kind"] == "hang"
    report = Path(back["last_incident"]["report"]).read_text()
    assert "last words" in report and "stuck: 1" in report and SECRET not in report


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


def test_with_never_a_hang_is_only_named_and_a_stop_after_a_crash_holds(server, pool, monkeypatch):
    server.start("--hang-timeout", "never")
    engine = freeze(server)
    pool.submit(complete, server)
    status = server.until(state="unhealthy", requests_stuck=1)
    assert (status["problem"]["code"], status["last_incident"]) == ("hung", None)
    doctor = server.home.json("doctor", "--executable", "/nowhere/vllm", exit=7)
    [hang] = [check for check in doctor["checks"] if check["check"] == "hang"]
    assert hang["level"] == "problem" and hang["detail"].startswith("s hangs.")
    engine.kill()
    assert server.until(phase="restarting")["problem"]
    for variable, value in server.home.env.items():
        monkeypatch.setenv(variable, value)
    polled = observe(server.name, Depth.PORT)  # as by the router, which must not read the log
    assert (polled.phase, polled.problem) == ("restarting", None)
    server.do("stop")
    wait_until(lambda: not server.home.processes(), what="the watchdog to leave", timeout=3)
    assert server.status()["state"] == "stopped"


def test_a_restart_whose_load_never_ends_is_tried_again(server):
    server.start("--seed", "1", "--load-timeout", "1h")
    record = server.state / "launch.json"
    record.write_text(record.read_text().replace('"1h"', '"1s"'))
    loading = server.mood("loading-1")
    server.engine().kill()
    log = server.state / "server.log"
    wait_until(lambda: log.exists() and "watchdog ends it" in log.read_text(), what="its end")
    record.write_text(record.read_text().replace('"1s"', '"1h"'))
    loading.unlink()
    assert server.until(state="ready")["last_incident"]["code"] == "load-timeout"
