"""A real `systemd --user` for a test's home: the user's own if there is one, else a private one."""

import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from tests.support.processes import kill_all, wait_until

LAUNCHER = Path(__file__).with_name("private_systemd.sh")
# Read before any test moves into a temporary home.
USER_RUNTIME_DIR = Path(os.environ.get("XDG_RUNTIME_DIR", f"/run/user/{os.getuid()}"))


class Unavailable(Exception):
    pass


@dataclass
class Manager:
    runtime_dir: Path
    prefix: list[str] = field(default_factory=list)
    """Put before a command, so that it sees this manager's journal and cgroups."""

    @property
    def is_the_users(self):
        return self.runtime_dir == USER_RUNTIME_DIR

    def systemctl(self, *args, check=True):
        return self._run("systemctl", "--user", *args, check=check)

    def journalctl(self, *args):
        return self._run("journalctl", "--no-pager", "--output=cat", *args, check=True)

    def show(self, name, setting):
        """One property of a server's unit, such as `ActiveState` or `NRestarts`."""
        return self.systemctl("show", "--value", "--property", setting, unit(name))

    def log(self, name):
        return self.journalctl("--user-unit", unit(name))

    def answers(self):
        return (self.runtime_dir / "bus").exists() and bool(
            self.systemctl("show", "--property=Version", check=False)
        )

    def _run(self, *command, check):
        environ = {"PATH": os.environ["PATH"], "XDG_RUNTIME_DIR": str(self.runtime_dir)}
        done = subprocess.run(
            [*self.prefix, *command], env=environ, capture_output=True, text=True, timeout=120
        )
        assert not (check and done.returncode), f"{command}: {done.stderr}"
        return done.stdout.strip()


def unit(name):
    return f"modelctl@{name}.service"


def manager_for(root):
    """A context manager for the manager of the home at `root`. Raises `Unavailable`."""
    if not shutil.which("systemctl"):
        raise Unavailable("systemd is not installed")
    if (users := Manager(USER_RUNTIME_DIR)).answers():
        return nullcontext(users)
    if os.geteuid() != 0:
        raise Unavailable("no systemd user manager is running, and only root can start one")
    return _private(root)


@contextmanager
def _private(root):
    # As at a real login, the manager knows nothing of the shell's environment.
    environ = {"HOME": str(root), "XDG_RUNTIME_DIR": str(root / "run"), "PATH": "/usr/bin:/bin"}
    log = root / "systemd.log"
    with ExitStack() as stack:
        cgroup = stack.enter_context(_cgroup(root.name))
        output = stack.enter_context(log.open("wb"))
        process = subprocess.Popen(
            ["sh", LAUNCHER, cgroup], env=environ, stderr=output, start_new_session=True
        )
        stack.callback(process.wait)
        stack.callback(process.kill)
        enter = ["nsenter", f"--target={process.pid}", "--mount", "--cgroup"]
        manager = Manager(root / "run", enter)
        wait_until(lambda: process.poll() is not None or manager.answers(), what="systemd's bus")
        if process.poll() is not None:
            raise Unavailable(f"a private systemd did not start: {log.read_text().strip()}")
        yield manager


@contextmanager
def _cgroup(name):
    mounts = [mount for mount in psutil.disk_partitions(all=True) if mount.fstype == "cgroup2"]
    if not mounts:
        raise Unavailable("no cgroup2 tree is mounted")
    cgroup = Path(mounts[0].mountpoint, name)
    try:
        cgroup.mkdir()
    except OSError as error:
        raise Unavailable(f"cannot make a cgroup for systemd: {error}") from None
    try:
        yield cgroup
    finally:
        while members := _members(cgroup):
            kill_all(members)
        for folder, _, _ in os.walk(cgroup, topdown=False):
            Path(folder).rmdir()


def _members(cgroup):
    members = []
    for folder, _, _ in os.walk(cgroup):
        with suppress(OSError):  # Podman may be removing a container's cgroup.
            for pid in Path(folder, "cgroup.procs").read_text().split():
                with suppress(psutil.NoSuchProcess):
                    members.append(psutil.Process(int(pid)))
    return members
