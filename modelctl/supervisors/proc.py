"""What /proc says of a process. A pid alone names none, because the kernel reuses them."""

import os
import signal
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

CGROUPS = Path("/sys/fs/cgroup")

_POLL_SECONDS = 0.02
_FREEZERS = {
    "freezer": [("freezer", "freezer.state", "FROZEN")],  # version 1
    "": [(tree, "cgroup.events", "frozen 1") for tree in ("", "unified")],
}


class Process(NamedTuple):
    pid: int
    start_ticks: int
    boot_id: str

    @classmethod
    def of(cls, pid: int) -> "Process | None":
        fields = _stat(pid)
        # A zombie that still has threads is still closing its sockets and devices.
        if not fields or (fields[0] in (b"Z", b"X") and int(fields[17]) <= 1):
            return None
        return cls(pid, int(fields[19]), boot_id())

    @property
    def alive(self) -> bool:
        return Process.of(self.pid) == self

    @property
    def uptime(self) -> float:
        started = self.start_ticks / os.sysconf("SC_CLK_TCK")
        return max(0.0, time.clock_gettime(time.CLOCK_BOOTTIME) - started)

    def send(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError, PermissionError):
            if self.alive:
                os.kill(self.pid, number)

    def wait(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self.alive and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        return not self.alive


class Usage(NamedTuple):
    cpu_seconds: float = 0.0
    page_faults: int = 0
    """Of its main thread alone."""

    stopped: bool = False
    swapped_in: int = 0
    """The pages that its threads have had to fetch from a disk."""

    awake: bool = False
    """Its main thread runs, or waits only for a core or a disk."""


def usage(pid: int) -> Usage | None:
    whole, main = _stat(pid), _stat(pid, f"task/{pid}/stat")
    if not (whole and main):
        return None
    seconds = (int(whole[11]) + int(whole[12])) / os.sysconf("SC_CLK_TCK")
    faults, state = int(main[7]) + int(main[9]), whole[0]
    return Usage(seconds, faults, state == b"T", int(whole[9]), state in (b"R", b"D"))


def is_paused(pid: int) -> bool:
    """Tell whether a debugger holds it, or its cgroup is frozen, as by `docker pause`."""
    if _stat(pid)[:1] == [b"t"]:
        return True
    for line in os.fsdecode(read(pid, "cgroup")).splitlines():
        _, controller, group = line.split(":", 2)
        for tree, file, sign in _FREEZERS.get(controller, ()):
            with suppress(OSError):
                if sign in (CGROUPS / tree / group.lstrip("/") / file).read_text():
                    return True
    return False


def catches(pid: int, number: signal.Signals) -> bool:
    """Whether it has a handler for a signal."""
    mask = read(pid, "status").partition(b"SigCgt:")[2].split()
    return bool(mask and int(mask[0], 16) >> (number - 1) & 1)


@cache
def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def all_pids() -> list[int]:
    return [int(entry.name) for entry in os.scandir("/proc") if entry.name.isdigit()]


def parent_of(pid: int) -> int | None:
    return int(fields[1]) if (fields := _stat(pid)) else None


def read(pid: int, file: str) -> bytes:
    """Read one of a process's files. It is empty if the process has gone or is another user's."""
    try:
        with open(f"/proc/{pid}/{file}", "rb", buffering=0) as opened:  # noqa: PTH123 (speed)
            return opened.readall()
    except OSError:
        return b""


def variable(environ: bytes, name: str) -> str | None:
    """Find a value in the text of /proc/PID/environ."""
    _, found, rest = (b"\0" + environ).partition(f"\0{name}=".encode())
    return os.fsdecode(rest.partition(b"\0")[0]) if found else None


def is_own(pid: int) -> bool:
    """Whether it is this user's, and numbers processes as this one does."""
    try:
        theirs = Path(f"/proc/{pid}")
        return theirs.stat().st_uid == os.getuid() and (theirs / "ns/pid").samefile(
            "/proc/self/ns/pid"
        )
    except OSError:
        return False


def open_file(pids: Iterable[int], part: str) -> Path | None:
    """Find a file that these processes hold open, even a deleted one, by part of its path."""
    for pid in sorted(pids):
        with suppress(OSError):
            for descriptor in Path(f"/proc/{pid}/fd").iterdir():
                with suppress(OSError):
                    if part in str(descriptor.readlink()):
                        return descriptor
    return None


def _stat(pid: int, file: str = "stat") -> list[bytes]:
    return read(pid, file).rpartition(b")")[2].split()
