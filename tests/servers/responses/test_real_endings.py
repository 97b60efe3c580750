"""One real server with a small context: its endings, its record, and `check` passing on it."""

import json

import httpx
import pytest

from modelctl.runtimes.metrics import Metrics
from modelctl.servers.checks import ramp
from tests.explain.samples import CALL, TOOLS
from tests.servers.responses.served import (
    CHAT,
    COMPLETIONS,
    CONTEXT,
    MESSAGES,
    NAME,
    RESPONSES,
    THINK,
    after_a_pause,
)
from tests.support.processes import wait_until

pytestmark = [pytest.mark.vllm, pytest.mark.xdist_group("served")]

TOO_LONG = THINK + "z" * (CONTEXT - 60)
LONG = THINK + "z" * 250
REPETITION = {"max_pattern_size": 2, "min_pattern_size": 1, "min_count": 4}
FLAT_TOOLS = [{"type": "function", **TOOLS[0]["function"]}]
RECORDED_FLAGS = ("no-answer", "stop-in-reasoning", "budget-reached")

# name: script, settings, ending, flags
CASES = {
    "eos": (THINK + "ok", {}, "eos", []),
    "empty": (THINK, {}, "eos", []),
    "unmarked-thought": ("Hm", {}, "eos", ["no-answer"]),
    "second-eos": (THINK + "ok<|endoftext|>no", {}, "eos", []),
    "stop-string": (THINK + "a END", {"stop": ["END"]}, "stop-string", []),
    "in-word": (THINK + "BACKEND", {"stop": ["END"]}, "stop-string", ["stop-in-word"]),
    "in-reasoning": (
        "<think>a END",
        {"stop": ["END"]},
        "stop-string",
        ["stop-in-reasoning", "no-answer"],
    ),
    "stop-token": (THINK + "a!", {"stop_token_ids": [ord("!")]}, "stop-token", []),
    "tool-call": (THINK + CALL, {"tools": TOOLS}, "tool-call", []),
    "cut-call": (THINK + CALL, {"tools": TOOLS, "max_tokens": 50}, "max-tokens", ["cut-tool-call"]),
    "max-tokens": ("<think>abcdefgh", {"max_tokens": 5}, "max-tokens", ["no-answer"]),
    "context": (TOO_LONG, {"max_tokens": 200}, "context-limit", []),
    "repetition": (LONG, {"repetition_detection": REPETITION}, "repetition", []),
    "budget": ("<think>abcdefghijkl", {"thinking_token_budget": 4}, "eos", ["budget-reached"]),
    "greedy": (THINK + "ok", {"temperature": 0}, "eos", ["greedy-decoding"]),
    "bad-stop-id": ("a", {"stop_token_ids": [9999]}, "error", ["stop-id-out-of-range"]),
}
# name: path, script, settings, ending
OTHER_APIS = {
    "completions-eos": (COMPLETIONS, "ok", {}, "eos"),
    "completions-default": (COMPLETIONS, "z" * 30, {}, "max-tokens"),
    "responses-eos": (RESPONSES, THINK + "ok", {}, "eos"),
    "responses-limit": (RESPONSES, LONG, {"max_output_tokens": 8}, "max-tokens"),
    "responses-context": (RESPONSES, TOO_LONG, {}, "context-limit"),
    "responses-tool": (RESPONSES, THINK + CALL, {"tools": FLAT_TOOLS}, "tool-call"),
    "anthropic-eos": (MESSAGES, THINK + "ok", {"max_tokens": 30}, "eos"),
    "anthropic-limit": (MESSAGES, LONG, {"max_tokens": 8}, "max-tokens"),
    "anthropic-stop": (MESSAGES, LONG, {"max_tokens": 30, "stop_sequences": ["z"]}, "stop-string"),
}


def explained_both_ways(served, path, script, settings):
    """Send it whole and streamed, and explain the bytes that came back."""
    since, captured = after_a_pause(), served.say(script, path, **settings).content
    usage = {"stream_options": {"include_usage": True}} if path in (CHAT, COMPLETIONS) else {}
    captured += b"\n" + served.say(script, path, stream=True, **usage, **settings).content
    request = served.home.write("request.json", json.dumps(served.body(script, path, **settings)))
    return served.explain(captured, "--request", request), served.recorded(since, 2)


@pytest.mark.parametrize("case", CASES)
def test_chat_endings(served, case):
    script, settings, ending, flags = CASES[case]
    report, recorded = explained_both_ways(served, CHAT, script, settings)
    assert report["endings"] == recorded["endings"] == {ending: 2}
    assert report["flags"] == dict.fromkeys(flags, 2)
    assert recorded["flags"] == {flag: 2 for flag in flags if flag in RECORDED_FLAGS}


@pytest.mark.parametrize("case", OTHER_APIS)
def test_the_other_apis(served, case):
    path, script, settings, ending = OTHER_APIS[case]
    report, recorded = explained_both_ways(served, path, script, settings)
    assert report["endings"] == recorded["endings"] == {ending: 2}


@pytest.mark.parametrize(
    ("path", "settings"),
    [
        (CHAT, {}),
        (CHAT, {"stream": True, "stream_options": {"include_usage": True}}),
        (RESPONSES, {}),
    ],
)
def test_hidden_reasoning_is_not_lost_output(served, path, settings):
    script = f"<think>{'z' * 100}</think>ok"
    captured = served.say(script, path, include_reasoning=False, **settings).content
    report = served.explain(captured)
    assert b"zzz" not in captured
    assert (report["endings"], report["problems"]) == ({"eos": 1}, 0)


