"""What a bug report about a hang needs, saved before the restart destroys it."""

import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from modelctl import paths
from modelctl.files import write_atomically
from modelctl.plugin.gate_files import STACKS_SIGNAL
from modelctl.servers.live import logfile
from modelctl.servers.live.instance import Instance
from modelctl.servers.live.stall import Stall
from modelctl.servers.live.vitals import engine_processes, front_end_processes
from modelctl.supervisors import proc
from modelctl.supervisors.proc import Process

KEPT = 5
_SECTION_CHARACTERS = 2**17
_DUMP_SECONDS = 0.2
_STACKS_SECONDS = 10.0


def save(instance: Instance, stall: Stall, cause: str) -> Path | None:
    """Write a report, and drop all but the newest few. None if the disk refuses it."""
    launch, front = instance.launch, front_end_processes(instance) if stall.is_silent else []
    hung = front + engine_processes(instance)
    load = stall.load._asdict() if stall.load else {}
    sections = {
        "Hang": f"{launch.name}: {cause}\n{launch.runtime.title} {launch.runtime_version}, "
        f"{launch.server.model}",
        "Load": "\n".join(f"{k}: {v}" for k, v in ({"stuck": stall.requests} | load).items()),
        "Processes": "\n".join(map(_described, hung)),
        "The log's end": logfile.tail(launch.name),
        "Stacks": _stacks(launch.name, hung) or "None could be had. Install py-spy to get them.",
    }
    redact = logfile.redactor(launch)
    text = "".join(
        f"== {title}\n{redact(body.encode()).decode()[-_SECTION_CHARACTERS:].strip()}\n\n"
        for title, body in sections.items()
    )
    folder = paths.state_dir(launch.name) / "hangs"
    path = folder / time.strftime("%Y%m%dT%H%M%SZ.txt", time.gmtime())
    with suppress(OSError):
        for old in sorted(folder.glob("*.txt"), reverse=True)[KEPT - 1 :]:
            old.unlink()
        write_atomically(path, text)
        return path
    return None


def _described(process: Process) -> str:
    """Name it without its arguments, which may hold a secret."""
    status = proc.read(process.pid, "status").decode(errors="replace").splitlines()
    facts = [line.split(None, 1)[1] for line in status if line.startswith(("Name:", "State:"))]
    waits_in = proc.read(process.pid, "wchan").decode().strip("0")
    return ", ".join(filter(None, [f"pid {process.pid}", *facts, waits_in]))


def _stacks(name: str, hung: list[Process]) -> str:
    """Collect each process's stacks: functions and lines, and never the values of variables."""
    found, deadline = [], time.monotonic() + _STACKS_SECONDS
    for process in hung:
        if time.monotonic() < deadline and (dump := _own_dump(name, process) or _spied(process)):
            found.append(f"-- pid {process.pid}\n{dump[: _SECTION_CHARACTERS // len(hung)]}")
    return "\n".join(found)


def _own_dump(name: str, process: Process) -> str:
    """Have the plugin's handler write them to the log. A stopped process must go on for that."""
    if not proc.catches(process.pid, STACKS_SIGNAL):
        return ""
    heading = f"The stacks of pid {process.pid}:"
    logfile.note(name, heading)
    process.send(STACKS_SIGNAL)
    process.send(signal.SIGCONT)
    dump = ""
    for _ in range(5):
        time.sleep(_DUMP_SECONDS)
        _, found, dump = logfile.tail(name).rpartition(f"{heading}\n")
        if found and "most recent call first" in dump:
            return dump
    return ""


def _spied(process: Process) -> str:
    if py_spy := shutil.which("py-spy"):
        command = [py_spy, "dump", "--nonblocking", "--pid", str(process.pid)]
        with suppress(OSError, subprocess.SubprocessError):
            done = subprocess.run(command, capture_output=True, errors="replace", timeout=3)
            return done.stdout.partition("\n")[2]  # its first line is the command line
    return ""
