"""How `exec` runs a command and judges rows. test_real_runs.py has it against a real server."""

import json
import signal
import subprocess
import sys
from dataclasses import replace

import pytest

from modelctl.cli import exec as verb
from modelctl.client import Client, Endpoint
from modelctl.records import run_log
from modelctl.records.record import Row
from modelctl.router import discovery
from modelctl.servers.definition import store
from modelctl.servers.responses import harness, runs
from modelctl.servers.responses.run_report import judge_run
from tests.cli.stand_in import stand_in

ROUTER = Client(Endpoint("127.0.0.1", 8), "secret")
WHOLE, CUT = Row(1, "eos", 9, 9, 3, False, True, False), Row(1, "max-tokens", 9, 16)


@pytest.fixture
def execute(cli, home, monkeypatch):
    """Run `exec`, with `serve(log)` playing the server's part. Return the result and the report."""
    home.write(home.server_file("q"), 'model = "Org/Model"\non_demand = true')
    monkeypatch.chdir(home.root)
    monkeypatch.setattr(runs, "LAST_ROWS_SECONDS", 0.05)
    monkeypatch.setattr(discovery, "client", lambda: ROUTER)

    def run(serve, *words, exit):
        def served(*args):
            [log] = home.root.rglob("runs/*")
            serve(log)
            return harness.run_harness(*args)

        monkeypatch.setattr(verb, "run_harness", served)
        report = home.root / "report.json"
        result = cli("exec", "--report", report, *words, exit=exit)
        assert not list(home.root.rglob("runs/*"))
        return result, json.loads(report.read_text() or "null")

    return run


def answering(*rows):
    def serve(log):
        for row in rows:
            run_log.begin(log)
            run_log.end(log, [row])

    return serve


@pytest.mark.parametrize(
    ("share", "exit"), [("0", 7), ("0.069", 7), ("0.07", 0), ("7%", 0), ("1", 0)]
)
def test_a_share_can_be_tolerated(execute, share, exit):
    serve = answering(*[WHOLE] * 93, *[CUT] * 7)
    _, report = execute(serve, "--tolerate", share, "--", "true", exit=exit)
    assert (report["cut"], report["total"], report["passed"]) == (7, 100, not exit)


@pytest.mark.parametrize(
    "outcome", ["context-limit", "repetition", "aborted", "error", "connection-lost", "rejected"]
)
def test_each_incomplete_ending_fails_and_is_named(execute, outcome):
    _, report = execute(answering(WHOLE, Row(1, outcome)), "q", "--", "true", exit=7)
    assert report["cause"]["code"] == outcome
    assert report["cut"] + report["lost"] + report["rejected"] == 1


@pytest.mark.parametrize(
    ("serve", "code"),
    [
        (answering(), "no-requests"),
        (lambda log: (answering(WHOLE)(log), run_log.begin(log)), "rows-dropped"),
        (lambda log: (answering(WHOLE)(log), log.unlink()), "rows-dropped"),
    ],
    ids=["nothing", "a-request-with-no-rows", "no-log"],
)
def test_no_tolerance_passes_a_run_that_was_not_seen_whole(execute, serve, code):
    _, report = execute(serve, "--tolerate", "1", "--", "true", exit=7)
    assert report["cause"]["code"] == code


@pytest.mark.parametrize(
    ("outcome", "code"), [("eos", "no-answer"), ("stop-string", "stop-in-reasoning")]
)
def test_a_response_that_ended_while_thinking_fails(execute, outcome, code):
    thinking = WHOLE._replace(outcome=outcome, answered=False, ended_while_thinking=True)
    result, report = execute(answering(WHOLE, thinking), "--", "true", exit=7)
    assert (report["cause"]["code"], report["ended_while_thinking"], report["cut"]) == (code, 1, 0)
    assert "ended while thinking" in result.stderr


EMPTY = WHOLE._replace(answered=False)
STOPPED_AT_ONCE = Row(1, "stop-string", 9, 1, answered=False)
SCORED = Row(1, "scored", 9, 1)


