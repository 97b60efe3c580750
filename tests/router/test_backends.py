"""The five steps and the dispatcher, before a backend that is no process and has no socket."""

import asyncio
import json
import signal
from math import inf
from types import SimpleNamespace

import pytest
from aiohttp.test_utils import RawTestServer
from aiohttp.test_utils import TestClient as HttpClient

from modelctl.errors import ModelctlError
from modelctl.router import discovery, keepalive
from modelctl.router.backend import NotAdmitted
from modelctl.router.dispatcher import Dispatcher
from modelctl.router.proxy import Proxy
from modelctl.router.settings import Settings
from modelctl.router.state import BackendState, State
from modelctl.router.watcher import Watcher
from modelctl.servers.definition import store
from modelctl.servers.definition.server import Server

ASKED = {"model": "echo", "prompt": "hi"}


class Echo:
    """A reply that is the request's own body."""

    def __init__(self, body):
        self.status, self.headers, self.body = 200, [("Content-Type", "application/json")], body
        self.length, self.events = len(body), 0

    async def relay(self, request, response):
        await response.write(self.body)

    async def read_body(self):
        return self.body

    def excerpt(self):
        return self.body, b""

    def close(self):
        pass


class InMemory:
    name, serving, hang, reported = "echo", None, None, None

    def __init__(self, *, turns_away=0, keys=(), failure=None):
        self.turns_away, self.keys, self.failure, self.events = turns_away, keys, failure, []

    def for_entry(self, entry):
        self.entry = entry
        return self

    async def look(self):
        return State.READY if self.serving else State.STOPPED, None

    async def load(self):
        return None

    async def adapters(self):
        return []

    async def lacks_weights(self):
        return False

    async def wake(self):
        self.events.append("woken")
        if self.failure:
            raise self.failure
        self.serving = self.entry._replace(models=["org/woken"], keys=list(self.keys))

    async def send(self, request, body, headers):
        if self.events.count("turned away") < self.turns_away:
            self.events.append("turned away")
            raise NotAdmitted
        self.events.append("ran")
        return Echo(body)


@pytest.fixture
def ask(home):
    store.save(Server("echo", "org/saved", on_demand=True))

    async def through_router(backend, key, router_key):
        dispatcher = Dispatcher(Settings(api_key=router_key), backend.for_entry)
        async with HttpClient(RawTestServer(Proxy(dispatcher, "token").handle)) as client:
            reply = await client.post("/v1/completions", json=ASKED, headers={"x-api-key": key})
            return reply.status, json.loads(await reply.read())

    return lambda backend, key="right", router_key="right": asyncio.run(
        through_router(backend, key, router_key)
    )


@pytest.mark.parametrize("turns_away", [0, 2])
def test_it_is_woken_asked_by_the_name_that_it_then_serves_and_runs_once(ask, turns_away):
    backend = InMemory(turns_away=turns_away)
    assert ask(backend) == (200, ASKED | {"model": "org/woken"})
    assert backend.events == ["woken", *["turned away"] * turns_away, "ran"]


def test_a_stranger_wakes_nothing(ask):
    backend = InMemory()
    assert (ask(backend, key="wrong")[0], backend.events) == (401, [])


def test_a_key_that_it_gained_during_the_wait_is_asked_for(ask):
    backend = InMemory(keys=["new"])
    assert (ask(backend, router_key=None)[0], backend.events) == (401, ["woken"])


class Slow(InMemory):
    """It wakes once its client has had a sign of life, and then answers as it is told."""

    def __init__(self, status=200, body=b"data: whole\n\n", **options):
        super().__init__(**options)
        self.reply, self.heard = Echo(body), asyncio.Event()
        if status == 200:
            self.reply.headers = [("content-type", "text/event-stream")]
        self.reply.status = status

    async def wake(self):
        await self.heard.wait()
        await super().wake()

    async def send(self, request, body, headers):
        return self.reply


