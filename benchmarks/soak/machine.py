"""What the soak runs on: a router and three servers under systemd, and a state disk to fill."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from threading import Event, Thread
from typing import NamedTuple

import psutil

from tests.router.fleet import Fleet
from tests.support.home import Home, temporary_root
from tests.support.processes import is_alive
from tests.support.systemd import manager_for

MIB = 2**20
DISK_MIB = 256
HANG_SECONDS = 10
LOGGED_MIB = 160
"""What a server that runs throughout writes, however long the soak is."""


class Levels(NamedTuple):
    router_mib: float
    all_mib: float
    router_descriptors: int
    all_descriptors: int
    processes: int
    state_mib: float
    """Without the servers' logs, which rise and fall as they are rotated."""


class Machine:
    def __init__(self, fleet: Fleet, disk: Path, seconds: float) -> None:
        self.fleet, self.home, self.disk = fleet, fleet.home, disk
        self.names = [self.home.name(stem) for stem in ("steady", "a", "b")]
        self.steady, *self.on_demand = self.names
        flags = ["--hang-timeout", f"{HANG_SECONDS}s"]
        flags += ["--env", f"LOG_BYTES_A_SECOND={LOGGED_MIB * MIB / seconds}"]
        started = fleet.start(self.steady, *flags)
        assert self.home.systemd.show(self.steady, "ActiveState") == "active", started
        for name in self.on_demand:
            fleet.add(name, "--on-demand", *flags)
        fleet.route()

    def processes_of(self, name: str) -> tuple[psutil.Process, psutil.Process]:
        """Find the API process and the engine of a running server."""
        start = self.fleet.notes(name, "starts")[-1]
        return psutil.Process(start["pid"]), psutil.Process(start["engine"])

    def router(self) -> psutil.Process:
        [file] = self.disk.glob("modelctl/*/router/process.json")
        return psutil.Process(json.loads(file.read_text())["process"][0])

    def notes(self, kind: str) -> list[dict]:
        return [note for name in self.names for note in self.fleet.notes(name, kind)]

    def levels(self) -> Levels:
        used = {}
        for process in filter(is_alive, self.home.processes()):
            with suppress(psutil.NoSuchProcess):
                used[process] = process.memory_info().rss / MIB, process.num_fds()
        router_mib, router_descriptors = used[self.router()]
        all_mib, all_descriptors = map(sum, zip(*used.values(), strict=True))
        # By the disk's own count, which includes files that are deleted but still open.
        state_mib = shutil.disk_usage(self.disk).used / MIB - sum(map(self.log_mib, self.names))
        return Levels(
            router_mib, all_mib, router_descriptors, all_descriptors, len(used), state_mib
        )

    def log_mib(self, name: str, pattern: str = "*.log*") -> float:
        sizes = {}
        for file in self.disk.glob(f"modelctl/*/servers/{name}/{pattern}"):
            with suppress(FileNotFoundError):
                sizes[file.stat().st_ino] = file.stat().st_size
        return sum(sizes.values()) / MIB

    @contextmanager
    def disk_full(self) -> Iterator[None]:
        """Fill the state disk, and take whatever is freed on it until the block ends."""
        assert self.disk.is_mount()
        path, done = self.disk / "filler", Event()

        def fill() -> None:
            with suppress(OSError):
                while True:
                    os.write(descriptor, bytes(2**16))

        def keep_full() -> None:
            while not done.wait(0.05):
                fill()

        with ExitStack() as stack:
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT)
            stack.callback(path.unlink)
            stack.callback(os.close, descriptor)
            fill()
            (filling := Thread(target=keep_full)).start()
            stack.callback(filling.join)
            stack.callback(done.set)
            yield

    def logs(self) -> str:
        """Collect the status and the ends of the logs, without the servers' padding."""
        parts = [self.home.run("status", exit=None).output]
        parts += self.home.run("router", "logs", exit=None).output.splitlines()[-60:]
        for name in self.names:
            lines = self.home.systemd.log(name).splitlines()
            parts += [f"{name}: {line}" for line in lines if "....." not in line][-25:]
        return "\n".join(parts)


@contextmanager
def temporary_machine(seconds: float) -> Iterator[Machine]:
    with ExitStack() as stack:
        root = stack.enter_context(temporary_root())
        # Before the manager starts, since a private one sees no later mount.
        disk = stack.enter_context(_tmpfs(root / ".local/state"))
        home = Home(root, stack.enter_context(manager_for(root)))
        stack.callback(home.close)
        script = Path(__file__).with_name("stand_in.py")
        yield Machine(stack.enter_context(Fleet(home, room_for=2, script=script)), disk, seconds)


@contextmanager
def _tmpfs(folder: Path) -> Iterator[Path]:
    folder.mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={DISK_MIB}m", "tmpfs", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
