"""Gzipped files and folders."""

import gzip
import json
import subprocess
import sys

import pytest

from tests.explain.samples import chat, lines

PACKED = gzip.compress(lines(chat(), chat("length")).encode())


def test_gzip_from_a_file_and_from_a_pipe(explain):
    command = [sys.executable, "-m", "modelctl", "explain", "--json"]
    piped = json.loads(subprocess.run(command, input=PACKED, capture_output=True).stdout)
    assert piped["endings"] == explain(PACKED, exit=7)["endings"] == {"eos": 1, "length": 1}


@pytest.mark.parametrize("damaged", [PACKED[:-9], PACKED[:30] + bytes(9) + PACKED[39:]])
def test_damaged_gzip_is_refused(explain, damaged):
    assert explain(damaged, exit=2)["error"]["code"] == "damaged-archive"


def test_gzip_that_unpacks_past_the_limit_is_refused(explain):
    bomb = gzip.compress(b"\n" * 2**22) * 1000
    assert explain(bomb, exit=2)["error"]["code"] == "too-large"


def test_a_folder_passes_over_scores_but_not_over_damage(cli, home):
    folder = home.write("run/model/a.jsonl", lines(chat())).parents[1]
    (folder / "b.jsonl.gz").write_bytes(gzip.compress(lines(chat()).encode()))
    home.write("run/results.json", '{"accuracy": 1}')
    home.write("run/eval.log", "INFO done\n")
    report = cli("explain", folder, "--json", exit=0).json()
    assert report["total"] == 2
    assert "results.json" in report["notes"][0]
    for damaged in ("", lines(chat())[:30]):
        home.write("run/c.jsonl", damaged)
        assert cli("explain", folder, "--json", exit=7).json()["unreadable"] == 1


def test_a_folder_with_no_response_is_bad_input(cli, home):
    folder = home.write("run/results.json", '{"accuracy": 1}').parent
    assert "no file in this folder" in cli("explain", folder, exit=2).stderr


def test_an_array_on_one_line_may_be_longer_than_any_response(explain, monkeypatch):
    monkeypatch.setattr("modelctl.explain.documents.MAX_CHARACTERS", 100_000)
    assert explain(json.dumps([chat()] * 2000) + lines(chat()), exit=0)["total"] == 2001
