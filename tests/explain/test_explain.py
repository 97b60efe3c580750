"""The command: the files that it takes, what it prints and how it exits."""

import io
import json
import os
import time
from contextlib import ExitStack, nullcontext
from subprocess import PIPE, Popen

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modelctl.cli.explain import command
from modelctl.cli.period import parse_time
from modelctl.errors import BadInput
from modelctl.explain import documents, files
from modelctl.explain.batch import OutsideEvidence, Summary, explain_all
from modelctl.explain.exchanges import read_file
from tests.explain.samples import (
    anthropic,
    calling,
    chat,
    chunk,
    completion,
    lines,
    model_output,
    paths_in,
    responses,
    sse,
)

PAIR = [chat(), chat("length")]
DONE = "[DONE]"
ERROR = {"error": {"message": "The engine died."}}
USAGE = {"usage": {"prompt_tokens": 4, "completion_tokens": 1}}
RESPONSE_BEGUN = {"type": "response.created", "response": responses("in_progress")}
MESSAGE_BEGUN = {"type": "message_start", "message": anthropic(None)}


def batch_line(custom_id, body, status=200):
    return {
        "custom_id": custom_id,
        "response": {"status_code": status, "body": body},
        "error": None,
    }


@pytest.mark.parametrize(
    "content",
    [
        lines(*PAIR),
        "\ufeff" + lines(*PAIR).replace("\n", "\r\n\r\n"),
        "".join(map(json.dumps, PAIR)),
        f"# a run\n```json\n{lines(*PAIR)}```\n",
        json.dumps(PAIR),
        json.dumps(PAIR, indent=2),
        json.dumps(PAIR, indent="\t"),
        "\n".join(json.dumps(each, indent=4) for each in PAIR),
        "[" + ",".join(json.dumps(each, indent=1) for each in PAIR) + "]",
        lines(*({"request": {}, "response": each} for each in PAIR)),
        lines(*({"response": json.dumps(each)} for each in PAIR)),
        lines(*(batch_line(str(n), each) for n, each in enumerate(PAIR))),
        sse(chunk(content="a"), chunk("stop"), DONE, chunk("length"), DONE),
        sse(chunk("stop"), chunk("length", id="b")),
        sse(chunk(content="a"), chunk("length", index=1), chunk("stop"), DONE),
        lines(chunk(content="a"), chunk("stop"), chunk("length", id="b")),
    ],
)
def test_every_container_gives_the_same_counts(explain, content):
    report = explain(content, exit=7)
    assert (report["total"], report["unreadable"]) == (2, 0)
    assert report["endings"] == {"eos": 1, "length": 1}


@pytest.mark.parametrize(
    ("events", "ending"),
    [
        ([chunk(content="a")], "connection-lost"),
        ([chunk(content="a") | USAGE], "connection-lost"),
        ([chunk(content="a"), DONE], "no-finish-reason"),
        ([completion("a", None), DONE], "no-finish-reason"),
        ([chunk(content="a"), {"choices": []} | USAGE], "no-finish-reason"),
        ([RESPONSE_BEGUN, DONE], "no-finish-reason"),
        ([RESPONSE_BEGUN, RESPONSE_BEGUN | {"type": "response.completed"}], "no-finish-reason"),
        ([RESPONSE_BEGUN, {"type": "response.incomplete", "response": {"output": []}}], "length"),
        ([MESSAGE_BEGUN, {"type": "message_stop"}], "no-finish-reason"),
        ([MESSAGE_BEGUN, DONE], "no-finish-reason"),
        ([chunk(content="a"), ERROR, DONE], "error"),
        ([chunk("stop", content="a"), ERROR, DONE], "error"),
        ([RESPONSE_BEGUN], "connection-lost"),
        ([{"type": "response.completed", "response": responses("incomplete")}], "length"),
        ([MESSAGE_BEGUN], "connection-lost"),
        ([MESSAGE_BEGUN, ERROR], "error"),
    ],
)
def test_a_stream_is_judged_by_its_final_event(explain, events, ending):
    assert explain(": ping\n" + sse(*events), exit=7)["endings"] == {ending: 1}


