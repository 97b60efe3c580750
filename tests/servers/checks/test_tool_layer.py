"""The tool layer of `check`, against a stand-in that renders a real template."""

import json
from types import SimpleNamespace

import httpx
import pytest

from modelctl.budget.template.conversations import Template
from modelctl.servers.checks.probe import LayerFailed, Probe, failed
from modelctl.servers.checks.tools import tool_call
from tests.explain.samples import chunk, sse
from tests.runtimes.call_templates import FAMILIES
from tests.servers.checks.test_check_layers import SERVER, reply

SWITCH, PARSER = "enable-auto-tool-choice", "tool-call-parser"
XML = FAMILIES["xml in tags"].template


def outcome_of(flags, answer=reply, template=XML):
    def handle(request):
        body = json.loads(request.content)
        if request.url.path == "/detokenize":
            return httpx.Response(200, json={"prompt": "".join(map(chr, body["tokens"]))})
        if request.url.path != "/tokenize":
            return answer(body)
        for call in (c for message in body["messages"] for c in message.get("tool_calls", [])):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
        text = Template(template, {}).render(body["messages"], tools=body.get("tools"))
        return httpx.Response(200, json={"tokens": list(map(ord, text))})

    launch = SimpleNamespace(name="q", served_name="q", flags=flags, env={})
    with httpx.Client(transport=httpx.MockTransport(handle), base_url="http://q") as http:
        try:
            return tool_call(Probe(launch, SERVER, http))
        except LayerFailed as failure:
            return failed(failure.problem)


def refuse_tools(body):
    return httpx.Response(400, text="needs a parser") if "tools" in body else reply(body)


def call_only_when_required(body):
    if body.get("tool_choice") != "required":
        return reply(body)
    function = {"name": "get_weather", "arguments": '{"city": "Oslo"}'}
    call = {"index": 0, "id": "c", "type": "function", "function": function}
    return httpx.Response(200, text=sse(chunk("tool_calls", tool_calls=[call])))


@pytest.mark.parametrize("flags", [{}, {PARSER: "qwen3_coder"}])
def test_refused_tools_fail_and_the_fix_names_the_parser(flags):
    outcome = outcome_of(flags, refuse_tools)
    assert (outcome.result, "HTTP 400" in outcome.detail) == ("failed", True)
    assert outcome.fix == f"modelctl restart q --{SWITCH} --{PARSER} qwen3_coder"


def test_tools_that_are_turned_off_or_not_taken_are_skipped():
    assert outcome_of({SWITCH: False}, refuse_tools).result == "skipped"
    assert outcome_of({}, refuse_tools, "{{ messages[0].content }}").result == "skipped"


@pytest.mark.parametrize(
    ("parser", "answer", "result"),
    [
        ("qwen3_xml", call_only_when_required, "passed"),
        ("hermes", call_only_when_required, "failed"),  # Its grammar would write its own format.
        ("from_a_plugin", call_only_when_required, "inconclusive"),
        ("qwen3_xml", reply, "inconclusive"),
    ],
)
def test_a_model_that_will_not_call_is_judged_by_its_template(parser, answer, result):
    assert outcome_of({SWITCH: True, PARSER: parser}, answer).result == result