@pytest.mark.parametrize("route", ["chat/completions", "completions", "responses", "messages"])
@pytest.mark.parametrize(
    ("outcome", "said"),
    [
        ({}, None),
        ({"failure": ModelctlError("It is away.")}, "It is away."),
        ({"status": 400, "body": b'{"error": {"message": "Too long."}}'}, "Too long."),
    ],
)
def test_a_held_stream_is_kept_alive_and_fails_with_an_event(
    ask, monkeypatch, route, outcome, said
):
    monkeypatch.setattr(keepalive, "FIRST_SECONDS", 0)

    async def stream():
        backend = Slow(**outcome)
        proxy = Proxy(Dispatcher(Settings(), backend.for_entry), "token")
        async with HttpClient(RawTestServer(proxy.handle)) as client:
            reply = await client.post(f"/v1/{route}", json=ASKED | {"stream": True})
            assert (reply.status, reply.headers["X-Accel-Buffering"]) == (200, "no")
            first = await reply.content.readuntil(b"\n\n")
            backend.heard.set()
            return first, await reply.text()

    first, rest = asyncio.run(stream())
    assert first.startswith(b"event: ping\n" if route == "messages" else b":")
    if said is None:
        assert rest == "data: whole\n\n"
    else:
        assert rest.startswith("event: error\n") == (route in ("responses", "messages"))
        assert json.loads(rest.split("data: ")[1])["error"]["message"] == said


def test_those_who_wait_are_told_why_it_did_not_wake(ask):
    status, body = ask(InMemory(failure=ModelctlError("It is away.", code="away")))
    assert (status, body["error"]["code"]) == (503, "away")


class Undownloaded(InMemory):
    def __init__(self):
        super().__init__()
        self.name, self.began, self.may_end = "big", asyncio.Event(), asyncio.Event()

    async def lacks_weights(self):
        return "downloaded" not in self.events

    async def victims(self, candidates):
        return []

    async def download(self):
        self.began.set()
        await self.may_end.wait()
        self.events.append("downloaded")


def test_a_download_holds_up_no_other_wake(home):
    backends = {"big": Undownloaded(), "echo": InMemory()}
    for name in backends:
        store.save(Server(name, f"org/{name}", on_demand=True))

    async def ask_both():
        dispatcher = Dispatcher(Settings(), lambda entry: backends[entry.name].for_entry(entry))
        async with HttpClient(RawTestServer(Proxy(dispatcher, "token").handle)) as client:
            slow = asyncio.ensure_future(client.post("/v1/completions", json={"model": "big"}))
            await backends["big"].began.wait()
            quick = await client.post("/v1/completions", json=ASKED)
            backends["big"].may_end.set()
            return quick.status, (await slow).status

    assert asyncio.run(asyncio.wait_for(ask_both(), 30)) == (200, 200)
    assert backends["big"].events == ["downloaded", "woken", "ran"]


@pytest.mark.parametrize(
    ("own", "other", "is_due"),
    [
        ({}, State.READY, False),
        ({}, State.STOPPED, True),
        ({"idle_stop": 60}, State.READY, True),
        ({"measured_at": -inf}, State.READY, True),
    ],
)
def test_a_load_is_read_often_only_where_it_could_decide_a_stop(own, other, is_due):
    just_read = BackendState("a", on_demand=True, state=State.READY, measured_at=inf)
    states = {"a": just_read._replace(**own), "b": BackendState("b", on_demand=True, state=other)}
    assert Watcher(states, None, None)._is_load_due(states["a"]) == is_due


def test_a_draining_router_asks_for_its_successors_key(monkeypatch):
    successor = SimpleNamespace(
        endpoint=Settings().endpoint, settings={"api_key": "new", "allow_origins": []}
    )
    monkeypatch.setattr(discovery, "running", lambda: successor)

    async def statuses():
        proxy = Proxy(Dispatcher(Settings(api_key="old"), InMemory().for_entry), "token")
        async with HttpClient(RawTestServer(proxy.handle)) as client:
            proxy._interrupt(signal.SIGTERM)
            keys = ({"x-api-key": key} for key in ("old", "new"))
            return [(await client.get("/v1/models", headers=key)).status for key in keys]

    assert asyncio.run(statuses()) == [401, 200]