@pytest.mark.parametrize(
    ("arguments", "last", "cut"),
    [("{}", [DONE], False), ('{"a": ', [DONE], True), ("", [DONE], True), ("{}", [], True)],
)
def test_a_whole_call_in_a_stream_that_the_server_closed_is_not_cut(explain, arguments, last, cut):
    call = {"index": 0, "function": {"name": "f", "arguments": arguments}}
    report = explain(sse(chunk(tool_calls=[call]), *last), exit=7)
    assert report["flags"] == ({"cut-tool-call": 1} if cut else {})
    assert ("timeout" in report["choices"][0]["fix"]) == (not last)


def test_each_done_closes_only_its_own_stream(explain):
    a, b = chunk(content="1"), chunk(content="2", id="b")
    for events, endings in [
        ([a, b, DONE], ["connection-lost", "no-finish-reason"]),
        ([a, DONE, b], ["no-finish-reason", "connection-lost"]),
        ([a, b, chunk("stop"), b, DONE], ["eos", "connection-lost"]),
        ([a, b, chunk("stop"), b, DONE, DONE], ["eos", "no-finish-reason"]),
    ]:
        assert [each["ending"] for each in explain(sse(*events))["choices"]] == endings


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        ('{"choices": [{"message": "cut', "cut short"),
        ('{"choices": [', "cut short"),
        ("INFO done", "not JSON"),
        (str(chat()), "Python repr"),
        ("42", "not a JSON object"),
        ('{"score": 1}', "not a chat"),
        ('{"choices": [7]}', "expected an object"),
        ('{"choices": [{"text": "a"}]}', "--since"),
        ('{"a":' * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_line_is_located_and_the_rest_is_read(explain, bad, reason):
    report = explain(lines(chat()) + bad + "\n" + lines(chat()), exit=7)
    assert (report["total"], report["unreadable"]) == (2, 1)
    [where] = report["unreadable_lines"]
    assert where["line"] == 2
    assert reason in where["reason"]


@pytest.mark.parametrize("indent", [None, 1])
def test_an_oversized_response_is_skipped(explain, monkeypatch, indent):
    monkeypatch.setattr(documents, "MAX_CHARACTERS", 1000)
    report = explain(json.dumps(chat(padding=[0] * 900), indent=indent) + "\n" + lines(chat()))
    assert (report["total"], report["unreadable"]) == (1, 1)
    assert "the limit" in report["unreadable_lines"][0]["reason"]


@pytest.mark.parametrize(
    ("content", "cause"), [("", "empty"), (lines(chat()).encode("utf-16"), "UTF-16")]
)
def test_a_file_with_no_response_is_bad_input(explain, content, cause):
    assert cause in explain(content, exit=2)["error"]["message"]


def test_failed_batch_lines_are_errors(explain):
    failed = {"custom_id": "b", "response": None, "error": {"message": "expired"}}
    report = explain(lines(batch_line("a", None, status=400), failed), exit=7)
    assert report["endings"] == {"error": 2}
    assert [choice["custom_id"] for choice in report["choices"]] == ["a", "b"]


def test_requests_are_matched_by_custom_id(explain, home):
    asked = [{"custom_id": id, "body": {"max_tokens": n}} for id, n in (("b", 99), ("a", 20))]
    saved = lines(batch_line("a", chat("length")), batch_line("b", chat("length")))
    report = explain(saved, "--request", home.write("in.jsonl", lines(*asked)))
    assert [choice["ending"] for choice in report["choices"]] == ["max-tokens", "length"]


@pytest.mark.parametrize(
    ("requests", "cause"), [(lines({}, {}), "custom_id"), (lines(chat()), "not a request")]
)
def test_unusable_requests_are_refused(explain, home, requests, cause):
    report = explain(lines(chat()), "--request", home.write("in.jsonl", requests), exit=2)
    assert cause in report["error"]["message"]


def test_the_context_is_written_as_for_vllm(explain):
    cut = lines(chat("length", prompt=24, output=1000))
    assert explain(cut, "--max-model-len", "1K")["endings"] == {"context-limit": 1}
    assert "--max-model-len" in explain(cut, "--max-model-len", "0", exit=2)["error"]["message"]


def test_a_server_that_never_ran_gives_its_context_but_no_record(explain, cli, home):
    home.write(home.server_file("q"), 'model = "a/b"\n[vllm]\nmax-model-len = 30\n')
    assert explain(lines(chat("length")), "--server", "q")["endings"] == {"context-limit": 1}
    assert "no record" in cli("explain", "--server", "q", "--since", "1h", exit=3).stderr


def test_advice_alone_does_not_fail_the_gate(explain):
    greedy = {"request": {"temperature": 0}, "response": chat(reasoning="Hm")}
    assert explain(lines(greedy), exit=0)["flags"] == {"greedy-decoding": 1}


@pytest.mark.parametrize(("cut", "warned"), [(1, False), (2, True)])
def test_a_batch_leads_with_its_summary(cli, home, cut, warned):
    path = home.write("run.jsonl", lines(*[chat()] * (100 - cut), *[chat("length")] * cut))
    result = cli("explain", path, exit=7)
    assert result.stdout.startswith("100 responses\n")
    assert "run.jsonl:100" in result.stdout
    assert ("distort an evaluation" in result.stderr) == warned


def test_all_lists_every_choice(explain):
    assert explain(lines(*[chat()] * 30))["choices"] == []
    assert len(explain(lines(*[chat()] * 30), "--all")["choices"]) == 30


def test_standard_input_and_text_that_looks_like_markup(home):
    shown = home.run("explain", input=lines(chat(stop="[/red]\x1b\ud800"))).stdout
    assert r"'[/red]\x1b\ud800'" in shown


@pytest.mark.parametrize(("word", "ago"), [("90m", 5400), ("2 hours ago", 7200), ("1d", 86400)])
def test_spans_of_time(word, ago):
    assert time.time() - parse_time(word) == pytest.approx(ago, abs=30)


def test_dates_and_what_is_not_one(cli):
    assert parse_time("1970-01-02T00:00Z") == 86400
    assert parse_time("9:30") > parse_time("today") > parse_time("yesterday")
    assert "as a time" in cli("explain", "--since", "01/02/2026", exit=2).stderr


WHOLE = [chat(stop="a", thought=3), calling("{}"), responses(), anthropic(), chunk("stop")]
WHOLE += [{"type": "response.completed", "response": responses()}, batch_line("a", chat())]
WHOLE += [{"request": {"max_tokens": 1, "tools": [{}], "stop_token_ids": [1]}, "response": chat()}]
WHOLE += [
    {"index": 0, "model_output": model_output(calls=[{"function": "f"}])},
    {
        "version": 2,
        "eval": {},
        "samples": [{"events": [{"event": "model", "output": model_output()}]}],
    },
    {
        "doc_id": 0,
        "resps": [["a"]],
        "arguments": {"gen_args_0": {"arg_0": "", "arg_1": {"until": ["a"]}}},
    },
    {"prompt": "a", "prompt_token_ids": [1], "outputs": completion()["choices"]},
    {"generated_texts": ["a"], "errors": [""], "output_lens": [1]},
    {"custom_id": "a", "result": {"type": "succeeded", "message": anthropic()}},
    {"type": "chunk", "chunk": chunk("stop", function_call={"name": "f"})},
]


@settings(max_examples=300)
@given(st.data(), st.sampled_from([None, True, -1, 1.5, "", "x", [], [[]], {}, {"a": 1}]))
@pytest.mark.slow
def test_a_wrong_type_anywhere_is_accounted_for(data, wrong):
    holder = [json.loads(json.dumps(data.draw(st.sampled_from(WHOLE))))]
    *parents, last = data.draw(st.sampled_from(list(paths_in(holder))[1:]))
    target = holder
    for key in parents:
        target = target[key]
    target[last] = wrong
    summary = Summary(keep=1)
    explain_all(
        "saved", read_file("saved", io.StringIO(lines(*holder))), OutsideEvidence(), summary
    )
    assert summary.total + summary.unreadable >= 1


def test_the_chunks_of_a_completion_saved_one_to_a_line_are_one_response(explain):
    parts = [completion("Fi", None), completion("ve", None), completion(".", "stop")]
    saved = [part | {"id": "a"} for part in parts] + [completion() | {"id": "b"}] * 2
    assert explain(lines(*saved), exit=0)["endings"] == {"eos": 3}


def test_a_request_with_no_response_fails_the_gate(explain, home):
    asked = home.write("in.jsonl", lines(*({"custom_id": name, "body": {}} for name in "abc")))
    answers = [batch_line(name, chat()) for name in "acb"]
    assert explain(lines(*answers), "--request", asked, exit=0)["unanswered"] == 0
    report = explain(lines(*answers[:2]), "--request", asked, exit=7)
    assert report["unanswered"] == 1
    assert "'b'" in report["warnings"][0]


def test_a_closed_standard_input_is_nothing_to_explain(monkeypatch):
    monkeypatch.setattr("sys.stdin", None)
    with pytest.raises(BadInput, match="nothing to explain"):
        command()
    with pytest.raises(BadInput, match="closed"):
        command(["-"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("writer", "said"),
    [
        (None, "no record"),
        (["sleep", "600"], "no record"),
        (["true"], "no record"),
        (["cat"], "context-limit"),
    ],
)
def test_a_server_alone_waits_only_for_a_command_that_may_answer(
    cli, home, monkeypatch, writer, said
):
    home.write(home.server_file("q"), 'model = "a/b"\n[vllm]\nmax-model-len = 30\n')
    monkeypatch.setattr(files, "SILENT_SECONDS", 0)
    reading, writing = os.pipe()
    with ExitStack() as stack:
        monkeypatch.setattr("sys.stdin", stack.enter_context(os.fdopen(reading)))
        held = stack.enter_context(os.fdopen(writing, "w"))
        if writer:
            feeder = stack.enter_context(Popen(writer, stdin=PIPE, stdout=held, text=True))
            stack.callback(feeder.kill)
            held.close()
        if writer == ["true"]:
            feeder.wait()

        def answer_once_it_is_read(name):
            feeder.communicate(lines(chat("length")))
            return files.responses_in(name)

        monkeypatch.setattr("modelctl.cli.explain.responses_in", answer_once_it_is_read)
        assert said in cli("explain", "--server", "q").output


@pytest.mark.parametrize(("source", "exit"), [(None, 3), (os.devnull, 3), ("saved", 7)])
def test_a_server_alone_reads_its_record_unless_a_file_is_redirected(
    cli, home, monkeypatch, source, exit
):
    home.write(home.server_file("q"), 'model = "a/b"\n')
    home.write("saved", lines(chat("length")))
    with (home.root / source).open() if source else nullcontext() as stdin:
        monkeypatch.setattr("sys.stdin", stdin)
        cli("explain", "--server", "q", exit=exit)


def test_a_span_longer_than_the_clock_means_everything():
    assert parse_time("99999d") == parse_time(None)


@pytest.mark.parametrize("indent", [None, 2])
def test_an_array_that_is_cut_between_two_responses_is_unreadable(explain, indent):
    whole = json.dumps([chat(), chat()], indent=indent)
    assert explain(whole, exit=0)["total"] == 2
    report = explain(whole.removesuffix("]"), exit=7)
    assert (report["total"], report["unreadable"]) == (2, 1)
