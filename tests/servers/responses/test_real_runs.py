"""What a real server records of thinking, and `exec` against it."""

import json
import subprocess
import sys

import pytest

from tests.servers.responses.mocks import mock, whole
from tests.servers.responses.served import (
    CHAT,
    COMPLETIONS,
    CONTEXT,
    MESSAGES,
    NAME,
    RESPONSES,
    THINK,
    after_a_pause,
    harness,
)

pytestmark = [pytest.mark.vllm, pytest.mark.xdist_group("served")]

OPENED = {"chat_template_kwargs": {"open_think": True}}
UNTHINKING = {"chat_template_kwargs": {"enable_thinking": False}}
SCORING = {"max_tokens": 1, "logprobs": 1, "echo": True}
BUDGET = {"thinking_token_budget": 3}
INCLUDED = {"stop": ["42"], "include_stop_str_in_output": True}
NOTHING_AFTER_ITS_BUDGET = "<think>zzz</think>"

# name: script, settings, then thinking tokens, ended by budget, answered, ended while thinking
THOUGHTS = {
    "closed": ("<think>abcde</think>ok", {}, (5, False, True, False)),
    "opened-by-the-prompt": ("abcde</think>ok", OPENED, (5, False, True, False)),
    "under-its-budget": ("<think>ab</think>ok", BUDGET, (2, False, True, False)),
    "at-its-budget": ("<think>" + "z" * 12, BUDGET, (3, True, True, False)),
    "no-thought": ("ok", UNTHINKING, (0, False, True, False)),
    "opened-by-the-parser": ("abc</think>ok", {}, (3, False, True, False)),
    "blank-answer": ("<think>ab</think>\n", {}, (2, False, False, False)),
    "eos-inside": ("<think>abc", {}, (3, False, False, True)),
    "stop-after": ("<think>ab</think>\n\nok", {"stop": ["\n\n"]}, (2, False, False, True)),
    "included-stop": ("<think>ab</think>42!", INCLUDED, (2, False, True, False)),
    "long-blank": ("<think>ab</think>" + " " * 70, {}, (2, False, False, False)),
    "late-text": ("<think>ab</think>" + " " * 20 + "ok", {}, (2, False, True, False)),
    "long-stop": (
        "Question number two:",
        {"stop": ["Question number two"], **UNTHINKING},
        (0, False, False, False),
    ),
}


@pytest.mark.parametrize("case", THOUGHTS)
def test_the_record_knows_how_thinking_ended(served, case):
    script, settings, expected = THOUGHTS[case]
    since = after_a_pause()
    served.say(script, n=2, **settings)
    served.say(script, n=2, stream=True, **settings)
    assert [row[4:8] for row in served.rows(since, 4)] == [expected] * 4


@pytest.mark.parametrize("path", [COMPLETIONS, RESPONSES, MESSAGES])
def test_on_every_endpoint(served, path):
    since, limit = after_a_pause(), "max_output_tokens" if path == RESPONSES else "max_tokens"
    script = "<think>abcde</think>ok"
    # Without a new turn, the script's own markers would close reasoning in a raw prompt.
    turn = {"prompt": f"«{script}»<|im_start|>"} if path == COMPLETIONS else {}
    served.say(script, path, **turn, **{limit: 20})
    served.say(script, path, stream=True, **turn, **{limit: 4})
    assert [row[4:8] for row in served.rows(since, 2)] == [
        (5, False, True, False),
        (3, False, False, True),
    ]


def test_lengths_status_and_explain_show_thinking(served):
    since = after_a_pause()
    served.say("<think>" + "z" * 12, **BUDGET)
    served.say("<think>abcdefg")
    recorded = served.recorded(since, 2)
    assert (recorded["ended_while_thinking"], recorded["ended_by_budget"]) == (1, 1)
    assert (recorded["endings"], recorded["problems"]) == ({"eos": 2}, 1)
    lengths = served.home.json("lengths", "--since", since)
    assert (lengths["thinking"]["p50"], lengths["thinking"]["max"]) == (3, 7)
    assert lengths["ended_by_budget"] == 1
    assert served.home.json("status", NAME)["ended_while_thinking"] >= 1


