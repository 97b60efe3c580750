"""Which processes are a server's. A pid alone never says, because the kernel reuses them."""

import json
import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from modelctl import paths
from modelctl.files import write_atomically

_MARK = "MODELCTL_INVOCATION"
_POLL_SECONDS = 0.02


class Process(NamedTuple):
    pid: int
    start_ticks: int
    boot_id: str

    @classmethod
    def of(cls, pid: int) -> "Process | None":
        try:
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        except (FileNotFoundError, ProcessLookupError):
            return None
        # A zombie that still has threads is still closing its sockets and devices.
        gone = fields[0] in (b"Z", b"X") and int(fields[17]) <= 1
        return None if gone else cls(pid, int(fields[19]), boot_id())

    @property
    def alive(self) -> bool:
        return Process.of(self.pid) == self

    @property
    def uptime(self) -> float:
        started = self.start_ticks / os.sysconf("SC_CLK_TCK")
        return max(0.0, time.clock_gettime(time.CLOCK_BOOTTIME) - started)

    @property
    def mark(self) -> dict[str, str]:
        """An environment by which descendants are known, even once they are orphans."""
        # Without SPT_NOENV, renaming a process overwrites its environment in /proc.
        return {_MARK: "-".join(map(str, self)), "SPT_NOENV": "1"}

    def family(self) -> list["Process"]:
        """This process and all that it started, as far as they are alive."""
        entry = f"{_MARK}={self.mark[_MARK]}\0".encode()
        found = {self} if self.alive else set()
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                process = Process.of(int(folder.name))
                young = process and process.start_ticks >= self.start_ticks
                if process and young and entry in (folder / "environ").read_bytes():
                    found.add(process)
        return sorted(found)

    def send(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError):
            if self.alive:
                os.kill(self.pid, number)

    def wait(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self.alive and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        return not self.alive


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def last_process(server: str) -> Process | None:
    """The main process of the server's last invocation, alive or not."""
    try:
        return Process(**json.loads(_file(server).read_bytes()))
    except FileNotFoundError:
        return None


def live_process(server: str) -> Process | None:
    process = last_process(server)
    return process if process and process.alive else None


def family_pids(server: str) -> set[int]:
    process = last_process(server)
    return {member.pid for member in process.family()} if process else set()


def remember(server: str, pid: int) -> Process | None:
    if process := Process.of(pid):
        write_atomically(_file(server), json.dumps(process._asdict()))
    return process


def end(server: str, timeout: float) -> None:
    """Ask the main process to stop, then kill whatever of its family is left."""
    process = last_process(server)
    if process is None:
        return
    process.send(signal.SIGTERM)
    process.wait(timeout)
    survivors = process.family()
    for survivor in survivors:
        survivor.send(signal.SIGKILL)
    if all(survivor.wait(30) for survivor in survivors):
        _file(server).unlink(missing_ok=True)


def _file(server: str) -> Path:
    return paths.state_dir(server) / "process.json"
