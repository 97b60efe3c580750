"""The recorder inside a stand-in application, for what a real server cannot be made to do."""

import asyncio
import logging
import threading
import time
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from modelctl.plugin import recorder, recorder_middleware
from modelctl.plugin.admitted import AdmittedRequest
from modelctl.plugin.recorder_middleware import RecordEndings
from modelctl.plugin.recorder_runs import RETRIES_HEADER, FollowRuns
from modelctl.records import record, run_log
from modelctl.records.record import Row
from tests.support.processes import wait_until

pytestmark = pytest.mark.slow

RUN = "0123456789abcdef"
ROUTE = "/v1/completions"
PATH = run_log.prefix(RUN) + ROUTE
PARAMS = SimpleNamespace(
    output_kind=SimpleNamespace(name="FINAL_ONLY"), max_tokens=2, logprobs=0, prompt_logprobs=None
)
CUT = SimpleNamespace(index=0, token_ids=[7, 8], finish_reason="length", stop_reason=None)
OUTPUT = SimpleNamespace(prompt_token_ids=[1, 2, 3], outputs=[CUT])


class Application:
    def __init__(self, output=OUTPUT, reported_id="id", *, in_background=False):
        self.state = SimpleNamespace(engine_client=SimpleNamespace(generate=self.generate))
        self.output, self.reported_id, self.in_background = output, reported_id, in_background
        self.delivered = []

    async def generate(self, prompt, sampling_params, request_id):
        await asyncio.sleep(0.05 * self.in_background)
        recorder.recorder().finished(self.reported_id, "length", 3, 2)
        yield self.output

    async def consume(self):
        async for output in self.state.engine_client.generate("", PARAMS, "id"):
            self.delivered.append(output)

    async def __call__(self, scope, receive, send):
        scope["state"]["request_metadata"] = SimpleNamespace(request_id="id")
        self.path, self.task = scope["path"], asyncio.create_task(self.consume())
        if not self.in_background:
            await self.task
        await send({"type": "http.response.start", "status": 200})


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.setenv(recorder.FOLDER_VARIABLE, str(tmp_path))
    monkeypatch.setenv(recorder.SETTINGS_VARIABLE, "a")
    monkeypatch.setattr(recorder_middleware, "LINGER_SECONDS", 0.005)
    monkeypatch.setattr(recorder_middleware, "logger", logging.getLogger("recorder"))
    recorder.recorder.cache_clear()
    path = run_log.path_of(tmp_path, RUN)
    path.parent.mkdir()
    path.touch()
    yield path
    recorder.recorder.cache_clear()


def post(application, middleware=None, path=PATH, **scope):
    async def ignore(_message):
        pass

    async def request():
        given = {"method": "POST", "path": path, "headers": [], "app": application, **scope}
        await FollowRuns(middleware or RecordEndings(application))(given, None, ignore)
        while recorder.recorder()._calls:  # each is closed a little after its reply
            await asyncio.sleep(0.001)

    asyncio.run(request())


def rows_in(log):
    reader, rows = run_log.RunLogReader(log), []
    wait_until(lambda: rows.extend(reader.new_rows()) or not reader.unfinished)
    return [row[1:4] for row in rows]


@pytest.mark.parametrize(
    "options",
    [{"reported_id": ""}, {"in_background": True}],
    ids=["statistics-with-no-request-id", "background-response"],
)
def test_a_choice_is_recorded_once(log, tmp_path, options):
    post(Application(**options))
    assert rows_in(log) == [("max-tokens", 3, 2)]
    assert len(record.read(tmp_path / record.FILE_NAME)) == 1


@pytest.mark.parametrize(
    ("said", "included", "answered"),
    [(" \nQ:", False, False), (" \nQ:", True, True), ("5 Q:", False, True)],
)
def test_an_empty_answer_shows_with_no_reasoning_markers(
    log, monkeypatch, said, included, answered
):
    asked = {"skip_special_tokens": True, "min_tokens": 0, "include_stop_str_in_output": included}
    for name, value in asked.items():
        monkeypatch.setattr(PARAMS, name, value, raising=False)
    recorder.recorder().decode = lambda tokens, **_: bytes(tokens).decode()
    stop = {"token_ids": list(said.encode()), "finish_reason": "stop", "stop_reason": "Q:"}
    output = SimpleNamespace(prompt_token_ids=[1], outputs=[SimpleNamespace(index=0, **stop)])
    post(Application(output))
    assert rows_in(log) == [("stop-string", 1, 4)]
    [row] = record.read(log.parents[1] / record.FILE_NAME)
    assert (row.answered, row.thinking_tokens) == (answered, None)


def test_a_rejection_is_dated_by_its_reply(log, tmp_path):
    replied = []

    async def rejecting(scope, receive, send):
        await send({"type": "http.response.start", "status": 400})
        asyncio.get_running_loop().call_soon(lambda: replied.append(time.time()))

    post(Application(), RecordEndings(rejecting))
    assert rows_in(log) == [("rejected", 0, 0)]
    assert record.read(tmp_path / record.FILE_NAME, since=replied[0]) == []


