"""The transcripts of Claude Code and Codex, in the shapes that the clients write."""

import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modelctl.explain import claude_code
from modelctl.explain.batch import OutsideEvidence, Summary, explain_all
from modelctl.explain.exchanges import read_file
from tests.explain.samples import chat, lines, paths_in

THOUGHT = {"type": "thinking", "thinking": "Hm.", "signature": "ab"}
ANSWER = {"type": "text", "text": "Five."}
CALL = {"type": "tool_use", "id": "c", "name": "Read", "input": {"path": "a"}}
HALF_A_CALL = CALL | {"input": {"__unparsedToolInput": {"raw": '{"path": "a', "len": 11}}}
TOO_LONG = json.dumps({"error": {"message": "The maximum context length is 64 tokens."}})


def reply(name, reason, *blocks, output=20, **fields):
    usage = {"input_tokens": 44, "output_tokens": output}
    message = {"id": f"chatcmpl-{name}", "model": "m", "stop_reason": reason, "usage": usage}
    entry = {"type": "assistant", "sessionId": "s", "uuid": name} | fields
    return [entry | {"message": message | {"content": [block]}} for block in blocks]


def unmetered(name, *blocks, reason=None, **fields):
    return reply(name, reason, *blocks, output=0, **fields)


def user(content, **fields):
    return {"type": "user", "sessionId": "s", "message": {"content": content}, **fields}


def remark(said, **fields):
    content = [{"type": "text", "text": said}]
    message = {"id": "x", "model": "<synthetic>", "stop_reason": "stop_sequence"}
    return {
        "type": "assistant",
        "sessionId": "s",
        "message": message | {"content": content},
    } | fields


def result(**fields):
    return {"type": "result", "sessionId": "s", "subtype": "success", "result": "Five."} | fields


def event(kind, **fields):
    return {"type": "stream_event", "sessionId": "s", "event": {"type": kind, **fields}}


RAN = user([{"type": "tool_result", "content": "b"}])
STOPPED = user([{"type": "text", "text": "[Request interrupted by user]"}])
RESUME = user("Your response above was cut off.", isMeta=True)
OVER = remark("API Error: past the 20 output token maximum.")
LOST = remark("API Error: Connection lost mid-response.")
ASKED = {"type": "api-request", "sessionId": "s", "id": "r", "params": {"max_tokens": 20}}
WHOLE = reply("z", "end_turn", THOUGHT, ANSWER)
CLAUDE_CODE = [
    ([user("Add."), *WHOLE], "eos"),
    ([*unmetered("z", THOUGHT), WHOLE[1]], "eos"),
    (
        [*reply("a", "tool_use", THOUGHT, CALL), RAN, *reply("a", "tool_use", CALL), RAN],
        "tool-call",
    ),
    ([*reply("z", "tool_use", CALL), RAN, *WHOLE, user("Again."), *WHOLE], "tool-call eos eos"),
    ([*reply("a", "tool_use", HALF_A_CALL)], "tool-call+malformed-tool-call"),
    ([*reply("a", "max_tokens", THOUGHT, ANSWER), OVER], "length"),
    ([*reply("a", "max_tokens", HALF_A_CALL), RAN, *WHOLE], "length+cut-tool-call eos"),
    ([ASKED, *reply("a", "max_tokens", THOUGHT, requestRef="r")], "max-tokens+no-answer"),
    ([*unmetered("a", ANSWER), OVER, *unmetered("b", ANSWER)], "length unknown"),
    ([*unmetered("a", ANSWER), user("Output token limit hit.", isSynthetic=True)], "length"),
    ([*WHOLE, user("Output token limit hit, it says. Why?")], "eos"),
    ([*unmetered("a", CALL), RAN, remark("API Error: 500")], "tool-call error"),
    ([*WHOLE, user("Again."), remark("Prompt is too long", isApiErrorMessage=True)], "eos error"),
    ([*unmetered("a", ANSWER, reason="end_turn"), RESUME, *WHOLE], "connection-lost eos"),
    ([*unmetered("a", CALL, reason="tool_use"), RAN, LOST], "connection-lost+cut-tool-call"),
    ([*unmetered("a", ANSWER), LOST | {"streamCutCause": "stream_truncated"}], "no-finish-reason"),
    ([*unmetered("a", ANSWER), STOPPED, remark("Nothing was asked.")], "aborted"),
    ([*reply("a", "tool_use", CALL), RAN, STOPPED], "tool-call aborted"),
    ([*reply("a", None, ANSWER, requestRef="r")], "aborted"),
    ([*reply("a", None, ANSWER, output=1)], "unknown"),
    ([*reply("a", "end_turn", ANSWER, output=500)], "eos+output-lost"),
    (reply("a", "end_turn", THOUGHT | {"thinking": ""}, ANSWER, output=500), "eos"),
    (reply("a", "end_turn", ANSWER, output=500, apiBlockIndex=1), "eos"),
    ([*reply("a", "tool_use", CALL, output=9), RAN, *reply("a", "tool_use", CALL)], "tool-call"),
    ([*reply("a", "model_context_window_exceeded", ANSWER), OVER], "context-limit"),
    ([*reply("a", "refusal", ANSWER), remark("API Error: it was refused.")], "aborted"),
    ([remark("Request timed out", isApiErrorMessage=True)], "connection-lost"),
    ([*unmetered("a", ANSWER), remark("API Error: The response stalled.")], "connection-lost"),
    ([remark("API Error: Request was aborted.")], "aborted"),
    ([*unmetered("a", CALL), RAN, result(is_error=True, result="Down.")], "tool-call error"),
    ([user("It had no visible output.", isMeta=True), *WHOLE], "unknown+no-answer eos"),
    ([*unmetered("a", ANSWER), result(stop_reason="end_turn")], "eos"),
    ([*unmetered("a", ANSWER), OVER, result(stop_reason="stop_sequence", is_error=True)], "length"),
    ([result(stop_reason="max_tokens")], "length"),
    ([result(is_error=True, result=f"API Error: 400 {TOO_LONG}")], "error"),
    (
        [
            event("message_start", message=unmetered("a", ANSWER)[0]["message"] | {"content": []}),
            *unmetered("a", ANSWER),
            event("message_delta", delta={"stop_reason": "max_tokens"}, usage={"output_tokens": 9}),
        ],
        "length",
    ),
    (
        [
            *unmetered("a", THOUGHT),
            *unmetered("b", THOUGHT, parent_tool_use_id="c"),
            *unmetered("a", ANSWER),
            *unmetered("b", ANSWER, parent_tool_use_id="c"),
            OVER,
        ],
        "length unknown",
    ),
]


