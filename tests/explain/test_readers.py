"""The files that harnesses, SDKs and curl write, in the shapes of their own source."""

import json

import pytest

from modelctl.explain import streams
from tests.explain.samples import anthropic, chat, chunk, lines, model_output, responses, sse

DONE = "[DONE]"
OK = "HTTP/1.1 200 OK\r\ndate: today\r\ncontent-type: application/json\r\n\r\n"


def lm_eval(doc, response, filter="strict", prompt=None):
    settings = {"until": ["Question:"], "max_gen_toks": 64}
    arguments = {"gen_args_0": {"arg_1": settings, "arg_0": prompt or ["[]"]}}
    return {"doc_id": doc, "arguments": arguments, "resps": [[response]], "filter": filter}


def test_lm_eval_counts_a_response_once_and_says_what_it_cannot_see(explain):
    rows = [lm_eval(n, text, each) for each in "ab" for n, text in enumerate(["5", "5", " "])]
    report = explain(lines(*rows), exit=7)
    assert (report["endings"], report["flags"]) == ({"unknown": 3}, {"no-answer": 1})
    fix = report["choices"][2]["flags"][0]["fix"]
    assert "max_gen_toks from 64" in fix
    assert "Question:" in fix
    [note] = explain(lines(*rows[:2]), exit=0)["notes"]
    assert "modelctl exec" in note


def test_lm_eval_log_likelihoods_are_not_answers(explain):
    arguments = {f"gen_args_{n}": {"arg_0": "2 + 3 =", "arg_1": f" {n}"} for n in (0, 1)}
    row = {"doc_id": 0, "arguments": arguments, "resps": [[["-1.5", "False"]]] * 2}
    assert explain(lines(row), exit=0)["endings"] == {"scored": 2}


def test_lm_eval_thinking_that_is_never_closed_unless_the_run_strips_it(cli, home):
    row = lm_eval(0, "It is", prompt="Q: 2 + 3?\nA: <think>\n")
    path = home.write("samples_sums_2026-01-01T10-00.5.jsonl", lines(row))
    assert cli("explain", path, "--json", exit=7).json()["flags"] == {"no-answer": 1}
    config = {"config": {"model_args": {"think_end_token": "</think>"}}}
    home.write("results_2026-01-01T10-00.5.json", json.dumps(config))
    cli("explain", path, exit=0)


def test_lm_eval_with_its_arguments_in_lists(explain):
    """As early releases save them, and as `simple_evaluate` returns them."""
    rows = [
        {"doc_id": 0, "arguments": [["Q", {"max_gen_toks": 8}]], "resps": [[""]]},
        {"doc_id": 1, "arguments": [["Q", " a"]], "resps": [[[-1.5, False]]]},
        {"doc_id": 2, "arguments": [["A whole text"]], "resps": [[-9.5]]},
    ]
    for saved in (rows, {"results": {}, "configs": {}, "samples": {"sums": rows}}):
        report = explain(json.dumps(saved, indent=2), exit=7)
        assert report["endings"] == {"unknown": 1, "scored": 2}
        assert "max_gen_toks from 8" in report["choices"][0]["flags"][0]["fix"]


def test_evalscope(explain):
    call = {"function": {"name": "f", "arguments": {}}, "parse_error": "Expecting value"}
    outputs = [model_output(), model_output("max_tokens", ""), model_output(calls=[call])]
    outputs += [{"choices": [], "error": "Timed out"}, None, model_output("unknown")]
    report = explain(lines(*({"index": 0, "model_output": each} for each in outputs)), exit=7)
    assert report["endings"] == {"eos": 1, "length": 1, "tool-call": 1, "error": 2, "aborted": 1}
    assert report["flags"] == {"no-answer": 1, "malformed-tool-call": 1}


def test_offline_outputs(explain):
    def output(finish, prompt="Hi", stop=None):
        one = {"text": "So.", "token_ids": [1] * 6, "finish_reason": finish, "stop_reason": stop}
        return {"request_id": "0", "prompt": prompt, "prompt_token_ids": [1] * 4, "outputs": [one]}

    saved = [output("stop"), output("length"), output("stop", "<think>\n", "\n"), output(None)]
    report = explain(json.dumps(saved), "--max-model-len", "10", exit=7)
    endings = [each["ending"] for each in report["choices"]]
    assert endings == ["eos", "context-limit", "stop-string", "connection-lost"]
    assert report["flags"] == {"stop-in-reasoning": 1, "no-answer": 1}


def test_bench_serve(explain):
    result = {"request_throughput": 1.0, "completed": 2}
    assert "--save-detailed" in explain(lines(result), exit=2)["error"]["message"]
    result |= {"generated_texts": ["5", "", ""], "errors": ["", "", "Traceback\nTimeoutError\n"]}
    report = explain(lines(result), exit=7)
    assert (report["endings"], report["flags"]) == ({"unknown": 2, "error": 1}, {"no-answer": 1})
    assert "TimeoutError" in report["choices"][2]["evidence"]