def test_a_clean_run_passes(served):
    steps = [
        served.step(THINK + "ok", n=2),
        served.step("<think>" + "z" * 12, stream=True, **BUDGET),
        served.step(THINK + "ok", RESPONSES),
        served.step(THINK + "ok", MESSAGES, max_tokens=20),
        served.step("ab", COMPLETIONS, **SCORING),
    ]
    said, report = served.exec(*harness(*steps), exit=0)
    assert report["endings"] == {"eos": 5, "scored": 1}
    assert (report["passed"], report["ended_by_budget"], report["cause"]) == (True, 1, None)
    assert "warning" not in said


@pytest.mark.parametrize(
    ("script", "settings", "cause", "fix"),
    [
        ("<think>abcdefgh", {"max_tokens": 1}, "max-tokens", "Raise max_tokens"),
        ("<think>a\nb", {"stop": ["\n"]}, "stop-in-reasoning", "harness's stop"),
        ("z" * CONTEXT, {}, "context-limit", f"--max-model-len {2 * CONTEXT}"),
        ("ok", {"model": "another"}, "rejected", "served name"),
    ],
    ids=["max-tokens", "stop", "long-prompt", "wrong-model"],
)
def test_a_spoiled_run_fails_with_its_cause(served, script, settings, cause, fix):
    said, report = served.exec(NAME, *harness(served.step(script, CHAT, **settings)), exit=7)
    assert (report["problems"], report["cause"]["code"]) == (1, cause)
    assert fix in said


def test_an_answer_left_empty_by_a_budget_fails_everywhere(served):
    since = after_a_pause()
    steps = [served.step(THINK + "ok"), served.step(NOTHING_AFTER_ITS_BUDGET, **BUDGET)]
    _, report = served.exec(*harness(*steps), exit=7)
    assert (report["problems"], report["cause"]["code"]) == (1, "empty-after-budget")
    assert served.recorded(since, 2)["problems"] == 1
    replies = [served.http.post(path, json=body).content for path, body in steps]
    request = served.home.write("request.json", json.dumps(steps[1][1]))
    assert served.explain(b"\n".join(replies), "--request", request)["flags"]["no-answer"] == 1


def test_a_run_of_empty_answers_fails_everywhere(served):
    since, stop = after_a_pause(), {"stop": ["ok"]}
    steps = [
        served.step(" ok", n=2, **stop, **UNTHINKING),
        served.step(" ok", COMPLETIONS, stream=True, **stop),
        served.step(" ok", MESSAGES, max_tokens=9, stop_sequences=["ok"], **UNTHINKING),
        served.step(" ", RESPONSES, **UNTHINKING),
    ]
    _, report = served.exec(*harness(*steps), exit=7)
    assert (report["problems"], report["cause"]["code"]) == (5, "all-empty")
    assert served.recorded(since, 5)["problems"] == 5
    replies = [served.http.post(path, json=body).content for path, body in steps]
    assert served.explain(b"\n".join(replies))["problems"] == 5


def test_runs_and_colleagues_stay_apart(served):
    whole, cut = served.step(THINK + "ok"), served.step(THINK, max_tokens=2)
    clean, spoiled = (
        served.home.spawn("exec", *harness(first, "pause", whole), stdin=subprocess.PIPE)
        for first in (whole, cut)
    )
    assert clean.stdout.readline() == spoiled.stdout.readline() == "paused\n"
    assert "1 of 1 response so far" in spoiled.stderr.readline()
    assert served.say(THINK, max_tokens=2).json()["choices"][0]["finish_reason"] == "length"
    said = [run.communicate("\n", timeout=60)[1] for run in (clean, spoiled)]
    assert (clean.returncode, spoiled.returncode) == (0, 7)
    assert all("2 responses from" in each and "so far" not in each for each in said)


def test_the_official_clients_find_the_server_and_their_grader(served):
    program = f"""
import anthropic, openai
ask = dict(max_tokens=9, messages=[dict(role="user", content="«{THINK}ok»")])
for model in ({NAME!r}, "judge"):
    openai.OpenAI().chat.completions.create(model=model, **ask)
    anthropic.Anthropic().messages.create(model=model, **ask)
"""
    with mock(whole) as (grader, seen):
        own = {"OPENAI_BASE_URL": f"{grader}/v1", "OPENAI_API_KEY": "one"}
        own |= {"ANTHROPIC_BASE_URL": grader, "ANTHROPIC_API_KEY": "two"}
        _, report = served.exec("--", sys.executable, "-c", program, exit=0, env=own)
    assert report["endings"] == {"eos": 2}
    keys = [(path, key or bearer.removeprefix("Bearer ")) for path, bearer, key in seen]
    assert keys == [(CHAT, "one"), (MESSAGES, "two")]
