"""Inspect's logs, in both of its formats."""

import io
import json
import sys
import tracemalloc
from functools import partial

import pytest

from modelctl.explain.exchanges import read_file
from tests.explain.samples import chat, model_output

if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile

HEADER = {"version": 2, "status": "success", "eval": {}, "plan": {"config": {"max_tokens": 20}}}


def event(*output, **fields):
    return {
        "event": "model",
        "config": {"max_tokens": 20},
        "output": model_output(*output),
        **fields,
    }


def sample(*events, id=1, epoch=1, **fields):
    return {"id": id, "epoch": epoch, "events": events, "score": float("nan"), **fields}


def as_json(*samples, indent=None, **header):
    return json.dumps(HEADER | header | {"samples": samples}, indent=indent)


def as_eval(*samples, **header):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_ZSTANDARD) as archive:
        for each in samples:
            archive.writestr(f"samples/{each['id']}_epoch_{each['epoch']}.json", json.dumps(each))
        archive.writestr("header.json", json.dumps(HEADER | header))
    return packed.getvalue()


@pytest.fixture(params=[as_eval, as_json, partial(as_json, indent=2)])
def log(request):
    return request.param


def test_each_epoch_and_turn_is_judged_by_the_logs_own_limit(explain, log):
    saved = log(sample(event()), sample(event("max_tokens", ""), event(), epoch=2))
    report = explain(saved, exit=7)
    assert (report["endings"], report["flags"]) == ({"eos": 2, "max-tokens": 1}, {"no-answer": 1})
    assert report["choices"][1]["custom_id"] == "sample 1, epoch 2"


@pytest.mark.parametrize(
    ("saved", "endings"),
    [
        (sample(error={"message": "HTTP 400"}), {"error": 1}),
        (sample(event(), error={"message": "A tool failed"}), {"eos": 1, "error": 1}),
        (sample(event("unknown", error="Timed out"), event()), {"eos": 1}),
        (sample(event(), event("max_tokens", origin="scorer")), {"eos": 1}),
        (sample(event(), {"event": "span_begin", "type": "scorers"}, event("unknown")), {"eos": 1}),
        (sample(event(), {"event": "step", "type": "scorer"}, event("unknown")), {"eos": 1}),
        (sample(transcript={"events": [event("length"), event()]}), {"max-tokens": 1, "eos": 1}),
        (sample(limit={"type": "time"}), {"aborted": 1}),
        (sample(event(), limit={"type": "message"}), {"eos": 1}),
        (sample(event("model_length"), limit={"type": "context"}), {"context-limit": 1}),
        (sample(output=model_output("max_tokens")), {"max-tokens": 1}),
        (sample(event("unknown", call={"response": chat("repetition")})), {"repetition": 1}),
    ],
)
def test_how_a_sample_ended(explain, saved, endings):
    assert explain(as_json(saved))["endings"] == endings


def test_stop_strings_and_long_texts_are_taken_from_the_log(explain, log):
    stopped = sample(event("stop", "", config={"stop_seqs": ["So"]}))
    leaked = sample(event("stop", "attachment://a1"), id=2, attachments={"a1": "<tool_call>{}"})
    flags = explain(log(stopped, leaked), exit=7)["flags"]
    assert flags.keys() == {"stop-in-reasoning", "no-answer", "malformed-tool-call"}


def test_a_run_that_did_not_finish_or_kept_no_samples_is_no_pass(explain, log):
    explain(log(sample(event())), exit=0)
    assert "cancelled" in explain(log(sample(event()), status="cancelled"), exit=7)["warnings"][0]
    assert "no samples" in explain(log(), exit=2)["error"]["message"]


def test_a_rejection_is_shown_without_the_request_that_inspect_puts_first(explain):
    message = repr(RuntimeError(f"\nRequest:\n{json.dumps(HEADER, indent=9)}\n\nToo long."))
    [failed] = explain(as_json(sample(error={"message": message})), exit=7)["choices"]
    assert "Too long." in failed["evidence"]
    assert "Request" not in failed["evidence"]


def test_a_log_with_its_keys_sorted_and_a_sample_on_its_own(explain):
    cut = sample(output=model_output("max_tokens"))
    header = {"plan": {}, "eval": {"model_generate_config": {"max_tokens": 20}}, "results": {}}
    saved = json.dumps(json.loads(as_json(cut, **header)), sort_keys=True)
    assert explain(saved, exit=7)["endings"] == {"max-tokens": 1}
    assert explain(json.dumps(cut), exit=7)["endings"] == {"length": 1}


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_a_sample_that_was_run_again_counts_once(explain):
    assert explain(as_eval(sample(event("max_tokens")), sample(event())), exit=0)["total"] == 1


def test_a_json_log_that_is_cut_short_is_no_pass(explain):
    report = explain(as_json(sample(event()), sample(event()))[:-40], exit=7)
    assert (report["total"], report["unreadable"]) == (1, 1)


@pytest.mark.parametrize("damage", [lambda b: b[:-30], lambda b: b[:70] + bytes(20) + b[90:]])
def test_a_damaged_archive_is_refused(explain, damage):
    assert explain(damage(as_eval(sample(event()))), exit=2)["error"]["code"] == "damaged-archive"


def test_a_sample_past_the_limit_is_refused(explain, monkeypatch):
    monkeypatch.setattr("modelctl.explain.files.MAX_CHARACTERS", 2**20)
    refusal = explain(as_eval(sample(event(), input="a" * 2**20)), exit=2)["error"]
    assert "1 MiB, the limit" in refusal["message"]


def test_a_json_log_is_held_a_sample_at_a_time():
    file = io.StringIO(as_json(*[sample(event(), input="a" * 50_000)] * 200))
    tracemalloc.start()
    count = sum(1 for _ in read_file("log", file))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 200
    assert peak < 2_000_000
