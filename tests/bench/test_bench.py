"""`bench` against one stand-in server, which these tests share."""

import io
import json
import runpy
import signal
import sys
import time
from contextlib import redirect_stdout

import psutil
import pytest

from modelctl.bench.environment import VllmEnvironment
from modelctl.records import record
from modelctl.servers.launch import benches
from modelctl.servers.live import record as launches
from modelctl.servers.live import truncation
from tests.bench.conftest import SCRIPT, Bed
from tests.cli.json_keys import assert_documented
from tests.conftest import move_into
from tests.support.processes import is_alive, wait_until

pytestmark = pytest.mark.slow

KEY = "hush-hush"
OF_THE_KERNEL = "device cases admissions"


@pytest.fixture(scope="module")
def bed(module_home):
    bed = Bed(module_home())
    flags = ["--emulate", "--api-key", KEY, "--served-model-name", "nick", "--root-path", "/v1"]
    bed.home.run("start", *bed.words(*flags))
    return bed


@pytest.fixture(autouse=True)
def home(bed, monkeypatch):
    move_into(bed.home.root, monkeypatch)
    bed.reset()
    truncation.record_path("s").unlink(missing_ok=True)
    return bed.home


@pytest.fixture
def spawning(cli):
    """Runs `bench`, whose generator is a process of its own."""
    return lambda words="", exit=0: cli("bench", "--json", *words.split(), exit=exit).json()


@pytest.fixture
def bench(spawning, bed, monkeypatch):
    """Runs `bench` with its generator in this process, which is much quicker."""

    def run(_self, _title, command, *_):
        monkeypatch.setattr(sys, "argv", command)
        with redirect_stdout(io.StringIO()) as said:
            runpy.run_path(SCRIPT)["bench"]()
        return said.getvalue()

    monkeypatch.setenv("STAND_IN", str(bed.moods))
    monkeypatch.setattr(VllmEnvironment, "run", run)
    return spawning


def users(result):
    return [step["users"] for step in result["steps"]]


def test_users_double_until_a_limit_is_missed(bench, bed):
    result = bench()
    assert (users(result), result["users_served"]) == ([1, 2, 4, 8], 4)
    assert [step["tokens_per_second_each"] for step in result["steps"]] == pytest.approx(
        [120, 60, 30, 15]
    )
    assert bed.given("--num-prompts") == ["3", "6", "12", "24"]
    assert_documented("bench", result, absent=OF_THE_KERNEL)
    assert bench("--saved --min-speed 10")["users_served"] == 8
    assert bench("--saved --max-first-token 0.25")["users_served"] == 2
    assert bench("--saved --min-speed 500")["users_served"] == 0
    assert len(bed.calls()) == 4


def test_they_stop_where_the_cache_is_full(bench, bed):
    bed.mood("cache", 3 * 1280 + 100)
    result = bench()
    assert (
        users(result) == [1, 2, 3] and "Its cache holds 3 such requests at once." in result["notes"]
    )