def test_an_answer_that_the_parser_mostly_drops(served):
    script = f"{THINK}It opens with <tool_call>{'z' * 100}"
    assert served.explain(served.say(script, tools=TOOLS).content)["flags"] == {"output-lost": 1}


def test_a_server_alone_gives_its_record_with_no_terminal(served):
    since = after_a_pause()
    served.say(THINK + "ok")
    served.rows(since, 1)
    assert served.home.json("explain", "--server", NAME, exit=None)["server"] == NAME


def test_each_of_several_choices_is_recorded(served):
    since = after_a_pause()
    report = served.explain(served.say(LONG, n=3, stop=["z"]).content)
    assert report["endings"] == served.recorded(since, 3)["endings"] == {"stop-string": 3}


def test_without_the_limits_a_cut_is_only_length(served, home):
    report = home.json("explain", input=served.say(LONG, max_tokens=6).text, exit=7)
    assert report["endings"] == {"length": 1}


def test_an_abort(served):
    with served.dawdling(), served.streaming(LONG) as (first, rest):
        served.http.post("/pause").raise_for_status()
        captured = first + b"".join(rest)
    served.http.post("/resume").raise_for_status()
    assert served.explain(captured)["endings"] == {"aborted": 1}


def test_clients_that_give_up_are_counted(served):
    since = after_a_pause()
    with served.dawdling():
        with served.streaming(LONG) as (captured, _):
            pass
        with pytest.raises(httpx.ReadTimeout):
            served.http.post(CHAT, json=served.body(LONG), timeout=httpx.Timeout(120, read=0.5))
        served.rows(since, 2)
    served.say("z" * CONTEXT)
    assert served.explain(captured)["endings"] == {"connection-lost": 1}
    recorded = served.recorded(since, 3)
    assert (recorded["abandoned"], recorded["rejected"], recorded["total"]) == (2, 1, 3)


def test_a_small_context_shows_in_the_log_status_and_lengths(served):
    since = after_a_pause()
    served.say(TOO_LONG)
    served.recorded(since, 1)
    wait_until(lambda: f"reached --max-model-len {CONTEXT}" in served.log(), what="the warning")

    status = served.home.run("status", NAME)
    assert "were cut by the context" in status.output
    assert served.home.json("status", NAME)["cut_by_context"] >= 1

    lengths = served.home.json("lengths", "--since", since)
    assert (lengths["total"]["p99"], lengths["cut_by_context"]) == (CONTEXT, 1)
    assert "p99" in lengths["total"]["lower_bounds"]
    assert lengths["recommended_max_model_len"] >= 2 * CONTEXT
    assert lengths["fit"]["verdict"] == "fits"
    assert "unknown and larger" in served.home.run("lengths", "--since", since).stdout


def test_a_full_disk_does_not_affect_serving(served):
    since = after_a_pause()
    served.say(THINK)
    served.recorded(since, 1)
    path = served.record_path
    kept = path.rename(path.with_suffix(".kept"))
    path.symlink_to("/dev/full")
    try:
        assert served.say(THINK + "ok").json()["choices"][0]["message"]["content"] == "ok"
        wait_until(lambda: "No space left" in served.log(), what="the recorder to complain")
    finally:
        kept.replace(path)
    since = after_a_pause()
    served.say(THINK)
    assert served.recorded(since, 1)["endings"] == {"eos": 1}


def test_check_passes_and_its_probes_stay_out_of_the_record(served, monkeypatch):
    def is_idle():
        return not Metrics(served.http.get("/metrics").text).total("vllm:num_requests_running")

    def once_the_gauge_has_fallen(launch):
        wait_until(is_idle)
        ramp.refuse_if_busy(launch)

    monkeypatch.setattr("modelctl.servers.checks.run.refuse_if_busy", once_the_gauge_has_fallen)
    monkeypatch.setattr(ramp, "SLOW_STEP_SECONDS", 600)
    monkeypatch.setattr(ramp, "CONCURRENCY", (2,))
    monkeypatch.setattr(ramp, "OUTPUT_TOKENS", 32)
    since = after_a_pause()
    report = served.json("check", "--load")
    assert {layer["result"] for layer in report["layers"]} == {"passed"}, report["layers"]
    assert "256 '<|endoftext|>'" in report["layers"][0]["facts"]["EOS ids"]
    assert report["load"][1]["prompt_tokens"] > report["load"][0]["prompt_tokens"]
    assert report["load"][-1]["concurrency"] > 1
    for step in report["load"]:
        assert step["tokens_per_second"] > step["visible_tokens_per_second"] > 0
        assert step["preemptions"] == 0
    assert served.home.json("explain", "--since", since, exit=3)["error"]["code"] == "no-record"


def test_a_weak_model_makes_check_inconclusive(served):
    with served.mumbling():
        report = served.home.json("check")
    results = {layer["name"]: layer["result"] for layer in report["layers"]}
    assert report["result"] == results["budget"] == results["endings"] == "inconclusive"


def test_a_server_answers_to_its_own_name_and_leads_with_its_served_one(served):
    listed = [model["id"] for model in served.http.get("/v1/models").json()["data"]]
    assert listed == ["org/tiny", "tiny"]
    assert served.say("a", model="tiny", max_tokens=1).json()["model"] == "org/tiny"
    again = served.home.run("start", "tiny").stdout.split()
    assert again[-5:] == ["Base", "URL:", f"{served.http.base_url}/v1", "Model:", "tiny"]


def test_check_will_not_load_a_busy_server(served):
    since = after_a_pause()
    with served.dawdling(), served.streaming(LONG, ignore_eos=True):
        assert served.home.json("check", "--load", exit=4)["error"]["code"] == "busy"
    served.rows(since, 1)  # Or the next test would find this request among its own.
