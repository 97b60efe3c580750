"""No client, edit or upgrade holds up the router's other clients."""

import asyncio
import json
import os
import signal
import threading
import tracemalloc
from unittest.mock import Mock

import pytest
from aiohttp import StreamReader
from aiohttp.test_utils import make_mocked_request

from modelctl import paths
from modelctl.errors import ModelctlError
from modelctl.router import api, catalog, control, discovery, local, settings
from modelctl.servers.live import incidents
from tests.router.fleet import CHAT
from tests.support.processes import free_port, wait_until


@pytest.mark.slow
def test_a_reader_that_takes_nothing_is_cut_off_for_an_eviction_which_a_full_disk_prevents(fleet):
    pid, port = fleet.route()["pid"], free_port()
    for name in "ab":
        fleet.add(name, "--on-demand", port=port)
    with fleet.begin_request(json.dumps({"model": "a", "chunks": 999, "size": 2**16})) as stalled:
        assert stalled.recv(12) == b"HTTP/1.1 200"
        assert fleet.ask("b").status_code == 200
    assert "Cut off a client of a" in discovery.log_file().read_text()

    (paths.state_dir("a") / f".reserved.{pid}").symlink_to("/dev/full")
    assert "No space left" in fleet.ask("a").text
    assert fleet.states() == {"a": "stopped", "b": "ready"}


def restart_beside_an_unfinished_request(fleet):
    first, done = fleet.route(), threading.Event()
    body = '{"model":' + " " * 50_000 + '""}'
    unsent = iter(body.encode())

    def uploader():  # a silent upload would be given up, so this waits for no reply
        while not done.wait(0.01):
            unfinished.sendall(bytes([next(unsent)]))

    def client():
        while not done.wait(0.01):
            fleet.http.get("/health").raise_for_status()

    with fleet.begin_request("", length=len(body)) as unfinished:
        fleet.http.get("/health")  # connections are taken in order, so the old router has it
        clients = [fleet.background.submit(each) for each in (uploader, client)]
        try:
            second = fleet.home.json("router", "restart")
        finally:
            done.set()
        for each in clients:
            each.result()
        assert (second["state"], second["pid"] != first["pid"]) == ("ready", True)
        unfinished.sendall(bytes(unsent))
        assert unfinished.recv(12) == b"HTTP/1.1 400"  # the old router's answer
    return second["pid"]


@pytest.mark.slow
def test_a_detached_restart_serves_at_once(fleet):
    restart_beside_an_unfinished_request(fleet)


@pytest.mark.systemd
def test_under_systemd_it_does_too_and_no_unfinished_edit_keeps_it_down(systemd_home, new_fleet):
    fleet = new_fleet(systemd_home)
    pid = restart_beside_an_unfinished_request(fleet)
    settings_file = fleet.home.write(".config/modelctl/router.toml", "max_wait = 10m")
    os.kill(pid, signal.SIGKILL)
    assert fleet.http.get("/health").status_code == 200
    assert str(settings_file) in fleet.home.run("router", "status").stderr


@pytest.mark.slow
def test_start_replaces_other_code_unless_the_disk_is_full(fleet, cli, monkeypatch):
    first = fleet.route()["pid"]
    monkeypatch.setattr(discovery, "code_id", lambda: "upgraded")
    placeholder = discovery.folder() / f".reserved.{os.getpid()}"
    placeholder.symlink_to("/dev/full")
    assert str(paths.host_state_dir()) in cli("router", "start", exit=2).stderr
    assert discovery.running().process.pid == first
    assert cli("router", "start", "--json").json()["pid"] != first
    wait_until(lambda: len(discovery.all_running()) == 1, what="the old router's end")


@pytest.mark.slow
def test_unfinished_uploads_count_against_the_limit_and_crowd_out_no_small_request(fleet):
    fleet.route("--max-held-mib", 1)
    fleet.start("a")

    def crowds_out_a_large_request():
        # If the second body overtakes the first, it is the first that is refused.
        with fleet.begin_request(" " * 900_000, length=10**6):
            replies = [fleet.ask("a", prompt="x" * size) for size in (1, 200_000, 1)]
            return [reply.status_code for reply in replies] == [200, 503, 200]

    wait_until(crowds_out_a_large_request)
    wait_until(lambda: fleet.ask("a", prompt="x" * 2**21).status_code == 200, what="room")


@pytest.mark.slow
def test_a_body_is_parsed_and_renamed_within_twice_its_size():
    data = bytearray(b'{"x":[%b{"model":1}],"model":"a","stream":true}' % (b"[]," * 10**6))
    tracemalloc.start()
    try:
        renamed = api._parse(data, "").naming("b")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.1 * len(data)
    assert (renamed.streams, json.loads(renamed.data)["model"]) == (True, "b")


