"""Both halves of the gate, around an application whose requests end when the test says."""

import asyncio
import socket
import subprocess
import sys

import httpx
import pytest
import uvicorn
from starlette.responses import Response

from modelctl.plugin import gate_files
from modelctl.plugin.gate import Gate
from modelctl.servers import gate

LARGE = 30_000_000


class Application:
    def __init__(self):
        self.begun, self.may_end = asyncio.Event(), asyncio.Event()

    async def __call__(self, scope, receive, send):
        if scope["path"] == "/slow":
            self.begun.set()
            await self.may_end.wait()
        if scope["path"] == "/crash":
            raise RuntimeError
        await Response(b"x" * LARGE if scope["path"] == "/large" else b"")(scope, receive, send)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    gate.create(tmp_path)
    monkeypatch.setenv(gate_files.FOLDER_VARIABLE, str(tmp_path))
    return tmp_path


def scenario(test):
    def run(folder):
        async def main():
            app = Application()
            transport = httpx.ASGITransport(Gate(app), raise_app_exceptions=False)
            async with httpx.AsyncClient(transport=transport, base_url="http://gate") as http:
                await asyncio.wait_for(test(folder, app, http), 120)

        asyncio.run(main())

    return run


@scenario
async def test_an_admitted_request_finishes_while_later_ones_are_turned_away(folder, app, http):
    admitted = asyncio.create_task(http.post("/slow"))
    await app.begun.wait()
    assert (await http.post("/quick")).status_code == 200  # must not release the shared lock
    with gate.closed(folder) as closed:
        closed.turn_away()
        late = await http.post("/quick")
        assert (late.status_code, late.headers["Retry-After"]) == (503, "10")
        assert not closed.drained()
        app.may_end.set()
        assert (await admitted).status_code == 200
        assert closed.drained()
    assert (await http.post("/quick")).status_code == 200


@scenario
async def test_a_look_holds_requests_and_turns_none_away(folder, app, http):
    with gate.closed(folder) as earlier:
        earlier.turn_away()
    with gate.closed(folder) as closed:
        held = asyncio.create_task(http.post("/quick"))
        await asyncio.sleep(0.05)
        assert closed.drained() and not held.done()
    assert (await held).status_code == 200


@scenario
async def test_a_held_request_is_turned_away_once_the_stop_is_certain(folder, app, http):
    with gate.closed(folder) as closed:
        held = asyncio.create_task(http.post("/quick"))
        await asyncio.sleep(0.02)
        closed.turn_away()
        assert (await held).status_code == 503


@scenario
async def test_probes_pass_a_closed_gate(folder, app, http):
    with gate.closed(folder) as closed:
        closed.turn_away()
        for path in ("/health", "/metrics", "/v1/models"):
            assert (await http.get(path)).status_code == 200


@scenario
async def test_probes_are_known_under_any_root_path(folder, app, _):
    routes = {"/": ["/health", "//health"], "/a/": ["/a//health"], "/he": ["/health", "/he/health"]}
    with gate.closed(folder) as closed:
        closed.turn_away()
        for root, paths in routes.items():
            transport = httpx.ASGITransport(Gate(app), root_path=root)
            async with httpx.AsyncClient(transport=transport) as http:
                replies = [await http.get(f"http://gate{path}") for path in [*paths, "/chat"]]
            assert [reply.status_code for reply in replies] == [200] * len(paths) + [503]


@scenario
async def test_a_request_that_crashes_is_no_longer_in_flight(folder, app, http):
    assert (await http.post("/crash")).status_code == 500
    with gate.closed(folder) as closed:
        assert closed.drained()


@scenario
async def test_the_gate_reopens_when_its_closer_is_killed(folder, app, http):
    script = (
        "import sys, pathlib\nfrom modelctl.servers.gate import closed\n"
        "with closed(pathlib.Path(sys.argv[1])) as gate:\n"
        "    gate.turn_away(); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, folder], **pipes) as closer:
        closer.stdout.readline()
        assert (await http.post("/quick")).status_code == 503
        closer.kill()
    assert (await http.post("/quick")).status_code == 200


@scenario
async def test_only_the_owner_can_close_it_or_drop_prefixes(folder, app, http):
    assert all(path.stat().st_mode & 0o077 == 0 for path in (folder, *folder.iterdir()))
    for headers in ({}, {gate_files.TOKEN_HEADER: "guess"}):
        assert (await http.post(gate_files.RESET_PREFIXES_PATH, headers=headers)).status_code == 403


@scenario
async def test_a_reply_that_a_slow_client_is_still_reading_is_in_flight(folder, app, _):
    server = uvicorn.Server(uvicorn.Config(Gate(app), lifespan="off", log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/large"
        serving = asyncio.create_task(server.serve([listener]))
        http = httpx.AsyncClient(timeout=60, trust_env=False)
        async with http, http.stream("POST", url) as reply:
            with gate.closed(folder) as closed:
                assert not closed.drained()
                assert len(await reply.aread()) == LARGE
                assert closed.drained()
        server.should_exit = True
        await serving


@pytest.mark.parametrize(
    ("route", "kind", "begins"),
    [
        ("/v1/chat/completions", "text/event-stream", 'data: {"error"'),
        ("/v1/messages", "text/event-stream", 'event: error\ndata: {"type": "error"'),
        ("/v1/responses", "text/event-stream", "event: error\ndata: "),
        ("/v1/messages", None, '{"type":"error"'),
    ],
)
def test_a_hang_fails_each_request_in_its_own_format_and_admits_no_more(
    folder, route, kind, begins
):
    async def stuck(scope, receive, send):
        await receive()
        if kind:
            headers = [(b"content-type", kind.encode())]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
        await asyncio.Event().wait()

    async def main():
        the_gate, sent, uploads = Gate(stuck), asyncio.Queue(), asyncio.Queue()
        http = httpx.AsyncClient(transport=httpx.ASGITransport(the_gate), base_url="http://gate")
        scope = {"type": "http", "method": "POST", "path": route, "headers": []}
        request = asyncio.create_task(the_gate(scope, uploads.get, sent.put))
        await asyncio.sleep(0)
        assert (await http.get(gate_files.WAITING_PATH)).text == "0"  # it is still uploading
        uploads.put_nowait({"type": "http.request"})
        await asyncio.sleep(0)
        assert (await http.get(gate_files.WAITING_PATH)).text == "1"
        gate.declare_hung(folder)
        start, error = await sent.get(), (await sent.get())["body"].decode()
        assert start["status"] == (200 if kind else 503)
        assert error.startswith(begins) and "engine hung" in error
        assert gate_files.TURNED_AWAY in (await http.post(route)).text
        request.cancel()

    asyncio.run(asyncio.wait_for(main(), 120))


def test_a_hung_gate_is_empty_once_its_last_client_has_been_told(folder):
    async def main():
        app, sent, reads = Application(), asyncio.Queue(), asyncio.Event()

        async def send(message):
            sent.put_nowait(message)
            await reads.wait()

        scope = {"type": "http", "method": "POST", "path": "/slow", "headers": []}
        request = asyncio.create_task(Gate(app)(scope, None, send))
        await app.begun.wait()
        gate.declare_hung(folder)
        assert (await sent.get())["status"] == 503 and not gate.is_empty(folder)
        reads.set()
        while not gate.is_empty(folder):
            await asyncio.sleep(0.01)
        assert b"engine hung" in sent.get_nowait()["body"] and not request.done()
        request.cancel()

    asyncio.run(asyncio.wait_for(main(), 120))
