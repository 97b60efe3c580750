"""Bills in a stand-in engine, for the moments at which a real one cannot be held."""

import asyncio
from collections import Counter
from types import SimpleNamespace

import pytest

from modelctl.plugin import gate_files, recorder, recorder_usage
from modelctl.plugin.authentication import Authenticate
from modelctl.plugin.recorder_usage import CountUsage
from modelctl.records.record import Row
from modelctl.records.usage import DIRECT, FIGURES, known

FROM_ROUTER = {"x-modelctl-caller": "alice", "x-modelctl-token": "the-token"}


class Engine:
    """An application with the parts of vLLM's output processor that a bill reads."""

    def __init__(self, serve):
        self.serve, self.request_states = serve, {}
        self.state = SimpleNamespace(engine_client=SimpleNamespace(output_processor=self))

    def add_request(self, request):
        self.request_states[request.request_id] = SimpleNamespace(
            external_req_id=request.request_id,
            request_index=0,
            prompt_len=30,
            prompt_token_ids=[1] * 30,
            detokenizer=SimpleNamespace(output_token_ids=[]),
            num_cached_tokens=0,
            is_prefilling=True,
            stats=SimpleNamespace(num_generation_tokens=0),
        )

    def begin(self, name, params="sampled"):
        self.add_request(SimpleNamespace(request_id=name, sampling_params=params))

    def end(self, name, tokens=None):
        state = self.request_states.pop(name)
        if tokens is not None:
            state.is_prefilling, state.num_cached_tokens = False, 16
            state.stats.num_generation_tokens = tokens

    async def __call__(self, scope, receive, send):
        self.serve(self)
        await send({"type": "http.response.start", "status": 200, "headers": []})


@pytest.fixture
def post(tmp_path, monkeypatch):
    """Serve one request, and give what was billed by key, with the reply's headers."""
    for variable in (recorder.FOLDER_VARIABLE, gate_files.FOLDER_VARIABLE):
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.setenv(recorder.SETTINGS_VARIABLE, "a")
    monkeypatch.setattr(recorder_usage, "POLL_SECONDS", 0)
    (tmp_path / gate_files.TOKEN).write_text("the-token")
    recorder.recorder.cache_clear()

    async def request(engine, headers):
        billed, sent = {}, []

        async def send(message):
            sent.extend(message["headers"])

        def add(key, _server, used):
            billed.setdefault(key, Counter()).update(used)

        middleware = CountUsage(engine)
        monkeypatch.setattr(middleware._ledger, "add", add)
        raw = [(name.encode(), value.encode()) for name, value in headers.items()]
        scope = {"type": "http", "method": "POST", "path": "/", "app": engine, "headers": raw}
        await Authenticate(middleware)(scope, None, send)
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.gather(*others)
        columns = ("requests", *FIGURES)
        return {key: [known(used, c) for c in columns] for key, used in billed.items()}, sent

    yield lambda serve, headers=FROM_ROUTER: asyncio.run(request(Engine(serve), headers))
    recorder.recorder.cache_clear()


def whole(engine):
    engine.begin("a")
    engine.end("a", 7)


def one_of_two_leaves_the_queue(engine):
    whole(engine)
    engine.begin("b")
    engine.end("b")


def aborted_after_its_handler(engine):
    engine.begin("a")
    asyncio.get_running_loop().call_soon(engine.end, "a", 7)


def in_the_background(engine):
    async def turns():
        for _ in range(2):
            whole(engine)
            await asyncio.sleep(0)

    engine.task = asyncio.create_task(turns())


def embedded(engine):
    engine.begin("a", params=None)
    engine.end("a", 0)


def searched(engine):
    engine.begin("a-beam-0")
    engine.end("a-beam-0", 1)


def without_log_stats(engine):
    engine.begin("a")
    state = engine.request_states["a"]
    engine.end("a", 7)
    state.stats, state.detokenizer = None, SimpleNamespace(output_token_ids=[1] * 7)


def of_another_release(engine):
    engine.begin("a")
    del engine.request_states.pop("a").stats


@pytest.mark.parametrize(
    ("serve", "billed"),
    [
        (whole, [1, 30, 16, None, 7, 0]),
        (one_of_two_leaves_the_queue, [1, 30, 16, None, 7, 0]),
        (aborted_after_its_handler, [1, 30, 16, None, 7, 0]),
        (in_the_background, [1, 60, 32, None, 14, 0]),
        (embedded, [1, 30, 16, 0, 0, 0]),
        (searched, [1, 30, 16, None, 1, None]),
        (without_log_stats, [1, 30, 16, None, 7, 0]),
        (of_another_release, [1, None, None, None, None, None]),
    ],
)
def test_a_request_is_billed_once_for_what_ran(post, serve, billed):
    assert post(serve) == ({"alice": billed}, [(b"x-modelctl-counted", b"1")])


@pytest.mark.parametrize(
    ("count", "thinking"),
    [(lambda _prompt, output: len(output), 7), (lambda *_: 0, 4), (lambda: "it raises", 4)],
    ids=["parser", "parser-that-misses-it", "parser-that-fails"],
)
def test_thinking_is_what_the_client_is_told_or_else_between_the_markers(post, count, thinking):
    def serve(engine):
        bill = recorder_usage.current_bill.get()
        bill.count_thinking, bill.rows["a", 0] = count, Row(1, "eos", 30, 7, thinking_tokens=4)
        without_log_stats(engine)

    assert post(serve)[0] == {"alice": [1, 30, 16, thinking, 7, 0]}


@pytest.mark.parametrize(
    ("headers", "keys"),
    [
        ({}, [DIRECT]),
        ({"x-modelctl-caller": "alice"}, [DIRECT]),
        (FROM_ROUTER | {"x-modelctl-token": "another"}, [DIRECT]),
        ({"x-modelctl-probe": "1"}, []),
    ],
)
def test_only_the_router_can_name_a_key(post, headers, keys):
    assert list(post(whole, headers)[0]) == keys


def test_a_router_whose_token_is_stale_is_still_told_not_to_count(post):
    assert post(whole, FROM_ROUTER | {"x-modelctl-token": "stale"})[1]


def test_a_direct_reply_gains_no_header_and_one_that_ran_nothing_is_free(post):
    assert post(lambda _engine: None, {}) == ({}, [])
