"""The reason that is kept for a rejection. The replies were written for these tests."""

import json
import time

import pytest

from modelctl.records import record
from modelctl.records.record import REJECTED, Row
from modelctl.records.rejections import REASONS, explained, reason_for
from modelctl.servers.live.truncation import record_path
from tests.cli.stand_in import launch_at

QUOTING = "1 validation error:\n {'loc': ('body', 'messages'), 'input': 'my context length'}"


@pytest.mark.parametrize(
    ("status", "error", "reason"),
    [
        (400, {"message": "auto needs --tool-call-parser"}, "tools-off"),
        (400, {"message": "max_tokens=9 is over max_model_len=8"}, "context-too-long"),
        (404, {"message": "The model `context length` does not exist."}, "unknown-model"),
        (404, {"message": "Response resp_1 not found."}, "not-found"),
        (400, {"message": "Too high.", "param": "body.top_p"}, "bad-parameter:top_p"),
        (400, {"message": "temperature must be positive"}, "bad-parameter:temperature"),
        (400, {"message": "No.", "param": "a_secret"}, "bad-parameter"),
        (400, {"message": QUOTING}, "bad-parameter:messages"),
        (400, {"message": "1 validation error:\n {'type': 'json_invalid'}"}, "bad-json"),
        (400, {"message": "1 validation error: {'loc': 'body.seed'}"}, "bad-parameter:seed"),
        (401, "Unauthorized", "wrong-key"),
        (413, "Too large", "other"),
    ],
)
def test_a_reply_gives_a_fixed_word(status, error, reason):
    assert reason_for(status, json.dumps({"error": error}).encode()) == reason


def test_every_reason_is_stored_and_can_be_worded(tmp_path):
    reasons = [None, *REASONS.values()]
    rows = [Row(float(when), REJECTED, reason=each) for when, each in enumerate(reasons)]
    record.append(tmp_path / record.FILE_NAME, "a", rows)
    assert record.read(tmp_path / record.FILE_NAME) == rows
    assert len({explained(each, "s")[0] for each in reasons}) == len(reasons)


def test_explain_names_the_reason_and_not_the_log(cli, home):
    home.write(home.server_file("one"), 'model = "m"')
    launch_at(None).save()
    rows = [Row(time.time(), REJECTED, reason=each) for each in ("tools-off", "tools-off", None)]
    record.append(record_path("one"), "settings", rows)
    words = "explain", "--server", "one", "--since", "1h"
    shown = cli(*words, exit=7).stdout
    assert "2 rejected: tools are off" in shown and "log" not in shown
    found = cli(*words, "--json", exit=7).json()["rejections"]
    assert [(each["reason"], each["count"]) for each in found] == [("tools-off", 2), (None, 1)]
