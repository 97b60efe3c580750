"""The official clients through the router, which wakes real vLLM for them."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.support.processes import free_port, wait_until

pytestmark = pytest.mark.vllm

HELLO = {"model": "tiny", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 5}
KEY = {"api_key": "router-key", "max_retries": 0}


@pytest.fixture(scope="module")
def routed(module_home, tiny_model):
    home = module_home()
    flags = ("--on-demand", "--emulate", "--api-key", "server-key", "--port", free_port())
    home.run("add", tiny_model, "--name", "tiny", "--max-num-seqs", 2, *flags)
    return home, home.json("router", "start", "--port", free_port(), "--api-key", "router-key")[
        "url"
    ]


@pytest.fixture
def openai_client(routed):
    import openai

    with openai.OpenAI(base_url=f"{routed[1]}/v1", **KEY) as client:
        yield client


def test_openais_client(openai_client):
    import openai

    assert [model.id for model in openai_client.models.list()] == ["tiny"]
    assert openai_client.chat.completions.create(**HELLO).usage.completion_tokens == 5
    chunks = list(openai_client.chat.completions.create(**HELLO, stream=True))
    assert chunks[-1].choices[0].finish_reason == "length"
    response = openai_client.responses.create(model="tiny", input="Hi", max_output_tokens=5)
    assert response.usage.output_tokens == 5
    with pytest.raises(openai.NotFoundError, match="Models: tiny"):
        openai_client.chat.completions.create(**HELLO | {"model": "other"})


def test_anthropics_client(routed):
    import anthropic

    with anthropic.Anthropic(base_url=routed[1], **KEY) as client:
        assert [model.id for model in client.models.list()] == ["tiny"]
        assert client.messages.create(**HELLO).usage.output_tokens == 5
        with client.messages.stream(**HELLO) as stream:
            assert stream.get_final_message().stop_reason == "max_tokens"
        with pytest.raises(anthropic.AuthenticationError):
            client.with_options(api_key="wrong").messages.create(**HELLO)


def test_vllm_aborts_when_the_client_hangs_up(routed, openai_client):
    def running():
        return routed[0].json("status", "tiny")["requests_running"]

    endless = {"max_tokens": 8000, "extra_body": {"ignore_eos": True}, "stream": True}
    with openai_client.chat.completions.create(**HELLO | endless):
        wait_until(running)
    wait_until(lambda: running() == 0, what="the abort")
    assert wait_until(lambda: routed[0].json("status", "tiny")["abandoned"], what="its record") == 1


def test_a_newcomer_takes_the_next_slot_from_a_flood_that_claims_priority(routed, openai_client):
    home = routed[0]
    flooder, newcomer = (
        openai_client.with_options(api_key=home.json("keys", "add", name)["key"], timeout=60)
        for name in ("flood", "newcomer")
    )
    claims = {"ignore_eos": True, "priority": -9}
    endless = HELLO | {"max_tokens": 8000, "extra_body": claims, "stream": True}
    with ThreadPoolExecutor() as background, ExitStack() as streams:
        flood = []
        for number in range(10):
            flood.append(streams.enter_context(flooder.chat.completions.create(**endless)))
            if number < 2:
                next(flood[-1])  # it has a slot
        answer = background.submit(newcomer.chat.completions.create, **HELLO)
        wait_until(lambda: home.json("status", "tiny")["requests_waiting"] == 9, what="the queue")
        assert home.json("status", "tiny")["requests_by_key"] == {"flood": 10, "newcomer": 1}
        flood[0].close()
        assert answer.result().usage.completion_tokens == 5
