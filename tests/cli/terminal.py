"""A command in a real terminal, whose screen can be read back."""

import subprocess
from contextlib import contextmanager

from tests.support.processes import wait_until

# The shell outlives a Ctrl-C, to show how the command ended.
_THEN_STAY = 'trap : INT; echo before; "$@"; echo "exit $?"; exec sleep 600'


class Tmux:
    def __init__(self, home):
        self.home = home

    def __call__(self, *words):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", self.home.root / "tmux", *words]
        env = self.home.environ({"COLUMNS": None, "LINES": None, "TMUX": None, "LANG": "C.UTF-8"})
        return subprocess.check_output(list(map(str, command)), env=env, text=True)

    def screen(self):
        return self("capture-pane", "-p")

    def showing(self, wanted, timeout=30):
        """Wait for text, or for a function of the screen to be true. Return the screen."""
        matches = wanted if callable(wanted) else lambda screen: wanted in screen
        try:
            return wait_until(lambda: matches(screen := self.screen()) and screen, timeout)
        except AssertionError:
            raise AssertionError(f"No {wanted!r} on the screen:\n{self.screen()}") from None

    def resize(self, columns, lines):
        self("resize-window", "-x", columns, "-y", lines)


@contextmanager
def in_terminal(home, *words):
    tmux = Tmux(home)
    command = ["sh", "-c", _THEN_STAY, "sh", *home.command(*words)]
    tmux("new-session", "-d", "-x", 80, "-y", 24, *command)
    try:
        yield tmux
    finally:
        tmux("kill-server")


def row(screen, label):
    return next((line for line in screen.splitlines() if line.startswith(f"  {label}")), "")