def test_what_the_generator_is_told(spawning, bed, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    result, call = spawning("--users 2,1"), bed.calls()[0]
    assert call["env"]["OPENAI_API_KEY"] == KEY not in json.dumps([call["words"], result])
    assert KEY not in benches.path().read_text()
    assert "bundles" not in call["env"]["PYTHONPATH"] and "--ignore-eos" in call["words"]
    told = {
        "--model": "nick",
        "--tokenizer": str(bed.model.parent),
        "--endpoint": "/v1/v1/completions",
        "--header": "X-Modelctl-Probe=1",
    }
    assert {option: bed.given(option)[0] for option in told} == told
    assert len(set(bed.given("--extra-body"))) == 2  # the prefix cache's salt


def test_lengths_are_the_recorded_medians_and_fit_the_context(bench):
    def lengths(words=""):
        result = bench(f"--users 1 {words}")
        return result["prompt_tokens"], result["output_tokens"]

    def recorded(settings_id, *pairs):
        rows = [record.Row(time.time(), "eos", *pair) for pair in pairs]
        rows += [record.Row(time.time(), record.SCORED, 9, 1)] * 5
        record.append(truncation.record_path("s"), settings_id, rows)

    assert lengths("--output-tokens 1500") == (540, 1500)
    recorded("0badcafe", (4000, 9000))
    assert lengths() == (1020, 1020)
    recorded(launches.read("s").settings_id, (100, 20), (300, 700), (900, 800))
    assert (lengths(), lengths("--prompt-tokens 50")) == ((300, 700), (50, 700))


@pytest.mark.parametrize(
    "words",
    [
        *("--users 0", "--users 1,x", "--users 5000", "--min-speed nan", "--max-first-token 0"),
        *("--prompt-tokens 2000 --output-tokens 100", "--kernel --users 2", "--compare s"),
    ],
)
def test_bad_input_sends_nothing(bench, bed, words):
    assert bench(words, exit=2)["error"]["message"]
    assert not (bed.moods / "calls").exists()


def test_a_busy_server_is_refused_unless_forced(bench, bed):
    bed.mood("running", 1)
    assert "--force" in bench(exit=4)["error"]["hint"]
    assert not (bed.moods / "calls").exists()
    forced = bench("--users 1 --force")
    assert forced["steps"][0]["shared"] and "Others used it" in forced["warnings"][0]


@pytest.mark.parametrize("event", ["crowd", "visitor"])
def test_it_makes_way_for_others_who_arrive(spawning, bed, event):
    bed.mood("at-2", event)
    result = spawning(exit=4)
    assert (users(result), result["stopped"]["code"]) == ([1], "busy")
    assert users(spawning("--saved")) == [1]


def test_failures_are_counted_and_miss_the_limits(bench, bed):
    bed.mood("at-2", "some-fail")
    bed.mood("at-4", "all-fail")
    result = bench("--users 1,2,4,8", exit=7)
    assert [step["failed"] for step in result["steps"]] == [0, 1, 12]
    assert (result["failed"], result["users_served"]) == (13, 1)
    assert "13 requests failed. The first: OSError: Too many files." in result["warnings"][0]


@pytest.mark.parametrize(("event", "said"), [("crash", "is no tokenizer"), ("silent", "no result")])
def test_a_generator_that_fails_is_quoted_without_the_key(spawning, bed, event, said):
    bed.mood("at-1", event)
    message = spawning(exit=1)["error"]["message"]
    assert said in message and KEY not in message
    assert spawning("--saved", exit=3)["error"]["code"] == "no-record"


def test_outputs_that_the_server_shortens_are_reported(bench, bed):
    bed.mood("ceiling", 100)
    result = bench("--users 1")
    assert result["steps"][0]["output_tokens"] == 100
    assert "at 100 tokens, not 256" in result["warnings"][0]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interruption_leaves_nothing_running(bed, how):
    bed.mood("at-2" if how == signal.SIGINT else "at-1", "hold")
    command = bed.home.spawn("bench", env={"TMPDIR": bed.home.root})
    wait_until((bed.moods / "pid").exists, 60)
    generator = psutil.Process(int((bed.moods / "pid").read_text()))
    command.send_signal(how)
    printed, _ = command.communicate(timeout=60)
    wait_until(lambda: not is_alive(generator))
    if how == signal.SIGINT:
        assert command.returncode == 130 and "It serves at least 1 user" in printed


@pytest.mark.parametrize("columns", [40, 100])
def test_the_text_fits_its_terminal(cli, bench, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    lines = cli("bench", "--users", "1,2,8", exit=0).stdout.splitlines()
    assert max(map(len, lines)) <= columns
    marks = [(line.split("●")[1][0], line.index("●")) for line in lines if "●" in line][:3]
    assert [name for name, _ in marks] == ["1", "2", "8"]  # each slower than the last,
    assert marks == sorted(marks, key=lambda mark: mark[1])  # and more in all
    assert "It serves 2 users with a first token within 5 s" in " ".join(lines)


@pytest.mark.parametrize("damage", [("{", "["), ('"users": 1', '"users": -1'), ("60.0", "NaN")])
def test_a_damaged_store_is_named_and_replaced(bench, damage):
    bench("--users 1")
    benches.path().write_text(benches.path().read_text().replace(*damage))
    assert "is damaged" in bench("--saved", exit=1)["error"]["message"]
    assert "is damaged" in bench("--users 2")["warnings"][0]
    assert users(bench("--saved")) == [2]


def test_a_damaged_result_costs_no_other_and_its_file_is_kept(bench):
    for count in (1, 2):
        bench(f"--users {count}")
    damaged = benches.path().read_text().replace('"users": 1', '"users": "x"')
    benches.path().write_text(damaged)
    shown = bench("--saved")
    assert users(shown) == [2] and "some saved speeds are ignored" in shown["warnings"][0]
    bench("--users 3")
    assert [result.steps[0].users for result in benches.load()[0]] == [2, 3]
    assert benches.path().with_suffix(".damaged").read_text() == damaged


def test_the_store_keeps_only_the_latest(bench, monkeypatch):
    monkeypatch.setattr(benches, "MOST_KEPT", 2)
    for count in (1, 2, 3):
        bench(f"--users {count}")
    assert [result.steps[0].users for result in benches.load()[0]] == [2, 3]
