"""The record's file, and what `status` counts in it."""

import struct
from concurrent.futures import ThreadPoolExecutor
from zlib import crc32

import pytest
from prometheus_client.samples import Sample

from modelctl import paths
from modelctl.records import record
from modelctl.records.record import Row
from modelctl.servers.live.truncation import record_path, truncation


@pytest.fixture
def path():
    paths.state_dir("q").mkdir(parents=True)
    return record_path("q")


def test_the_file_stops_growing_and_keeps_the_latest(path, monkeypatch):
    monkeypatch.setattr(record, "CAPACITY", 10)
    record.append(path, "a", [Row(n, "eos") for n in range(1, 11)])
    full = path.stat().st_size
    record.append(path, "a", [Row(n, "eos") for n in range(11, 26)])
    assert path.stat().st_size == full
    assert [row.time for row in record.read(path)] == list(range(16, 26))
    assert record.oldest_kept(path) == 16


def test_rows_are_chosen_by_settings_and_time(path):
    record.append(path, "a", [Row(1, "eos"), Row(2, "max-tokens")])
    record.append(path, "b", [Row(3, "max-tokens")])
    record.append(path, "a", [Row(4, "eos")])
    assert [row.time for row in record.read(path, "a", since=2)] == [2, 4]
    counts = {outcome: n for outcome, n in record.count(path, "a").items() if n}
    assert counts == {"eos": 2, "max-tokens": 1}


def test_the_first_format_is_read_beside_the_current_one(path):
    rows = [(crc32(b"a"), 4, 1.0, 10, 20), (crc32(b"b"), 0, 2.0, 1, 2)]
    stored = struct.pack("<Q", 2) + b"".join(struct.pack("<IIdII", *row) for row in rows)
    path.with_name("endings-v1.bin").write_bytes(stored)
    old = Row(1, "max-tokens", 10, 20, None, None, None, None)
    assert record.read(path, "a") == [old]
    assert truncation("q", "a", None).ended_while_thinking is None

    new = Row(3, "eos", 5, 6, 4, False, False, True)
    record.append(path, "a", [new])
    assert record.read(path, "a") == [old, new]
    found = truncation("q", "a", None)
    assert (found.finished, found.cut, found.ended_while_thinking) == (2, 1, 1)
    assert path.with_name("endings-v1.bin").read_bytes() == stored


def test_writers_do_not_overwrite_each_other(path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: record.append(path, "a", [Row(n, "eos")]), range(400)))
    assert [row.time for row in record.read(path)] == list(range(400))


def test_half_a_row_is_ignored_then_replaced(path):
    record.append(path, "a", [Row(1, "eos")])
    path.write_bytes(path.read_bytes() + b"\xff" * 9)
    assert len(record.read(path)) == 1
    record.append(path, "a", [Row(2, "eos")])
    assert record.read(path) == [Row(1, "eos"), Row(2, "eos")]


@pytest.mark.parametrize(("cut", "warnings"), [(1, 0), (2, 1)])
def test_status_warns_above_one_percent(path, cut, warnings):
    record.append(path, "a", [Row(1, "eos")] * (100 - cut) + [Row(1, "context-limit")] * cut)
    found = truncation("q", "a", None)
    assert (found.finished, found.cut_by_context, found.cut_by_max_tokens) == (100, cut, 0)
    assert len(found.warnings) == warnings


def test_prometheus_cannot_say_which_limit():
    samples = [
        Sample("vllm:request_success_total", {"finished_reason": reason, "engine": engine}, count)
        for reason, count in (("stop", 45), ("length", 5))
        for engine in "01"
    ]
    found = truncation("q", "a", samples)
    assert (found.finished, found.cut) == (100, 10)
    assert (found.cut_by_context, found.abandoned) == (None, None)
    assert "context or max_tokens" in found.warnings[0]
    assert truncation("q", "a", None).finished is None