@pytest.mark.parametrize("padding", [0, 2**21])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("odd", ["NaN", "-Infinity", r'"cut \ud83d"', r'["\uDC00", "C:\\ud"]'])
def test_a_body_of_any_size_is_read_as_leniently_as_a_server_would(odd, encoding, padding):
    model = "Infinity/NaN-\N{GRINNING FACE}"
    text = f'{{"x": {odd}, "model": {json.dumps(model)}, "stream": true{" " * padding}}}'
    body = api._parse(bytearray(text, encoding), "")
    assert (body.model, body.streams, body.data) == (model, True, text.encode())


@pytest.mark.parametrize("limit", ["SILENT_UPLOAD_SECONDS", "LONGEST_UPLOAD_SECONDS"])
def test_an_upload_that_pauses_or_lasts_too_long_is_refused(monkeypatch, limit):
    async def upload():
        content = StreamReader(Mock(), 2**16, loop=asyncio.get_running_loop())
        content.feed_data(b'{"model":')
        await api.read_body(make_mocked_request("POST", CHAT, payload=content), 99, Mock())

    monkeypatch.setattr(api, limit, 0.01)
    with pytest.raises(api.Refusal) as refused:
        asyncio.run(asyncio.wait_for(upload(), 10))
    assert (refused.value.status, refused.value.code) == (408, "upload-stalled")


@pytest.mark.slow
def test_a_hanging_server_is_named_and_its_requests_wait(fleet):
    port = free_port()
    fleet.add("b", "--on-demand", port=port)
    unwatched = ("--hang-timeout", "never")  # a watchdog would take back the test's note
    fleet.add("a", "--on-demand", "--plain", *unwatched, verb="start", port=port)
    fleet.route("--max-wait", "2s")
    wait_until(lambda: fleet.report()["a"]["state"] == "ready", what="the router to see a")
    with fleet.begin_request('{"model": "a", "delay": 999}'):
        wait_until(lambda: fleet.notes("a", "requests"), what="the request")
        incidents.note_stall("a", 40)
        wait_until(lambda: "a seems hung" in discovery.log_file().read_text(), what="the log")
        assert "a seems hung" in fleet.ask("a").text
        wait_until(lambda: "a seems hung" in fleet.ask("b").text, what="the plan for b")
        fleet.route("--max-wait", "10m")
        held = fleet.hold("a")
        incidents.note_stall("a", None)
        assert held.result().status_code == 200


@pytest.mark.slow
def test_a_replacement_and_stored_responses_are_not_evicted(fleet):
    fleet.route()
    port = free_port()
    fleet.add("a", "--on-demand", verb="start", port=port)
    stores = ["--env", "VLLM_ENABLE_RESPONSES_API_STORE=1", "--idle-stop", "1s"]
    fleet.add("c", "--on-demand", "--replace", "a", *stores, verb="start", port=port)
    assert "not on demand" in fleet.ask("a").text
    fleet.home.run("add", "a", "--on-demand")
    assert "c keeps stored responses" in fleet.ask("a").text
    assert fleet.report()["c"]["idle_stop_seconds"] is None


def test_a_unit_gets_the_variables_that_choose_a_container_engine(home, monkeypatch):
    chosen = {"DOCKER_HOST": "unix:///own.sock", "CONTAINERS_STORAGE_CONF": "/own.conf"}
    for name, value in chosen.items():
        monkeypatch.setenv(name, value)
    control._save_environment()
    monkeypatch.setattr(os, "environ", {n: v for n, v in os.environ.items() if n not in chosen})
    control.restore_environment()
    assert chosen.items() <= catalog.waking_environ("a").items()


def test_a_wildcard_origin_that_is_already_saved_still_opens(home):
    home.write(".config/modelctl/router.toml", 'allow_origins = ["https://*.example.com"]')
    assert settings.load().allow_origins == ["https://*.example.com"]


@pytest.mark.parametrize("moved", ["sys.executable", "modelctl.router.local.__file__"])
def test_a_wake_after_modelctl_has_moved_says_to_restart_the_router(home, monkeypatch, moved):
    backend = local.LocalBackend(catalog.Entry("a", None, [], []))
    monkeypatch.setattr(moved, str(home.root / "gone"))
    for operation in (backend.lacks_weights, backend.wake):
        with pytest.raises(ModelctlError, match="was moved") as failed:
            asyncio.run(operation())
        assert failed.value.hint == "modelctl router restart"
