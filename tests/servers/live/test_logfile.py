"""Following a log that nothing masked as it was written."""

import pytest

from modelctl.servers.live import logfile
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

    monkeypatch.setattr(logfile.time, "sleep", grow)
    assert cli("logs", "one", "--follow").stdout.split() == ["401", "for", "********", "50%"]


@pytest.mark.parametrize("text", [b"", b"one\n", b"one\nhalf a li"])
def test_without_following_nothing_is_held_back(tmp_path, text):
    (tmp_path / "log").write_bytes(text)
    assert b"".join(logfile.lines(tmp_path / "log", last=None, follow=False)) == text