def test_anthropic_batch_results_with_their_requests(explain, home):
    results = [
        {"type": "succeeded", "message": anthropic("max_tokens")},
        {"type": "errored", "error": {"type": "error", "error": {"message": "Too long."}}},
        {"type": "expired"},
    ]
    saved = lines(*({"custom_id": str(n), "result": each} for n, each in enumerate(results)))
    asked = home.write("in.jsonl", lines({"custom_id": "0", "params": {"max_tokens": 20}}))
    report = explain(saved, "--request", asked, exit=7)
    assert report["endings"] == {"max-tokens": 1, "error": 1, "aborted": 1}


def test_the_events_of_stream_helpers(explain):
    repeat = {"type": "content.delta", "delta": "5"}
    openai = [{"type": "chunk", "chunk": chunk(content="5")}, repeat]
    openai += [{"type": "chunk", "chunk": chunk("stop")}, {"type": "content.done"}]
    assert explain(lines(*openai), exit=0)["endings"] == {"eos": 1}
    assert "every event" in explain(lines(repeat), exit=2)["error"]["message"]
    events = [
        {"type": "message_start", "message": anthropic(None)},
        {"type": "content_block_start", "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "delta": {"text": "5"}},
        {"type": "text", "text": "5", "snapshot": "5"},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
        {"type": "message_stop", "message": anthropic()},
    ]
    assert explain(lines(*events), exit=0)["endings"] == {"eos": 1}


def test_interleaved_streams_keep_their_own_endings_and_usage(explain):
    usage = {"id": "a", "choices": [], "usage": {"prompt_tokens": 4, "completion_tokens": 6}}
    events = [chunk(content="5", id=id) for id in "abc"]
    events += [chunk("stop", id="b"), chunk("length"), DONE, usage, DONE]
    report = explain(sse(*events), "--max-model-len", "10", exit=7)
    assert report["endings"] == {"context-limit": 1, "eos": 1, "connection-lost": 1}


def test_interleaved_responses_streams(explain):
    begun = [{"type": "response.created", "response": responses("queued", id=id)} for id in "ab"]
    ended = [{"type": "response.completed", "response": responses(id=id)} for id in "ab"]
    delta = {"type": "response.output_text.delta", "delta": "5"}
    assert explain(lines(*begun, delta, ended[0], delta, ended[1]), exit=0)["total"] == 2


def test_interleaved_anthropic_streams_are_told_apart_by_the_helpers_last_event(explain):
    begun = [{"type": "message_start", "message": anthropic(None, id=id)} for id in "ab"]
    deltas = [{"type": "message_delta", "delta": {"stop_reason": "end_turn"}}] * 2
    ended = [{"type": "message_stop", "message": anthropic(id=id)} for id in "ab"]
    assert explain(lines(*begun, *deltas, *ended), exit=0)["endings"] == {"eos": 2}


def test_finished_streams_are_not_held_for_ever():
    held = streams.OpenStreams()
    closed = [each for n in range(1000) for each in held.add(n, chunk("stop", id=str(n)))]
    assert len(closed) == 1000 - streams.AWAITING_USAGE


def test_an_event_over_several_data_lines(explain):
    spread = json.dumps(chunk("stop", content="5"), indent=1).replace("\n", "\n: hi\ndata: ")
    assert explain(sse(spread, DONE), exit=0)["endings"] == {"eos": 1}
    report = explain(sse(spread[:-1], chunk("stop", content="5")), exit=7)
    assert (report["total"], report["unreadable"]) == (1, 1)


@pytest.mark.parametrize(
    ("saved", "endings"),
    [
        (OK + json.dumps(chat(), indent=1), {"eos": 1}),
        ("HTTP/1.1 100 Continue\r\n\r\n" + (OK + json.dumps(chat())) * 2, {"eos": 2}),
        ("HTTP/2 200 \nvia: x\n\n" + sse(chunk("length"), DONE), {"length": 1}),
        (
            "HTTP/1.1 502 Bad Gateway\n\n<html>\n</html>\n" + OK + lines(chat()),
            {"error": 1, "eos": 1},
        ),
        ("HTTP/1.1 500 Oops\n\n" + lines(chat()), {"error": 1}),
        (OK + OK + lines(chat(content="See HTTP/1.1 404")), {"connection-lost": 1, "eos": 1}),
    ],
)
def test_curl_with_its_headers(explain, saved, endings):
    report = explain(saved)
    assert (report["endings"], report["unreadable"]) == (endings, 0)
