"""The ledger, and the `usage` command that reads it."""

import csv
import logging
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from datetime import datetime

import pytest

from modelctl import paths
from modelctl.records import usage
from modelctl.records.usage import FIGURES, Ledger
from tests.cli.json_keys import assert_documented
from tests.support.processes import wait_until

HOUR, DAY = 3600, 86_400
WHOLE = dict(zip(FIGURES, (100, 16, 5, 20, 1), strict=True))
NOW = datetime(2027, 3, 10, 12, 7, 30).timestamp()


@pytest.fixture
def spend(monkeypatch):
    """Stop the clock, and add requests at chosen times before it."""
    monkeypatch.setattr(usage, "_SHORTEST_PAUSE_SECONDS", 0)
    monkeypatch.setattr(time, "time", lambda: NOW)

    def add(key, server="qwen", ago=0, figures=WHOLE):
        ledger = Ledger(paths.state_dir(server), logging.getLogger("ledger"))
        with monkeypatch.context() as earlier:
            earlier.setattr(time, "time", lambda: NOW - ago)
            ledger.add(key, server, usage.of_request(figures))
            if writer := ledger._writer:
                writer.join()
        return ledger.path

    return add


def requests(cli, *words):
    rows = cli("usage", *words, "--json", exit=0).json()["rows"]
    groups = (" ".join(filter(None, (row["key"], row["server"], row["day"]))) for row in rows)
    return dict(zip(groups, (row["requests"] for row in rows), strict=True))


def test_groups_combine(cli, spend):
    spend("bob", ago=DAY)
    for key, server in [("alice", "qwen"), ("alice", "llama"), ("bob", "qwen")]:
        spend(key, server)
    assert requests(cli) == {"alice": 2, "bob": 2}
    assert requests(cli, "--by", "server") == {"llama": 1, "qwen": 3}
    assert requests(cli, "--by", "day") == {"2027-03-09": 1, "2027-03-10": 3}
    both = {"alice llama": 1, "alice qwen": 1, "bob qwen": 2}
    assert requests(cli, "--by", "key", "--by", "server") == both
    assert requests(cli, "--by", "server,key") == both
    result = cli("usage", "--json").json()
    assert_documented("usage", result)
    assert [result["rows"][0][figure] for figure in FIGURES] == [200, 32, 10, 40, 2]


@pytest.mark.parametrize(
    ("since", "inside", "outside"),
    [
        ("10s", 10, 11),
        ("1h", HOUR, HOUR + 1),
        ("1h30m", 1.5 * HOUR, 1.5 * HOUR + 1),
        ("1d", DAY, DAY + 60),
        ("today", 12 * HOUR + 450, 12 * HOUR + 451),
        ("7d", 7 * DAY, 7 * DAY + 900),
        ("52w", 364 * DAY, 364 * DAY + 900),
    ],
)
def test_a_period_begins_where_it_should(cli, spend, since, inside, outside):
    spend("out", ago=outside)
    spend("in", ago=inside)
    spend("in")
    assert requests(cli, "--since", since.replace("today", "2027-03-10")) == {"in": 2}


def test_old_detail_goes_and_the_total_stays(cli, spend):
    for ago in (500 * DAY, 3 * DAY, 3 * DAY - 100, 0):
        path = spend("alice", ago=ago)
    with closing(sqlite3.connect(path)) as ledger:
        kept = ledger.execute("SELECT span, count(*) FROM usage GROUP BY span").fetchall()
    assert dict(kept) == {0: 1, 1: 1, 60: 1, 900: 2}
    assert requests(cli) == {"alice": 4}


def test_an_unknown_figure_is_never_zero(cli, spend):
    spend("alice", "far", figures={})
    spend("bob", "far", figures={})
    spend("bob", figures=WHOLE | {"thinking_tokens": None})
    result = cli("usage", "--json").json()
    alice, bob = result["rows"]
    assert [alice[figure] for figure in FIGURES] == [None] * 5
    assert (bob["output_tokens"], bob["without_output_tokens"]) == (20, 1)
    assert [note.partition(".")[0] for note in result["notes"]] == [
        "Tokens are unknown for 2 requests to far",
        "Thinking tokens are unknown for 1 request to qwen",
    ]
    shown = cli("usage")
    assert " ".join(shown.stdout.splitlines()[2].split()) == "bob 2 100+ 16+ unknown 20+ 1+"
    assert "include_usage" in shown.stderr


def test_csv_cells_stay_text(cli, spend):
    spend('=1+1,"x"', figures={"prompt_tokens": 1234})
    [row] = csv.DictReader(cli("usage", "--csv").stdout.splitlines())
    assert (row["key"], row["prompt_tokens"], row["output_tokens"]) == ('\'=1+1,"x"', "1234", "")


@pytest.mark.parametrize("words", ["--by model", "--since soon", "--csv --json"])
def test_bad_options(cli, words):
    cli("usage", *words.split(), exit=2)


def test_it_outlasts_the_removal_of_its_server_and_of_a_namesake(cli, home, spend, monkeypatch):
    monkeypatch.setattr(usage, "KEPT_DAYS", 10**6)  # the files' own times are not the clock's
    for _ in range(2):
        home.write(home.server_file("qwen"), 'model = "Org/Model"')
        spend("alice")
        cli("remove", "qwen", exit=0)
    assert not paths.state_dir("qwen").exists()
    assert requests(cli, "--by", "key,server") == {"alice qwen": 2}


def test_a_damaged_ledger_is_reported_and_then_set_aside(cli, spend):
    spend("alice", "llama")
    path = spend("bob")
    path.write_bytes(b"not a database" * 100)
    result = cli("usage", "--json", exit=1).json()
    assert [row["key"] for row in result["rows"]] == ["alice"]
    assert str(path) in result["warnings"][0]
    spend("carol")
    assert requests(cli) == {"alice": 1, "carol": 1}
    assert path.with_suffix(".damaged").exists()


def test_what_cannot_be_written_is_kept_until_it_can(cli, home, caplog):
    blocker = home.write(paths.state_dir("qwen") / usage.FOLDER_NAME, "")
    ledger = Ledger(blocker.parent, logging.getLogger("ledger"))
    try:
        ledger.add("alice", "qwen", usage.of_request(WHOLE))
        wait_until(lambda: caplog.messages)
        ledger.add("alice", "qwen", usage.of_request(WHOLE))
    finally:
        blocker.unlink()
    wait_until(lambda: requests(cli) == {"alice": 2})
    assert caplog.text.count("not being saved") == 1


WRITER = """
import logging, pathlib, sys
from modelctl.records import usage
ledger = usage.Ledger(pathlib.Path(sys.argv[1]), logging.getLogger())
for _ in range(500):
    ledger.add("alice", "qwen", usage.of_request({}))
"""


@pytest.mark.slow
def test_processes_share_a_ledger_and_write_before_they_exit(cli):
    command = [sys.executable, "-c", WRITER, paths.state_dir("qwen")]
    assert [each.wait() for each in [subprocess.Popen(command) for _ in range(4)]] == [0] * 4
    assert requests(cli) == {"alice": 2000}
