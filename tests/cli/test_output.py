"""Messages reach a narrow terminal, or a log, with none of their text lost."""

import sys

import pytest

from modelctl.cli import output
from modelctl.errors import BadInput

PROSE = "The folder /a/path/that/is/longer/than/the/terminal/is/wide holds no weights."
COMMAND = "Launch it afresh: modelctl restart qwen --max-model-len 32K"


@pytest.fixture
def printed(capsys, monkeypatch):
    def lines(message, hint=None, *, terminal):
        monkeypatch.setenv("COLUMNS", "30")
        monkeypatch.setenv("TTY_COMPATIBLE", "0")  # no colour
        monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
        output.console.cache_clear()
        output.report_error(BadInput(message, hint), as_json=False)
        return capsys.readouterr().err.splitlines()

    return lines


def test_a_log_gets_each_message_on_one_line(printed):
    assert printed(PROSE, COMMAND, terminal=False) == [f"error: {PROSE}", f"hint: {COMMAND}"]


def test_a_terminal_gets_commands_whole(printed):
    assert printed(COMMAND, PROSE, terminal=True) == [f"error: {COMMAND}", f"hint: {PROSE}"]


def test_a_terminal_gets_prose_wrapped(printed):
    lines = printed(PROSE, terminal=True)
    assert max(map(len, lines)) <= 30
    assert "".join(lines).replace(" ", "") == f"error: {PROSE}".replace(" ", "")
