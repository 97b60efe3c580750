"""The priorities that reach the engine, behind the key check, whatever a client claims."""

import asyncio
from types import SimpleNamespace

import pytest

from modelctl.plugin import gate_files
from modelctl.plugin.authentication import Authenticate
from modelctl.plugin.priorities import TakeTurns
from modelctl.servers import gate


class Engine:
    def __init__(self):
        self.priorities, self.may_finish = [], asyncio.Event()

    async def generate(self, prompt, params, request_id, *, priority=0):
        self.priorities.append(priority)
        await self.may_finish.wait()
        yield SimpleNamespace(finished=True)

    encode = generate


class ApiProcess:
    def __init__(self):
        self.engine, self.stack, self.asked = Engine(), Authenticate(TakeTurns(self.route)), []

    async def route(self, scope, *_):
        run = getattr(scope["app"].state.engine_client, scope["path"])
        async for _ in run("prompt", SimpleNamespace(n=scope["n"]), "id", priority=-100):
            pass

    async def ask(self, address="10.0.0.1", headers=(), *, path="generate", n=1):
        """Leave a request in the engine, and return its priority there."""
        scope = {"type": "http", "method": "POST", "path": path, "client": (address, 1), "n": n}
        scope["headers"] = [(k.lower().encode(), v.encode()) for k, v in dict(headers).items()]
        scope["app"] = SimpleNamespace(state=SimpleNamespace(engine_client=self.engine))
        self.asked.append(asyncio.create_task(self.stack(scope, None, None)))
        await asyncio.sleep(0)
        return self.engine.priorities[len(self.asked) - 1]


@pytest.fixture(autouse=True)
def token(tmp_path, monkeypatch):
    gate.create(tmp_path)
    monkeypatch.delenv("VLLM_API_KEY", raising=False)
    monkeypatch.setenv(gate_files.FOLDER_VARIABLE, str(tmp_path))
    return gate.owner_header(tmp_path)


@pytest.mark.parametrize("path", ["generate", "encode"])
def test_only_the_router_can_say_whose_turn_it_is(token, path):
    async def run():
        server = ApiProcess()
        names = [{"X-Modelctl-Turn-Of": name} for name in "abc"]
        forged = [await server.ask(headers=each, path=path) for each in names]
        routed = [await server.ask(headers=each | token, path=path) for each in names]
        return forged, routed, await server.ask("10.0.0.2", path=path)

    assert asyncio.run(run()) == ([0, 1, 2], [0, 0, 0], 0)


def test_each_choice_costs_a_turn():
    async def run():
        server = ApiProcess()
        return await server.ask(n=30), await server.ask("10.0.0.2")

    assert asyncio.run(run()) == (29, 0)


def test_a_servers_api_processes_number_alike():
    async def run():
        first, second = ApiProcess(), ApiProcess()
        for _ in range(5):
            await first.ask()
        first.engine.may_finish.set()
        await asyncio.gather(*first.asked)
        return await second.ask()

    assert asyncio.run(run()) == 5


def test_the_router_is_told_only_once_this_launch_ranks(tmp_path):
    server = ApiProcess()
    assert not gate.ranks_callers(tmp_path)
    asyncio.run(server.ask())
    assert gate.ranks_callers(tmp_path)
    gate.create(tmp_path)
    assert not gate.ranks_callers(tmp_path)