def entry(kind, /, **payload):
    return {"timestamp": "2026-01-01T10:00:00Z", "type": kind, "payload": payload}


def said(kind, **payload):
    return entry("event_msg", type=kind, **payload)


def usage(output=20):
    return {"input_tokens": 980, "output_tokens": output, "reasoning_output_tokens": 2}


def count(so_far=1):
    totals = {name: so_far * tokens for name, tokens in usage().items()}
    return said("token_count", info={"total_token_usage": totals, "last_token_usage": usage()})


def failure(message):
    return said("task_complete", error={"message": message})


BEGUN, DONE = said("task_started", model_context_window=9500), said("task_complete")
THINKS = entry("response_item", type="reasoning", content=[{"text": "Hm."}])
ANSWERS = entry("response_item", type="message", role="assistant", content=[{"text": "Five."}])
CALLS = entry("response_item", type="function_call", name="run", arguments="{}")
OUTPUT = entry("response_item", type="function_call_output", output="b")
USED = entry("token_usage_record", usage=usage())
ABORTED = said("turn_aborted", reason="interrupted")
INCOMPLETE = "Incomplete response returned, reason: max_output_tokens"
DROPPED = "stream disconnected before completion: Transport error: network error"
TURN, TURN_DONE = {"type": "turn.started"}, {"type": "turn.completed", "usage": usage(900)}
MESSAGE = {"type": "item.completed", "item": {"type": "agent_message", "text": "Five."}}
CODEX = [
    (
        [BEGUN, THINKS, CALLS, CALLS, USED, OUTPUT, count(), THINKS, ANSWERS, USED, DONE],
        "tool-call eos",
    ),
    ([THINKS, CALLS, count(), OUTPUT, count(), THINKS, ANSWERS, count(2)], "tool-call eos"),
    (
        [count(), THINKS, CALLS, OUTPUT, CALLS, OUTPUT, count(), count(2), THINKS, ANSWERS],
        "tool-call eos",
    ),
    ([THINKS, ANSWERS, count(), count(2), entry("compacted")], "eos"),
    ([BEGUN, THINKS, USED, count(), failure(INCOMPLETE)], "length+no-answer"),
    (
        [said("task_started", model_context_window=950), THINKS, ANSWERS, USED, DONE],
        "context-limit",
    ),
    ([BEGUN, THINKS, CALLS, USED, OUTPUT, count(), failure(TOO_LONG)], "tool-call error"),
    ([BEGUN, ANSWERS, said("token_count"), THINKS, ANSWERS, USED, DONE], "connection-lost eos"),
    ([BEGUN, ANSWERS, said("token_count"), failure(DROPPED)], "connection-lost"),
    ([BEGUN, ANSWERS, failure("stream closed before response.completed")], "no-finish-reason"),
    ([BEGUN, said("error", message="Down."), failure("Down.")], "error"),
    ([BEGUN, THINKS, CALLS, OUTPUT, failure(TOO_LONG)], "tool-call error"),
    ([BEGUN, count(5), ABORTED], "aborted"),
    (
        [
            BEGUN,
            THINKS,
            CALLS,
            USED,
            entry("response_item", type="f_output", output="git aborted"),
            ABORTED,
        ],
        "tool-call aborted",
    ),
    (
        [
            BEGUN,
            THINKS,
            CALLS,
            USED,
            entry("response_item", type="f_output", output="aborted"),
            ABORTED,
        ],
        "tool-call",
    ),
    (
        [BEGUN, THINKS, ANSWERS, entry("token_usage_record", usage=usage(500)), DONE],
        "eos+output-lost",
    ),
    ([ANSWERS], "unknown"),
    (
        [
            entry("session_meta", subagent_history_start_ordinal=3),
            entry("session_meta") | {"ordinal": 1},
            CALLS | {"ordinal": 2},
            *(each | {"ordinal": 3} for each in (BEGUN, THINKS, ANSWERS, USED, DONE)),
            entry("session_meta") | {"ordinal": 0},
            *(each | {"ordinal": 1} for each in (THINKS, ANSWERS, count())),
        ],
        "eos eos",
    ),
    ([{"type": "thread.started"}, TURN, MESSAGE, MESSAGE, TURN_DONE] * 2, "eos eos"),
    (
        [TURN, {"type": "error", "message": f"Reconnecting ({DROPPED})"}, MESSAGE, TURN_DONE],
        "connection-lost eos",
    ),
    (
        [
            TURN,
            {"type": "error", "message": INCOMPLETE},
            {"type": "turn.failed", "error": {"message": INCOMPLETE}},
        ],
        "length",
    ),
]


