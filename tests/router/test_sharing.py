"""Personal keys, their limits and fair turns, before backends that are no processes."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from aiohttp.test_utils import RawTestServer
from aiohttp.test_utils import TestClient as HttpClient

from modelctl.errors import ModelctlError
from modelctl.router import aliases, lines
from modelctl.router.dispatcher import Dispatcher
from modelctl.router.lines import running_of
from modelctl.router.proxy import Proxy
from modelctl.router.settings import Settings
from modelctl.runtimes.base import Scheduling
from modelctl.runtimes.metrics import Load
from modelctl.servers.definition import personal_keys, store
from modelctl.servers.definition.personal_keys import PersonalKey, digest
from modelctl.servers.definition.server import Server
from tests.router.test_backends import Echo, InMemory

CHAT, RESPONSES = "/v1/chat/completions", "/v1/responses"


class Stepped(InMemory):
    """It wakes when it may, and answers a request marked `slow` only on `finish_one`."""

    def __init__(self, name):
        super().__init__()
        self.name, self.scheduling = name, Scheduling()
        self.seen, self.unanswered, self.may_wake = [], [], asyncio.Event()
        self.may_wake.set()

    async def context(self, entry):
        return None

    async def victims(self, candidates):
        return []

    async def wake(self):
        await self.may_wake.wait()
        await super().wake()
        self.serving = self.serving._replace(scheduling=self.scheduling, stores_responses=True)

    async def send(self, request, body, headers):
        self.seen.append((headers, asked := json.loads(body or "{}")))
        if asked.get("slow"):
            self.unanswered.append(done := asyncio.Event())
            await done.wait()
        return Echo(body or b"{}")

    def finish_one(self):
        self.unanswered.pop(0).set()


class Router:
    def __init__(self, settings):
        self.mine, self.hidden = Stepped("mine"), Stepped("hidden")
        self.dispatcher = Dispatcher(settings, lambda e: getattr(self, e.name).for_entry(e))
        self.dispatcher.meter.ledger.add = self.dispatcher.meter.estimates.add = lambda *_: None
        self.http = HttpClient(RawTestServer(Proxy(self.dispatcher, "token").handle))

    async def ask(self, key, model="mine", route=CHAT, headers=(), **fields):
        headers = {"x-api-key": key, **dict(headers)}
        return await self.http.post(route, json={"model": model, **fields}, headers=headers)

    async def status(self, *args, **fields):
        return (await self.ask(*args, **fields)).status

    def later(self, *args, **fields):
        return asyncio.create_task(self.status(*args, **fields))

    async def report(self):
        reply = await self.http.get("/modelctl/status", headers={"X-Modelctl-Token": "token"})
        return (await reply.json())["servers"]["mine"]


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.001)


@asynccontextmanager
async def routing(**settings):
    router = Router(Settings(**settings))
    async with router.http:
        yield router


def in_a_loop(test):
    """Run a coroutine as a test that is given a router."""

    def run():
        async def with_router():
            async with routing() as router:
                await test(router)

        asyncio.run(with_router())

    return run


def give(name, **limits):
    """Add a key that is its own name."""
    with personal_keys.editing() as keys:
        keys[name] = PersonalKey(name, digest(name), 0.0, **limits)


def revoke(name):
    with personal_keys.editing() as keys:
        del keys[name]


@pytest.fixture(autouse=True)
def servers(home, monkeypatch):
    monkeypatch.setattr(lines, "MEASURE_SECONDS", 0.01)
    store.save(Server("mine", "org/shared", on_demand=True))
    store.save(Server("hidden", "org/secret", on_demand=True))


@in_a_loop
async def test_once_anyone_has_a_key_everyone_needs_one_until_a_reset(router):
    async def statuses():
        return [await router.status(key) for key in ("", "wrong", "al")]

    assert await statuses() == [200, 200, 200]
    give("al")
    assert await statuses() == [401, 401, 200]
    assert await router.status(personal_keys.owner_key()) == 200
    give("al", expires=1.0)
    assert "expired" in await (await router.ask("al")).text()
    revoke("al")
    assert await statuses() == [401, 401, 401]
    personal_keys.reset()
    assert await statuses() == [200, 200, 200]


@in_a_loop
async def test_damaged_or_vanished_files_open_nothing(router):
    give("al")
    assert await router.status("al") == 200
    personal_keys.path().write_text("{")
    assert [await router.status(key) for key in ("", "al")] == [401, 401]
    assert await router.status(personal_keys.owner_key()) == 200
    for file in (personal_keys.path(), personal_keys.owner_key_path()):
        file.unlink()
        assert await router.status("") == 401


def test_a_reset_does_not_open_a_router_beyond_loopback():
    async def run():
        give("al")
        async with routing(host="192.0.2.1") as router:  # only a setting: it listens on loopback
            revoke("al")
            personal_keys.reset()
            return await router.status("")

    assert asyncio.run(run()) == 401


@in_a_loop
async def test_a_limit_of_requests_at_once_is_a_429_in_the_apis_shape(router):
    give("al", max_concurrent=1)
    first = router.later("al", slow=True)
    await until(lambda: router.mine.unanswered)
    openai, anthropic = await router.ask("al"), await router.ask("al", route="/v1/messages")
    assert [(r.status, r.headers["Retry-After"]) for r in (openai, anthropic)] == [(429, "1")] * 2
    assert (await openai.json())["error"]["code"] == "rate_limit_exceeded"
    assert (await anthropic.json())["type"] == "error"
    router.mine.finish_one()
    assert (await first, await router.status("al")) == (200, 200)
    assert await router.status("al", route=RESPONSES, background=True) == 400


@in_a_loop
async def test_the_days_tokens_are_a_429_until_midnight(router):
    give("al", tokens_per_day=100)
    give("bo", tokens_per_day=101)
    router.dispatcher.meter._read = {"ledger": (None, {"al": 100, "bo": 100})}
    refused = await router.ask("al")
    assert (refused.status, router.mine.events) == (429, [])
    assert 0 < int(refused.headers["Retry-After"]) <= 25 * 3600
    assert await router.status("bo", headers={"X-Modelctl-Probe": "1"}) == 200
    assert router.mine.seen[0][0]["X-Modelctl-Probe"] is None


def test_a_confined_key_cannot_tell_another_server_from_none(home):
    home.write(
        aliases.path(), '["secret-*"]\nservers = ["hidden"]\n[pool]\nservers = ["hidden", "mine"]'
    )
    give("al", servers=["mine"])

    async def run():
        async with routing() as router:
            router.mine.failure = ModelctlError("It does not fit beside hidden.")
            assert "hidden" not in await (await router.ask("al")).text()
            answers = set()
            for name in ("nothing", "hidden", "org/secret", "secret-1"):
                looked_up = await router.http.get(f"/v1/models/{name}", headers={"x-api-key": "al"})
                for reply in (await router.ask("al", name), looked_up):
                    answers.add((reply.status, (await reply.text()).replace(f"'{name}'", "")))
            [(status, text)] = answers
            assert status == 404
            assert "Models: mine, pool." in text
            listed = await router.http.get("/v1/models", headers={"x-api-key": "al"})
            assert [each["id"] for each in (await listed.json())["data"]] == ["mine", "pool"]
            await router.ask("al", "pool")
            assert router.hidden.events == []

    asyncio.run(run())


def point(name, *servers):
    with aliases.editing() as saved:
        saved[name] = aliases.Alias(name, list(servers))


async def opened(router, key):
    """List the servers that answer this key by their own names."""
    return [name for name in ("mine", "hidden") if await router.status(key, name) == 200]


@pytest.mark.parametrize(("alias", "model"), [("team", "team"), ("*", "anything")])
def test_a_key_opens_what_its_alias_stands_for_now(alias, model):
    async def reached(router):
        router.mine.seen.clear()
        router.hidden.seen.clear()
        await router.ask("al", model)
        for name in ("mine", "hidden"):
            await router.ask("al", name)
        return [server.name for server in (router.mine, router.hidden) if server.seen]

    async def run():
        async with routing() as router:
            for servers in (["mine"], ["mine", "hidden"], ["hidden"]):
                point(alias, *servers)
                assert await router.status("al", model) == 200
                assert await reached(router) == servers
            aliases.path().unlink()
            assert await router.status("al", model) == 404
            assert await reached(router) == []

    give("al", servers=[], aliases=[alias])
    asyncio.run(run())


@in_a_loop
async def test_no_key_follows_an_alias_while_their_file_is_broken(router):
    point("team", "hidden")
    give("al", servers=["mine"], aliases=["team"])
    assert await opened(router, "al") == ["mine", "hidden"]
    sound = aliases.path().read_text()
    aliases.path().write_text("[team")
    assert (await router.status("al", "team"), await opened(router, "al")) == (404, ["mine"])
    assert await router.status(personal_keys.owner_key(), "team") == 200
    aliases.path().write_text(sound)
    assert await router.status("al", "team") == 200


@in_a_loop
async def test_a_server_and_an_alias_of_one_name_share_no_key(router):
    point("hidden", "mine")
    give("of-the-alias", servers=[], aliases=["hidden"])
    give("of-the-server", servers=["hidden"])
    assert await router.status("of-the-alias", "hidden") == 200
    assert (len(router.mine.seen), router.hidden.seen) == (1, [])
    assert await opened(router, "of-the-server") == ["hidden"]


@in_a_loop
async def test_a_held_request_never_runs_on_a_server_that_has_left_its_keys_alias(router):
    point("team", "mine")
    give("al", servers=[], aliases=["team"])
    router.mine.may_wake.clear()
    held = router.later("al", "team")
    await until(lambda: router.dispatcher.queue.tickets)
    point("team", "hidden")
    router.dispatcher.watcher.read_catalog()  # as a real router does every second
    router.mine.may_wake.set()
    assert (await held, router.mine.seen) == (401, [])


@in_a_loop
async def test_a_held_request_of_a_revoked_key_never_runs(router):
    give("al")
    router.mine.may_wake.clear()
    held = router.later("al")
    await until(lambda: router.dispatcher.queue.tickets)
    revoke("al")
    router.mine.may_wake.set()
    assert (await held, router.mine.seen) == (401, [])


@in_a_loop
async def test_a_stored_response_is_its_makers_alone(router):
    give("al")
    give("bo")
    made = (await (await router.ask("al", route=RESPONSES)).json())["request_id"]
    for key, status in (("al", 200), ("bo", 404), (personal_keys.owner_key(), 200)):
        headers, path = {"x-api-key": key}, f"{RESPONSES}/{made}"
        assert (await router.http.get(path, headers=headers)).status == status
        assert (await router.http.post(f"{path}/cancel", headers=headers)).status == status
        assert await router.status(key, route=RESPONSES, previous_response_id=made) == status
    overwriting = await router.ask("bo", route=RESPONSES, request_id=made)
    assert (await overwriting.json())["request_id"] != made


@in_a_loop
async def test_a_server_that_ranks_gets_everything_at_once_and_no_claim(router):
    give("al")
    give("bo")
    router.mine.scheduling = Scheduling(2, by_priority=True, ranks_callers=True)
    claim = {"headers": {"X-Vllm-Priority": "-9"}, "priority": -9}
    asked = [router.later("al", slow=True, **claim) for _ in range(30)]
    await until(lambda: len(router.mine.unanswered) == 30)
    escaped = rb'{"model": "mine", "pr\u0069ority": -9}'
    await router.http.post(CHAT, data=escaped, headers={"x-api-key": "bo"})
    assert [int(said["X-Vllm-Priority"]) for said, _ in router.mine.seen] == [*range(30), 0]
    assert not any("priority" in body for _, body in router.mine.seen)
    assert (await router.report())["requests_by_key"] == {"al": 30}
    for _ in asked:
        router.mine.finish_one()
    assert set(await asyncio.gather(*asked)) == {200}


@in_a_loop
async def test_any_other_server_is_kept_full_and_a_newcomer_is_sent_next(router):
    give("al")
    give("bo")
    server, line = router.mine, router.dispatcher.lines["mine"]
    server.scheduling = Scheduling(slots=2)
    asked = [router.later("al", slow=True) for _ in range(30)]
    await until(lambda: len(line.waiting) == 27 and len(server.unanswered) == 3)
    newcomer = router.later("bo")
    await until(lambda: len(line.waiting) == 28)
    assert (await router.report())["requests_held"] == 28
    server.finish_one()
    assert await newcomer == 200
    assert [said["X-Modelctl-Caller"] for said, _ in server.seen[:4]] == ["al", "al", "al", "bo"]
    for left in range(29, 0, -1):
        await until(lambda: len(server.unanswered) == min(left, 3))  # noqa: B023
        server.finish_one()
    assert set(await asyncio.gather(*asked)) == {200}


@in_a_loop
async def test_a_client_that_hangs_up_in_line_gives_back_its_place_and_its_keys_count(router):
    give("al", max_concurrent=3)
    server, line = router.mine, router.dispatcher.lines["mine"]
    server.scheduling = Scheduling(slots=1)
    sent = [router.later("al", slow=True) for _ in range(2)]
    await until(lambda: len(server.unanswered) == 2)
    for _ in range(2):
        waiting = router.later("al")
        await until(lambda: line.waiting)
        waiting.cancel()
        await until(lambda: not line.waiting)
    assert router.dispatcher.states["mine"].in_flight == 2
    for _ in sent:
        server.finish_one()
    assert (await asyncio.gather(*sent), len(server.seen)) == ([200, 200], 2)


@in_a_loop
async def test_those_held_for_a_wake_are_sent_by_turn(router):
    give("al")
    give("bo")
    router.mine.may_wake.clear()
    asked = []
    for key in ["al"] * 10 + ["bo"]:
        asked.append(router.later(key))
        await until(lambda: len(router.dispatcher.queue.tickets) == len(asked))
    router.mine.may_wake.set()
    await asyncio.gather(*asked)
    assert [said["X-Modelctl-Caller"] for said, _ in router.mine.seen[:3]] == ["al", "bo", "al"]


@in_a_loop
async def test_a_server_of_unknown_size_is_filled_by_its_gauges_and_no_further(router):
    async def gauges():
        await until(lambda: line.turns.counts().get("al", 0) >= 30 or len(server.seen) > 3)
        return Load(running := min(len(server.unanswered), 5), len(server.unanswered) - running)

    give("al")
    give("bo")
    server, line = router.mine, router.dispatcher.lines["mine"]
    server.load = gauges
    asked = [router.later("al", slow=True) for _ in range(30)]
    await until(lambda: len(line.waiting) == 24 and len(server.unanswered) == 6)
    asked.append(router.later("bo", slow=True))
    await until(lambda: len(line.waiting) == 25)
    server.finish_one()
    await until(lambda: len(server.seen) > 6)
    assert server.seen[6][0]["X-Modelctl-Caller"] == "bo"
    server.load = Stepped("silent").load  # with no gauges to go by, nothing is held back
    await until(lambda: len(server.unanswered) == 30)
    for _ in range(30):
        server.finish_one()
    assert set(await asyncio.gather(*asked)) == {200}


def test_one_replicas_gauges_do_not_starve_the_others():
    assert running_of(Load(running=16, waiting=4), sent=200) == 196


@pytest.mark.parametrize(
    ("limit", "prompt"),
    [({"max_held": 3}, ""), ({"max_held_mib": 1}, "x" * 300_000)],
    ids=["requests", "bytes"],
)
def test_a_flood_that_fills_the_router_makes_way_for_a_newcomer(limit, prompt):
    async def run():
        async with routing(**limit) as router:
            router.mine.may_wake.clear()
            asked = []
            for _ in range(3):
                asked.append(router.later("al", prompt=prompt))
                await until(lambda: len(router.dispatcher.queue.tickets) == len(asked))
            assert await router.status("al", prompt=prompt) == 503
            asked.append(router.later("bo", prompt=prompt))
            await asyncio.wait(asked, return_when=asyncio.FIRST_COMPLETED)
            router.mine.may_wake.set()
            return await asyncio.gather(*asked)

    give("al")
    give("bo")
    assert asyncio.run(run()) == [200, 200, 503, 200]
