"""A real interactive shell on a pseudo-terminal, with completion installed as a user would."""

import os
import pty
import re
import select
import shutil
import subprocess
import termios
import time
from contextlib import contextmanager

PROMPT = "ready>"
CTRL_U = "\x15"
# The `modelctl` that the shell finds. A TAB that ran it would show in the same file.
RECORDER = '#!/bin/sh\nprintf "%s\\0" "$@" >> "$HOME/arguments"\necho "has run"\n'


class Terminal:
    def __init__(self, descriptor, home):
        self.descriptor = descriptor
        self.home = home

    def type(self, keys, until):
        """Return what the shell wrote, once that holds the pattern `until`."""
        os.write(self.descriptor, keys.encode())
        written, deadline = b"", time.monotonic() + 60
        while not re.search(until.encode(), written, re.DOTALL):
            waiting = max(0, deadline - time.monotonic())
            assert select.select([self.descriptor], [], [], waiting)[0], f"No {until}: {written}"
            written += os.read(self.descriptor, 65536)
        return written.decode(errors="replace")

    def completed(self, line):
        """The arguments that modelctl gets when `line`, which holds a TAB, is typed and entered."""
        recorded = self.home.root / "arguments"
        recorded.unlink(missing_ok=True)
        self.type(f"modelctl {line}\r", until=f"has run.*{PROMPT}")
        return recorded.read_text().split("\0")[:-1]


@contextmanager
def interactive(shell, home, *, setup=None, env=None):
    """`setup` replaces the lines that `completion --install` says to add."""
    advice = home.run("completion", shell, "--install").stdout.splitlines()
    advised = "\n".join(line for line in advice if line.startswith("  "))
    options = _configure(shell, home, advised if setup is None else setup)
    home.write("bin/modelctl", RECORDER).chmod(0o755)
    path = f"{home.root / 'bin'}:{os.defpath}"
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (50, 200))
    with subprocess.Popen(
        ["setsid", "--ctty", shutil.which(shell), *options],
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        cwd=home.root,
        env=home.env | {"PATH": path, "TERM": "xterm", "LANG": "C.UTF-8"} | (env or {}),
    ) as process:
        os.close(theirs)
        try:
            terminal = Terminal(ours, home)
            terminal.type("", until=PROMPT)
            yield terminal
        finally:
            process.kill()
            os.close(ours)


def _configure(shell, home, setup):
    if shell == "bash":
        return ["--rcfile", home.write(".bashrc", f"PS1='{PROMPT} '\n{setup}\n"), "-i"]
    if shell == "zsh":
        # compinit asks before it trusts a folder that others may write to, and CI images have some.
        trusting = "alias compinit='compinit -u'"
        home.write(".zshrc", f"PS1='{PROMPT} '\n{trusting}\n{setup}\n")
        return ["--no-globalrcs", "-i"]
    for folder in (".local/share", ".cache"):  # or fish would first parse every manual page
        (home.root / folder / "fish/generated_completions").mkdir(parents=True, exist_ok=True)
    prompt = f"function fish_prompt; echo '{PROMPT} '; end"
    home.write(".config/fish/config.fish", f"{prompt}\nset fish_autosuggestion_enabled 0\n{setup}")
    return ["-i"]