def told(report):
    choices = report["choices"]
    return " ".join("+".join([c["ending"], *(f["flag"] for f in c["flags"])]) for c in choices)


@pytest.mark.parametrize(("entries", "expected"), CLAUDE_CODE + CODEX)
def test_each_ending(explain, entries, expected):
    report = explain(lines(*entries))
    assert (told(report), report["unreadable"], report["unanswered"]) == (expected, 0, 0)


@pytest.mark.parametrize("entries", [[remark(f"API Error: 400 {TOO_LONG}")], [failure(TOO_LONG)]])
def test_a_prompt_that_is_too_long_gets_the_servers_own_words(explain, entries):
    [choice] = explain(lines(*entries), exit=7)["choices"]
    assert choice["evidence"] == "the error is 'The maximum context length is 64 tokens.'"
    assert "--max-model-len" in choice["fix"]


def test_the_counts_show_a_cut_that_codex_took_as_complete(explain):
    saved = lines(BEGUN, THINKS, ANSWERS, USED, DONE)
    assert told(explain(saved, exit=0)) == "eos"
    assert told(explain(saved, "--max-model-len", "1000", exit=7)) == "context-limit"


@pytest.mark.parametrize(
    "entries",
    [[BEGUN, ANSWERS], [TURN], [{"type": "system", "subtype": "init", "session_id": "s"}, *WHOLE]],
)
def test_a_transcript_that_stops_in_mid_turn_fails_the_gate(explain, entries):
    assert "mid-turn" in explain(lines(*entries), exit=7)["warnings"][0]


def test_only_damaged_lines_are_unreadable(explain):
    others = [{"type": "file-history-snapshot"}, {"type": "new"}, entry("world_state")]
    report = explain(lines(*others, *WHOLE, chat()) + '{"type": "assistant", "mess', exit=7)
    assert (report["total"], [each["line"] for each in report["unreadable_lines"]]) == (2, [7])


def test_a_folder_with_subagents_forks_and_sessions_that_were_left(cli, home):
    home.write("p/one.jsonl", lines(*WHOLE))
    home.write(
        "p/one/subagents/agent-a.jsonl", lines(*reply("a", "max_tokens", ANSWER, agentId="a"))
    )
    home.write("p/one/subagents/agent-a.meta.json", '{"agentType": "any"}')
    forked = [each | {"sessionId": "t"} for each in (*WHOLE, *reply("b", "tool_use", CALL))]
    home.write("p/two.jsonl", lines(*forked))
    left = home.write("p/three.jsonl", lines(user("Add.")))
    home.write("p/00000000-0000-4000-8000-000000000000.jsonl", "")
    report = cli("explain", home.root / "p", "--json", exit=7).json()
    assert (report["endings"], report["unreadable"]) == ({"eos": 1, "length": 1, "tool-call": 1}, 0)
    cli("explain", home.root / "p/one.jsonl", left, exit=0)
    assert "holds none" in cli("explain", left, exit=2).stderr


def test_replies_are_not_held_for_ever():
    transcript = claude_code.ClaudeCodeTranscript()
    entries = [reply(str(n), "end_turn", ANSWER)[0] for n in range(1000)]
    found = [each for entry in entries for each in transcript.read(1, entry)]
    assert len(found) == 1000 - claude_code.HELD


@settings(max_examples=400)
@given(st.data(), st.sampled_from([None, True, -1, 1.5, "", "x", [], [[]], [7], {}, {"a": 1}]))
def test_a_wrong_type_anywhere_spoils_no_later_line(data, wrong):
    entries = json.loads(json.dumps(data.draw(st.sampled_from(CLAUDE_CODE + CODEX))[0]))
    *parents, last = data.draw(st.sampled_from([p for p in paths_in(entries) if len(p) > 1]))
    target = entries
    for key in parents:
        target = target[key]
    target[last] = wrong
    summary, saved = Summary(keep=9), io.StringIO(lines(*entries, chat(stop="END")))
    explain_all("saved", read_file("saved", saved), OutsideEvidence(), summary)
    assert summary.endings["stop-string"] >= 1