def test_an_output_that_cannot_be_read_is_still_delivered_and_counted(log, caplog):
    application = Application(output="of a later release")
    post(application)
    post(application)
    assert application.delivered == ["of a later release"] * 2
    assert rows_in(log) == [("max-tokens", 3, 2)] * 2
    assert caplog.text.count("no longer being recorded") == 1


@pytest.mark.parametrize("root", ["/llm", "/v1", "/modelctl"])
@pytest.mark.parametrize("behind_a_proxy", [False, True])
def test_the_prefix_comes_off_under_any_root_path(log, root, behind_a_proxy):
    application = Application()
    post(application, path=root * behind_a_proxy + PATH, root_path=root)
    assert (application.path, len(rows_in(log))) == (root + ROUTE, 1)


@pytest.mark.parametrize(("headers", "rejected"), [([], 1), ([(RETRIES_HEADER, b"1")], 0)])
def test_the_gates_refusal_counts_unless_it_will_be_retried(log, headers, rejected):
    async def closed_gate(scope, receive, send):
        await send({"type": "http.response.start", "status": 503})

    post(None, closed_gate, headers=headers)
    assert rows_in(log) == [("rejected", 0, 0)] * rejected


def test_an_unknown_run_is_served_and_makes_no_file(log):
    log.unlink()
    application = Application()
    post(application)
    assert (application.delivered, list(log.parent.iterdir())) == ([OUTPUT], [])


def test_a_full_disk_shows_as_dropped_rows(log):
    log.unlink()
    log.symlink_to("/dev/full")
    run_log.begin(log)
    reader = run_log.RunLogReader(log)
    assert not log.is_symlink()
    assert (reader.new_rows(), reader.dropped) == ([], True)


def test_each_limit_warns_once_a_minute():
    alarm = recorder.CutAlarm()
    rows = [(0, "max-tokens"), (1, "max-tokens"), (2, "context-limit"), (3, "eos")]
    first, second, other, whole = (alarm.warning_for(Row(*row, 10, 20)) for row in rows)
    assert "max_tokens" in first
    assert "--max-model-len 30" in other
    assert (second, whole) == (None, None)
    assert "1 more" in alarm.warning_for(Row(61, "max-tokens", 10, 20))


def test_a_stalled_disk_drops_rows_and_says_so_once(monkeypatch, caplog):
    monkeypatch.setattr(recorder, "MAX_WAITING_WRITES", 2)
    monkeypatch.setattr(recorder, "logger", logging.getLogger("recorder"))
    disk, thaw = recorder.BackgroundWriter(), threading.Event()
    for _ in range(10):
        disk.submit(thaw.wait)
    assert caplog.text.count("too slow") == 1
    thaw.set()


def answering(status, body=b""):
    async def application(_scope, _receive, send):
        logging.getLogger("uvicorn.access").warning("a line")
        await send({"type": "http.response.start", "status": status})
        await send({"type": "http.response.body", "body": body})

    return application


def reasons_in(folder):
    recorder.recorder()._disk.waiting.join()
    return [row.reason for row in record.read(folder / record.FILE_NAME)]


def test_a_rejection_is_recorded_with_its_reason(log, tmp_path):
    body = b'{"error": {"message": "required needs --tool-call-parser to be set"}}'
    post(Application(), RecordEndings(answering(400, body)), ROUTE)
    assert reasons_in(tmp_path) == ["tools-off"]


def test_wrong_keys_are_recorded_but_cannot_flood_the_record(log, tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "MOST_STRANGERS_AN_HOUR", 2)
    for _ in range(3):
        post(Application(), answering(401), ROUTE)
    assert reasons_in(tmp_path) == ["wrong-key"] * 2


@pytest.mark.parametrize(("headers", "lines"), [([], 1), ([(b"x-modelctl-probe", b"1")], 0)])
def test_only_a_probe_is_left_out_of_the_access_log(log, caplog, headers, lines):
    post(Application(), answering(200), "/v1/models", method="GET", headers=headers)
    assert caplog.messages.count("a line") == lines


@pytest.mark.parametrize(("hangs", "outcome"), [(True, "error"), (False, "connection-lost")])
def test_a_request_that_a_hang_ended_is_not_blamed_on_its_client(log, hangs, outcome):
    async def waiting(_scope, receive, _send):
        await receive()

    async def gate(scope, _receive, _send):
        async def disconnect():
            if hangs:
                await request.fail()
            return {"type": "http.disconnect"}

        request = AdmittedRequest(scope, disconnect, AsyncMock(), ROUTE)
        await RecordEndings(waiting)(scope, request.receive, request.send)

    post(Application(), gate, type="http")
    assert rows_in(log) == [(outcome, 0, 0)]
