"""Writing a log in parts, and reading and following it."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from modelctl.servers.live import log_filter, logfile
from tests.cli.stand_in import launch_at


def test_a_secret_that_is_written_in_two_pieces_is_masked(cli, home, monkeypatch):
    home.write(home.server_file("one"), 'model = "m"')
    launch_at(None, env={"HF_TOKEN": "hush-quiet"}).save()
    path = home.write(logfile.path_of("one"), "401 for hush-")
    pieces = ["quiet\n", "50%\r"]

    def grow(_seconds):
        if not pieces:
            raise KeyboardInterrupt
        with path.open("a") as log:
            log.write(pieces.pop(0))

    monkeypatch.setattr(logfile, "time", SimpleNamespace(sleep=grow))
    assert cli("logs", "one", "--follow").stdout.split() == ["401", "for", "********", "50%"]


@pytest.mark.parametrize("text", [b"", b"one\n", b"one\nhalf a li"])
def test_without_following_nothing_is_held_back(tmp_path, text):
    (tmp_path / "log").write_bytes(text)
    assert b"".join(logfile.lines(tmp_path / "log", last=None, follow=False)) == text


@pytest.fixture
def write(home, monkeypatch):
    """Write numbered lines to the log of `one`, in parts of ten lines."""
    monkeypatch.setattr(log_filter, "PART_BYTES", 40)
    home.write(home.server_file("one"), 'model = "m"')
    log = log_filter.RotatingLog(home.write(logfile.path_of("one"), ""))
    return lambda numbers: [log.write(b"%03d\n" % number) for number in numbers]


def numbers(text):
    return list(map(int, text.split()))


def test_a_long_log_keeps_its_beginning_and_its_end(cli, write):
    write(range(95))
    kept = [*range(10), *range(70, 95)]
    assert numbers(cli("logs", "one").stdout) == numbers(logfile.tail("one")) == kept
    assert numbers(cli("logs", "one", "-n", "12").stdout) == kept[-12:]
    assert numbers(logfile.head("one")) == kept[:10]
    assert "Lines are missing" in cli("logs", "one").stderr

    logfile.rotate("one")
    assert logfile.head("one") == ""
    assert numbers(cli("logs", "one", "--previous").stdout) == kept
    logfile.note("one", "next")
    logfile.rotate("one")
    assert cli("logs", "one", "--previous").stdout == "modelctl: next\n"


@pytest.mark.parametrize(("end", "lost"), [(71, []), (105, range(50, 80))])
def test_following_repeats_no_line_and_loses_none_in_silence(cli, write, monkeypatch, end, lost):
    bursts = [range(15, 18), range(18, 45), range(45, 50), range(50, end), []]

    def grow(_seconds):
        if not bursts:
            raise KeyboardInterrupt
        write(bursts.pop(0))

    write(range(15))
    monkeypatch.setattr(logfile, "time", SimpleNamespace(sleep=grow))
    followed = cli("logs", "one", "--follow")
    assert numbers(followed.stdout) == [number for number in range(end) if number not in lost]
    assert followed.stderr.count("Lines are missing") == bool(lost)


def test_a_deleted_log_begins_again(write):
    write([1])
    logfile.path_of("one").unlink()
    write([2])
    assert numbers(logfile.tail("one")) == [2]


def test_the_filter_outlasts_a_full_disk_and_a_line_with_no_end():
    text = (b"x" * 65530 + b"hush-hush") * 40
    done = subprocess.run(
        [sys.executable, log_filter.__file__, "/dev/full"],
        env={log_filter.SECRETS_VARIABLE: '["hush-hush"]'},
        input=text,
        capture_output=True,
    )
    assert done.stdout == text.replace(b"hush-hush", b"********")


def test_last_words_are_awaited_from_a_filter_that_lags(home, monkeypatch):
    lagging = subprocess.Popen(
        [sys.executable, log_filter.__file__, home.write(logfile.path_of("one"), "")],
        env={log_filter.SECRETS_VARIABLE: "[]"},
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    )

    def catch_up(_seconds):
        lagging.stdin.write(b"ValueError: no luck\n")
        lagging.stdin.close()
        lagging.wait()

    with lagging:
        assert lagging.stderr.read() == b""
        monkeypatch.setattr(logfile, "time", SimpleNamespace(sleep=catch_up, monotonic=lambda: 0))
        logfile.await_last_words("one")
        assert logfile.tail("one") == "ValueError: no luck\n"
