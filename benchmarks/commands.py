"""Time the everyday commands against a bare Typer command, and a TAB in each shell.

python -m benchmarks.commands [--rounds N]

It starts one real vLLM on the emulator, in a temporary home. Commands take turns, and the fastest
of each one's runs counts: other work on the machine can only add to a time.
"""

import argparse
import os
import re
import select
import shutil
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple

import psutil

from modelctl import paths
from modelctl.servers.launch import trial_load
from modelctl.servers.live.status import STATUS_SECONDS
from modelctl.supervisors import processes
from tests.cli.shells import CTRL_U, interactive
from tests.cli.stand_in import stand_in
from tests.support.home import Home, temporary_home
from tests.support.models import tiny_model_in
from tests.support.processes import free_port

BARE = [sys.executable, "-c", "import typer; typer.run(lambda: None)"]
NAME = "tiny"
FLEET = 20
CACHED_MODELS = 100
# What is typed, and what the TAB must add.
TABS = {
    "modelctl plan": "-memory",
    "modelctl stop server-7": "-of-twenty",
    "modelctl start org42": "/model",
    "modelctl start org42/model --gpu-memory-u": "tilization",
}


class Figure(NamedTuple):
    what: str
    value: float
    limit: float
    unit: str
    detail: str

    def __str__(self) -> str:
        verdict = "met" if self.value <= self.limit else "MISSED"
        figures = f"{self.value:5.2f} {self.unit:<2}  at most {self.limit:<3g}"
        return f"{self.what:<34} {figures}  {verdict:<6}  {self.detail}"


def seconds(home: Home, command: list[str], expected: str = "") -> float:
    began = time.perf_counter()
    done = subprocess.run(command, env=home.environ(), capture_output=True, text=True, check=True)
    spent = time.perf_counter() - began
    if expected not in done.stdout:
        sys.exit(f"{command} did not print {expected!r}:\n{done.stdout}{done.stderr}")
    return spent


def against_bare(
    home: Home, line: str, when: str, expected: str, limit: float, rounds: int
) -> Figure:
    bare_command = [*BARE, "--help"] if line == "--help" else BARE
    pairs = [
        (seconds(home, home.command(*line.split()), expected), seconds(home, bare_command))
        for _ in range(rounds)
    ]
    ours, bare = map(min, zip(*pairs, strict=True))
    detail = f"{ours * 1000:.0f} ms, bare {bare * 1000:.0f} ms"
    return Figure(f"{line}{when}", ours / bare, limit, "x", detail)


def fetch(port: int, path: str) -> str | None:
    connection = HTTPConnection("127.0.0.1", port, timeout=5)
    with suppress(OSError), ExitStack() as stack:
        stack.callback(connection.close)
        connection.request("GET", path)
        reply = connection.getresponse()
        return reply.read().decode() if reply.status == 200 else None
    return None


def is_vllm() -> bool:
    """Whether the server's process has replaced itself with vLLM yet."""
    process = processes.remembered(NAME)
    return bool(process) and b"\0serve\0" in Path(f"/proc/{process.pid}/cmdline").read_bytes()


def own_time(home: Home, port: int, *words: str) -> Figure:
    """Less vLLM's time: its trial import, its exit, and from its exec to its first answer."""
    old = processes.remembered(NAME)
    began = time.perf_counter()
    command = home.spawn(*words)

    def moment(happened: Callable[[], object]) -> float:
        while not happened():
            if command.poll():
                sys.exit(command.stderr.read())
            time.sleep(0.005)
        return time.perf_counter()

    def is_importing() -> bool:
        with suppress(psutil.Error):
            children = psutil.Process(command.pid).children()
            return any(trial_load.__doc__ in word for each in children for word in each.cmdline())
        return False

    vllm = 0.0
    if old:
        importing = moment(is_importing)
        vllm += moment(lambda: not is_importing()) - importing
        signalled = moment((paths.state_dir(NAME) / "stopping").exists)
        vllm += moment(lambda: not old.alive) - signalled
    executed = moment(is_vllm)
    vllm += moment(lambda: fetch(port, "/health") is not None) - executed
    total = moment(lambda: command.poll() == 0) - began
    detail = f"{total:.1f} s, vLLM's {vllm:.1f} s"
    return Figure(f"{words[0]}, beyond vLLM's time", total - vllm, 1, "s", detail)


def fleet(home: Home, metrics: str) -> Figure:
    """Stand-ins that replay the real server's metrics. The hung one still holds its port."""
    with ExitStack() as stack:
        names = [f"server-{number}-of-twenty" for number in range(FLEET)]
        members = [stack.enter_context(stand_in(home, name, metrics)) for name in names]
        well = min(seconds(home, home.command("status"), "ready") for _ in range(3))
        members[0].send_signal(signal.SIGSTOP)
        hung = min(seconds(home, home.command("status"), "unhealthy") for _ in range(3))
    detail = f"{hung:.2f} s, {well:.2f} s with none hung"
    return Figure(f"status, one of {FLEET} hung, adds", hung - well, STATUS_SECONDS, "s", detail)


def tab(home: Home, shell: str, rounds: int) -> Figure:
    """From the key to the completion on the terminal: the median, for the slowest kind of word."""
    times: dict[str, list[float]] = {line: [] for line in TABS}
    with interactive(shell, home) as terminal:
        for line, added in list(TABS.items()) * rounds:
            terminal.type(CTRL_U + line, until="")
            while select.select([terminal.descriptor], [], [], 0.05)[0]:  # its echo is not timed
                os.read(terminal.descriptor, 65536)
            began = time.perf_counter()
            terminal.type("\t", until=re.escape(added))
            times[line].append((time.perf_counter() - began) * 1000)
    detail = f"the shell's first TAB {times[next(iter(TABS))][0]:.0f} ms"
    return Figure(f"TAB in {shell}", max(map(statistics.median, times.values())), 20, "ms", detail)


def figures(home: Home, rounds: int) -> Iterator[Figure]:
    model, port = tiny_model_in(Path(".pytest_cache/d/models").absolute()), free_port()
    yield against_bare(home, "--help", "", "plan-memory", 1.2, rounds)
    yield against_bare(home, "status", ", no servers", "no servers", 1.2, rounds)

    yield own_time(home, port, "start", str(model), f"--name={NAME}", f"--port={port}", "--emulate")
    for line in ("status", f"status {NAME} --json"):
        yield against_bare(home, line, ", live", "running", 2, rounds)
    metrics = fetch(port, "/metrics") or sys.exit("The server gave no metrics.")
    yield own_time(home, port, "clear-cache")
    home.run("stop")
    for line in ("status", f"status {NAME} --json"):
        yield against_bare(home, line, ", stopped", "stopped", 1.2, rounds)
    home.run("remove")

    yield fleet(home, metrics)
    home.env["HF_HOME"] = str(home.root / "hf")
    for number in range(CACHED_MODELS):
        home.write(f"hf/hub/models--org{number}--model/refs/main", "")
    for shell in filter(shutil.which, ("bash", "zsh", "fish")):
        yield tab(home, shell, rounds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    rounds = parser.parse_args().rounds
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    missed = False
    with temporary_home() as home:
        os.environ.update(home.env)
        for figure in figures(home, rounds):
            print(figure, flush=True)
            missed |= figure.value > figure.limit
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
