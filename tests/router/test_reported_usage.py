"""The usage that replies report, in each API's shape."""

import json

import pytest

from modelctl.router.reported_usage import estimated_output, estimated_prompt, figures_in

DETAILED = {
    "prompt_tokens": 30,
    "completion_tokens": 9,
    "prompt_tokens_details": {"cached_tokens": 16},
    "completion_tokens_details": {"reasoning_tokens": 4},
}
PLAIN = {"prompt_tokens": 30, "completion_tokens": 9, "prompt_tokens_details": None}
RESPONSE = {
    "object": "response",
    "incomplete_details": {"reason": "max_output_tokens"},
    "usage": {
        "input_tokens": 30,
        "output_tokens": 9,
        "input_tokens_details": {"cached_tokens": 16},
        "output_tokens_details": {"reasoning_tokens": 4},
    },
}
INPUT = {"input_tokens": 10, "cache_read_input_tokens": 16, "cache_creation_input_tokens": 4}
START = {"type": "message_start", "message": {"usage": INPUT | {"output_tokens": 1}}}
DELTA = {"delta": {"stop_reason": "max_tokens"}, "usage": {"output_tokens": 9}}
UNKNOWN = (None,) * 5


def choices(*endings, text=""):
    listed = [{"index": n, "text": text, "finish_reason": each} for n, each in enumerate(endings)]
    return {"choices": listed, "usage": None}


def events(documents):
    return "".join(f"data: {json.dumps(each)}\n\n" for each in documents).encode()


# name: a reply's beginning, its end, and its prompt, cached, thinking and output tokens and cuts
CASES = {
    "chat": ([choices("length", "stop", "length") | {"usage": DETAILED}], [], (30, 16, 4, 9, 2)),
    "asked": ([choices(None)], [choices("stop"), {"usage": PLAIN}], (30, None, None, 9, 0)),
    "not-asked": ([choices(None)], [choices("length")], (None, None, None, None, 1)),
    "several-choices": ([choices(None)], [choices(None, "stop")], UNKNOWN),
    "hung-up": ([choices(None)], [choices(None)], UNKNOWN),
    "responses": ([{"usage": None}], [{"response": RESPONSE}], (30, 16, 4, 9, 1)),
    "messages": ([START], [DELTA], (30, 16, None, 9, 1)),
    "messages-hung-up": ([START], [], (30, 16, None, None, None)),
    "embeddings": ([{"usage": {"prompt_tokens": 8, "total_tokens": 8}}], [], (8, None, 0, 0, 0)),
    "rerank": ([{"usage": {"total_tokens": 8}}], [], (8, None, 0, 0, 0)),
    "quoted": ([choices(None, text=json.dumps({"usage": PLAIN}))], [], UNKNOWN),
    "no-counts": ([{"usage": {"prompt_tokens": -1, "completion_tokens": 10**30}}], [], UNKNOWN),
}


@pytest.mark.parametrize("case", CASES)
def test_figures(case):
    beginning, end, expected = CASES[case]
    assert tuple(figures_in(events(beginning), events(end)).values()) == expected


def test_a_reply_that_was_cut_within_its_usage():
    assert tuple(figures_in(b'\xff{"usage": {"prompt_tokens": 3', b"").values()) == UNKNOWN


def test_estimates_go_by_text_and_not_by_an_images_bytes_or_an_events_frame():
    image = json.dumps({"url": "data:image/png;base64," + "iVBO" * 10**5}).encode()
    assert estimated_prompt(b"word" * 500) == 500
    assert 1000 < estimated_prompt(image) < 1020
    assert estimated_output(length=100 * 230, events=100) == 100
    assert estimated_output(length=2 * 256 + 4000, events=2) == 1000