@pytest.mark.parametrize(
    ("rows", "problems", "code"),
    [
        ([WHOLE, WHOLE, EMPTY._replace(ended_by_budget=True)], 1, "empty-after-budget"),
        ([STOPPED_AT_ONCE] * 2, 2, "all-empty"),
        ([EMPTY, SCORED], 1, "all-empty"),
        ([EMPTY, WHOLE], 0, None),
        ([EMPTY, Row(1, "tool-call", 9, 9)], 0, None),
        ([SCORED], 0, None),
    ],
)
def test_which_empty_answers_fail_a_run(execute, rows, problems, code):
    result, report = execute(answering(*rows), "--", "true", exit=7 if problems else 0)
    assert (report["problems"], (report["cause"] or {}).get("code")) == (problems, code)
    assert ("empty" in result.stderr) == (rows != [SCORED])


def test_an_earlier_bundle_that_cannot_see_answers_is_named(execute):
    result, _ = execute(answering(Row(1, "eos", 9, 9)), "--", "true", exit=0)
    assert "modelctl restart q" in result.stderr


def test_a_server_that_stopped_is_never_a_pass(cli, home):
    with stand_in(home, "one") as process:
        run = runs.HarnessRun(
            "one", runs.Destination(ROUTER, frozenset(), frozenset()), process.pid
        )
        run.path.parent.mkdir()
        run.path.touch()
        answering(WHOLE)(run.path)
        assert judge_run(run, 0, tolerate=1).exit == 0
    report = judge_run(run, 0, tolerate=1)
    assert (report.exit, report.cause.code) == (7, "server-stopped")


def test_only_the_router_option_routes_a_server_that_is_not_on_demand(cli, home, execute):
    home.write(home.server_file("q"), 'model = "Org/Model"')
    assert "q is stopped" in cli("exec", "--", "true", exit=3).stderr
    execute(answering(WHOLE), "--router", "--", "true", exit=0)


def test_the_router_option_never_goes_around_the_router(cli, home, monkeypatch):
    home.write(home.server_file("q"), 'model = "Org/Model"')
    assert "router is not running" in cli("exec", "--router", "--", "true", exit=3).stderr
    monkeypatch.setattr(discovery, "client", lambda: ROUTER)
    store.save(replace(store.load("q"), flags={"headless": True}))
    assert "does not serve q" in cli("exec", "--router", "--", "true", exit=3).stderr


@pytest.mark.parametrize(("script", "exit"), [("exit 5", 5), ("kill -KILL $$", 137)])
def test_the_commands_failure_comes_first(execute, script, exit):
    _, report = execute(answering(CUT), "--", "sh", "-c", script, exit=exit)
    assert (report["command_exit"], report["cut"]) == (exit, 1)


def test_arguments_stay_as_typed_but_for_the_url(execute, home, monkeypatch):
    monkeypatch.setenv("no_proxy", "inside.example")
    program = (
        "import json,os,sys; json.dump([sys.argv[2:], {**os.environ}], open(sys.argv[1], 'w'))"
    )
    words, seen = ["-h", "--json", "--", "$HOME", "{a}"], home.root / "seen"
    command = (sys.executable, "-c", program, seen, *words, "u={url}/chat")
    result, report = execute(answering(WHOLE), "--", *command, exit=0)
    argv, env = json.loads(seen.read_text())
    assert argv == [*words, f"u={env['OPENAI_BASE_URL']}/chat"]
    assert env["OPENAI_BASE_URL"] == f"{env['ANTHROPIC_BASE_URL']}/v1"
    assert env["no_proxy"] == "inside.example,127.0.0.1"
    assert not result.stdout
    assert "secret" not in result.stderr + json.dumps(report)


def test_a_missing_program_leaves_no_earlier_report(execute):
    execute(answering(WHOLE), "--", "true", exit=0)
    result, report = execute(answering(), "--", "no such program", exit=2)
    assert ("Cannot run" in result.stderr, report) == (True, None)


@pytest.mark.parametrize(
    "words", ["", "q", "q true", "q --", "--tolerate 5 -- true", "--report no/where -- true"]
)
def test_bad_usage(cli, home, words):
    home.write(home.server_file("q"), 'model = "Org/Model"')
    cli("exec", *words.split(), exit=2)


def test_a_server_that_cannot_record_runs_nothing(cli, home):
    with stand_in(home, "one"):
        result = cli("exec", "--", "touch", home.root / "ran", exit=3)
    assert "cannot record" in result.stderr
    assert not (home.root / "ran").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda each: each.name)
def test_signals_reach_the_command(number):
    script = "trap 'exit 9' INT TERM; echo ready; for n in $(seq 900); do sleep 0.02; done"
    program = (
        "from modelctl.servers.responses.harness import *; "
        f"exit(run_harness(['sh', '-c', {script!r}], os.environ, int))"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait(20) == 9
