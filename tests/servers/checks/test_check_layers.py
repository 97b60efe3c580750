"""Every layer of `check` can fail: a stand-in misbehaves in ways that vLLM will not on request."""

import json
from dataclasses import replace
from types import SimpleNamespace

import httpx
import pytest

from modelctl.budget.format import ReasoningFormat
from modelctl.records.engine_settings import EngineSettings
from modelctl.servers.checks.probe import LayerFailed, Probe, failed
from modelctl.servers.checks.run import LAYERS
from tests.explain.samples import chat, chunk, sse

EOS = "\x03"
SERVER = EngineSettings(
    context=4096, sampling_defaults={}, eos_ids=[ord(EOS)], reasoning_parser="qwen3"
)
FLAGS = {"max-model-len": 4096, "enable-auto-tool-choice": True, "tool-call-parser": "hermes"}
JSON_CALL = '<tool_call>{"name": "get_weather", "arguments": {"city": "Oslo"}}</tool_call>'


def reply(body, reasoning="Hm", content="Paris.", raw=None, finish="stop"):
    token_ids = list(map(ord, raw or f"<think>{reasoning}</think>{content}{EOS}"))
    message = {"reasoning": reasoning, "content": content}
    whole = chunk(finish, **message) if body.get("stream") else chat(finish, output=4, **message)
    whole["choices"][0]["token_ids"] = token_ids
    return httpx.Response(200, text=sse(whole) if body.get("stream") else json.dumps(whole))


def outcome_of(layer, answer=reply, server=SERVER, reasoning=None):
    """Each character is a token."""

    def handle(request):
        body = json.loads(request.content)
        if request.url.path == "/detokenize":
            return httpx.Response(200, json={"prompt": "".join(map(chr, body["tokens"]))})
        if request.url.path == "/tokenize":
            text = body.get("prompt") or "".join(m["content"] + EOS for m in body["messages"])
            return httpx.Response(200, json={"tokens": list(map(ord, text))})
        return answer(body)

    env = reasoning.as_environment() if reasoning else {}
    launch = SimpleNamespace(name="q", served_name="q", flags=FLAGS, env=env)
    with httpx.Client(transport=httpx.MockTransport(handle), base_url="http://q") as http:
        try:
            return LAYERS[layer](Probe(launch, server, http))
        except LayerFailed as failure:
            return failed(failure.problem)


def hang(body):
    raise httpx.ReadTimeout("")


def reject_xhigh(body):
    refusal = httpx.Response(400, json={"error": {"message": "Unexpected effort"}})
    return refusal if body.get("reasoning_effort") == "xhigh" else reply(body)


def drop_a_streamed_letter(body):
    return reply(body, content="aris." if body.get("stream") else "Paris.", raw="Paris.")


def differ_only_at_the_end(body):
    answer = f"Paris, a {'very ' * 20}big city"
    return reply(body, content=answer + ("!" if body.get("stream") else "."), raw=answer)


def parse_a_literal_delimiter_as(whole):
    def answer(body):
        if "Repeat" not in body["messages"][0]["content"]:
            return reply(body)
        content = "a </think> b" if body.get("stream") else whole
        return reply(body, content=content, raw=f"<think>Hm</think>a </think> b{EOS}")

    return answer


