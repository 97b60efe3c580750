"""Usage against vLLM's own counters, through a router, on the server that this package shares."""

import json
import re
from collections import Counter
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import httpx
import pytest

from modelctl import paths
from modelctl.runtimes.metrics import Metrics
from tests.servers.responses.served import CHAT, COMPLETIONS, KEY, NAME, THINK
from tests.support.processes import free_port, wait_until

pytestmark = [pytest.mark.vllm, pytest.mark.xdist_group("served")]

COUNTERS = {
    "prompt_tokens": "vllm:prompt_tokens_total",
    "cached_tokens": "vllm:prompt_tokens_cached_total",
    "output_tokens": "vllm:generation_tokens_total",
}
ROUTED, DIRECT = "(shared)", "(direct)"
ENDLESS = "<think>" + "z" * 280


@pytest.fixture(scope="module")
def router(served):
    yield httpx.URL(served.home.json("router", "start", "--port", free_port())["url"])
    served.home.run("router", "stop", "--force")


def counters(served):
    metrics = Metrics(served.http.get("/metrics").text)
    return Counter({figure: int(metrics.total(name)) for figure, name in COUNTERS.items()})


def usage(served, key):
    rows = [row for row in served.json("usage")["rows"] if row["key"] == key]
    return Counter({name: n for row in rows for name, n in row.items() if isinstance(n, int)})


@contextmanager
def counted(served, key, requests):
    """Yield the key's usage for what is sent inside, and hold it to vLLM's counters."""
    wait_until(lambda: served.json("status", NAME)["requests_running"] == 0, what="an idle engine")
    engine, before, used = counters(served), usage(served, key), Counter()
    yield used
    wait_until(lambda: (usage(served, key) - before)["requests"] >= requests, what="the ledger")
    used += usage(served, key) - before
    assert used["requests"] == requests and used["output_tokens"]
    assert Counter({figure: used[figure] for figure in COUNTERS}) == counters(served) - engine
    assert not [column for column in used if column.startswith("without_")]


@pytest.mark.filterwarnings("ignore:deprecated")  # OpenAI's client says so of completions
def test_every_api_of_the_official_clients(served, router):
    import anthropic
    import openai

    chat = served.body(THINK + "long enough to fill a block of the cache " * 7)
    short = {"model": NAME, "input": chat["messages"], "max_output_tokens": 4}
    with (
        counted(served, ROUTED, 7) as used,
        openai.OpenAI(base_url=f"{router}/v1", api_key=KEY) as client,
        anthropic.Anthropic(base_url=str(router), api_key=KEY) as claude,
    ):
        chunks = list(client.chat.completions.create(**chat, max_tokens=6, stream=True))
        assert not any(chunk.usage for chunk in chunks)
        client.chat.completions.create(**chat, max_tokens=6, n=2)
        whole = client.chat.completions.create(**served.body(THINK + "ok"))
        assert whole.usage.completion_tokens_details.reasoning_tokens == len("Hm")
        client.completions.create(model=NAME, prompt=["«ab»", "«cde»"])
        list(client.responses.create(**short, stream=True))
        claude.messages.create(**chat, max_tokens=6)
        with claude.messages.stream(**chat, max_tokens=6) as stream:
            stream.until_done()
        claude.messages.count_tokens(**chat)
        with pytest.raises(openai.BadRequestError):
            client.chat.completions.create(**chat, temperature=-1)
    assert (used["cut_answers"], used["thinking_tokens"]) == (6, 7 * len("Hm"))
    assert used["cached_tokens"]


def test_thinking_is_what_the_client_is_told(served, router):
    """vLLM's parser needs no start marker, and counts the line break that a budget forces."""
    bodies = [served.body("Unmarked</think>ok"), served.body(ENDLESS, thinking_token_budget=3)]
    with counted(served, ROUTED, 2) as used:
        replies = [served.http.post(f"{router}{CHAT}", json=b | {"max_tokens": 12}) for b in bodies]
    told = [r.json()["usage"]["completion_tokens_details"]["reasoning_tokens"] for r in replies]
    assert (told[0], used["thinking_tokens"]) == (len("Unmarked"), sum(told))


@pytest.mark.parametrize("stream", [True, False])
def test_a_client_that_hangs_up(served, router, stream):
    body = json.dumps(served.body(ENDLESS, stream=stream, n=2))
    headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
    with (
        counted(served, ROUTED, 1) as used,
        closing(HTTPConnection(router.host, router.port)) as connection,
    ):
        before = counters(served)
        connection.request("POST", CHAT, body, headers)
        wait_until(lambda: (counters(served) - before)["output_tokens"] > 8)
    assert 0 < used["thinking_tokens"] < used["output_tokens"]


def test_the_routers_metrics_hold_all_of_vllms(served, router):
    own = served.http.get("/metrics").text
    merged = served.http.get(f"{router}/metrics").text
    theirs = [sample for sample in Metrics(merged).samples if "modelctl_" not in sample.name]
    assert {sample.labels["server"] for sample in theirs} == {NAME}
    series = set(re.findall(r"(?m)^vllm:\w+", merged))
    assert series == set(re.findall(r"(?m)^vllm:\w+", own))
    shipped = "".join(file.read_text() for file in paths.shipped("monitoring").iterdir())
    assert set(re.findall(r"vllm:\w+", shipped)) < series


def test_a_direct_request_cannot_be_put_down_to_another(served):
    claims = {"X-Modelctl-Caller": "alice", "X-Modelctl-Token": "a guess"}
    served.http.post(COMPLETIONS, json=served.body("ok", COMPLETIONS), headers=claims)
    wait_until(lambda: usage(served, DIRECT))
    assert not usage(served, "alice")