@pytest.mark.parametrize(
    ("layer", "answer", "detail"),
    [
        ("request", hang, "in time"),
        ("request", lambda body: httpx.Response(500, text="oops"), "HTTP 500"),
        ("request", lambda body: httpx.Response(200, text="<html>"), "unreadably"),
        ("request", lambda body: reply(body, finish="abort"), "aborted"),
        ("raw-output", lambda body: reply(body, raw="\0" * 24), "NaN"),
        ("reasoning", lambda body: reply(body, "", "Hm", "<think>Hm"), "as content"),
        ("reasoning", lambda body: reply(body, "Paris.", None, "Paris."), "as reasoning"),
        ("budget", lambda body: reply(body, reasoning="m" * 100), "thought for 100"),
        ("budget", lambda body: reply(body, reasoning="m" * 30), "not enforced"),
        ("budget", lambda body: httpx.Response(500, text="oops"), "HTTP 500"),
        ("efforts", reject_xhigh, "rejects xhigh"),
        ("tool-call", lambda body: reply(body, content=JSON_CALL), "not parsed"),
        ("endings", drop_a_streamed_letter, "'aris.' streamed"),
        ("endings", differ_only_at_the_end, "big city!' streamed"),
        ("endings", parse_a_literal_delimiter_as("b"), "'b' unstreamed"),
        ("endings", lambda body: reply(body, finish=None), "no finish reason"),
    ],
)
def test_a_layer_fails(layer, answer, detail):
    outcome = outcome_of(layer, answer)
    assert outcome.result == "failed"
    assert detail in outcome.detail
    assert outcome.fix


@pytest.mark.parametrize(
    ("change", "result"),
    [
        ({}, "passed"),
        ({"eos_ids": [7]}, "failed"),
        ({"context": 2048}, "failed"),
        ({"sampling_defaults": None}, "inconclusive"),
    ],
)
def test_settings(change, result):
    assert outcome_of("settings", server=replace(SERVER, **change)).result == result


@pytest.mark.parametrize("layer", ["budget", "tool-call", "endings"])
def test_a_model_that_ignores_the_probe_proves_nothing(layer):
    assert outcome_of(layer).result == "inconclusive"


def test_a_delimiter_that_vllm_drops_unless_streamed_is_noted_and_no_failure():
    outcome = outcome_of("endings", parse_a_literal_delimiter_as("a  b"))
    assert "keeps </think> only in a stream" in outcome.facts["literal delimiter"]
    assert "literal delimiter" not in outcome.detail


def test_a_server_that_declines_budgets_has_none_to_prove():
    assert outcome_of("budget", lambda body: httpx.Response(400, text="no")).result == "skipped"


@pytest.mark.parametrize("layer", ["reasoning", "budget"])
def test_thinking_that_is_off_by_default_is_switched_on(layer):
    def answer(body):
        if not body.get("chat_template_kwargs", {}).get("enable_thinking"):
            return reply(body, "", raw="Paris.")
        return reply(body, "m" * body["thinking_token_budget"])

    assert outcome_of(layer, answer).result == "passed"


def test_hidden_reasoning_that_escapes_before_a_schema_fails():
    def answer(body):
        if body.get("include_reasoning", True):
            return reply(body, "m" * body["thinking_token_budget"])
        return httpx.Response(200, json=chat("length", output=body["max_tokens"], content=None))

    outcome = outcome_of("budget", answer)
    assert outcome.result == "failed"
    assert "hidden reasoning and a schema" in outcome.detail


BARE = ReasoningFormat(
    *("<think>", "</think>", "</think>", "qwen3", "<|im_start|>assistant"), trained="\n</think>\n"
)


@pytest.mark.parametrize("layer", ["reasoning", "budget"])
@pytest.mark.parametrize(
    ("raw", "fault"),
    [
        ("\n<|im_start|>user And?", "wrote <|im_start|>"),
        (" so, Paris.</think>Paris.", "wrote </think>"),
        ("\n", "wrote no answer"),
    ],
)
def test_a_bare_end_that_spoils_the_answer_fails_with_its_fix(layer, raw, fault):
    def answer(body):
        return reply(body, content="user And?", raw=f"<think>Hm</think>{raw}{EOS}")

    outcome = outcome_of(layer, answer, reasoning=BARE)
    assert fault in outcome.detail
    assert r"trained to end a thought with '\n</think>\n'" in outcome.detail
    assert outcome.fix.endswith(r"""--reasoning-config '{"reasoning_end_str": "\n</think>\n"}'""")


def test_a_clean_answer_passes_whatever_was_forced():
    def answer(body):
        return reply(body, "m" * body["thinking_token_budget"])

    assert "clean answers" in outcome_of("budget", answer, reasoning=BARE).detail
