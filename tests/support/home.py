"""A temporary home directory in which a test runs the installed `modelctl`."""

import json
import os
import shlex
import stat
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import psutil
from huggingface_hub.constants import HF_HOME

from tests.support.processes import all_processes, kill_all
from tests.support.systemd import manager_for

MODELCTL = Path(sys.executable).with_name("modelctl")
# What a developer's shell may hold that would reach past the temporary home or change the output.
UNWANTED = ("DBUS_SESSION_BUS_ADDRESS", "FORCE_COLOR", "NO_COLOR", "VLLM_API_KEY", "VLLM_PLUGINS")
UNWANTED += ("OPENAI_API_KEY", "OPENAI_BASE_URL", "OPENAI_API_BASE", "VLLM_BASE_URL")
UNWANTED += ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_BASE_URL")

_OLDER = all_processes()
"""Those that ran before any home was made, and so belong to none."""


@dataclass
class Result:
    args: list[str]
    exit: int
    stdout: str
    stderr: str

    @property
    def output(self):
        return self.stdout + self.stderr

    def json(self):
        return json.loads(self.stdout)

    def expect(self, exit):
        """Check the exit status, unless it is None, and that no traceback ended the command."""
        assert exit in (None, self.exit), f"Expected exit {exit} from {self}"
        assert not (self.exit == 1 and "\nTraceback (most" in f"\n{self.stderr}"), str(self)
        return self

    def __str__(self):
        return f"`modelctl {shlex.join(self.args)}`, exit {self.exit}:\n{self.output}"


def variables(root):
    """The variables that make `root` the home. Models stay in the real Hugging Face cache."""
    return {
        "HOME": str(root),
        "XDG_CONFIG_HOME": str(root / ".config"),
        "XDG_DATA_HOME": str(root / ".local/share"),
        "XDG_STATE_HOME": str(root / ".local/state"),
        "XDG_CACHE_HOME": str(root / ".cache"),
        "XDG_RUNTIME_DIR": str(root / "run"),
        "HF_HOME": HF_HOME,
        "COLUMNS": "120",
        "VLLM_NO_USAGE_STATS": "1",
    }


class Home:
    def __init__(self, root, systemd=None):
        self.root = root
        self.systemd = systemd
        self.executable = MODELCTL
        self.env = variables(root) | {"TMPDIR": str(root / "run")}  # vLLM leaves sockets there.
        if systemd:
            self.env["XDG_RUNTIME_DIR"] = str(systemd.runtime_dir)
        self._spawned = ExitStack()

    def name(self, stem):
        """A server name that is safe under a systemd manager that the user also uses."""
        return f"{stem}-{self.root.name}" if self._shares_a_manager() else stem

    def run(self, *args, exit=0, env=None, cwd=None, input="", timeout=600):
        done = subprocess.run(
            self.command(*args, cwd=cwd),
            env=self.environ(env),
            cwd=cwd or self.root,
            input=input,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        return Result(list(map(str, args)), done.returncode, done.stdout, done.stderr).expect(exit)

    def json(self, verb, *args, **options):
        return self.run(verb, "--json", *args, **options).json()

    def spawn(self, *args, env=None, cwd=None, **options):
        """Return a running `Popen` with text pipes, which is killed with the home."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            self.command(*args, cwd=cwd),
            env=self.environ(env),
            cwd=cwd or self.root,
            **{"text": True, **pipes, **options},
        )
        self._spawned.enter_context(process)
        self._spawned.callback(process.kill)
        return process

    def command(self, *args, cwd=None):
        words = [str(self.executable), *map(str, args)]
        if self.systemd and self.systemd.prefix:
            # Entering the manager's namespace loses the working directory.
            return [*self.systemd.prefix, "env", f"--chdir={cwd or self.root}", *words]
        return words

    def environ(self, changes=None):
        """The whole environment for a command. In `changes`, None unsets a variable."""
        inherited = {name: value for name, value in os.environ.items() if name not in UNWANTED}
        merged = inherited | self.env | (changes or {})
        return {name: str(value) for name, value in merged.items() if value is not None}

    def server_file(self, name):
        return self.root / ".config/modelctl/servers" / f"{name}.toml"

    def write(self, path, text):
        """Write a file, at a path that is relative to the home unless it is absolute."""
        target = self.root / path
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text, encoding="utf-8")
        return target

    def modes_of_files_with(self, text, *folders):
        """The permissions of each file that holds a text. A server's files come and go."""
        modes = {}
        for folder, _, names in chain(*(os.walk(self.root / top) for top in folders or ["."])):
            for path in (Path(folder, name) for name in names):
                with suppress(FileNotFoundError):
                    mode = path.lstat().st_mode
                    if stat.S_ISREG(mode) and text.encode() in path.read_bytes():
                        modes[path] = stat.S_IMODE(mode)
        return modes

    def processes(self):
        """Everything started from this home that still runs, however it detached itself."""
        found = set()
        for process in all_processes() - _OLDER:
            with suppress(psutil.Error, OSError):
                if self._started(process):
                    found.update([process, *process.children(recursive=True)])
        return list(found)

    def close(self):
        try:
            for record in self.root.glob(".local/state/modelctl/*/servers/*"):
                if self._outlives_a_kill() and self.processes():
                    self.run("stop", record.name, "--force", exit=None, timeout=120)
                if self._shares_a_manager():
                    self.run("remove", record.name)  # Its unit file lies in the user's real home.
        finally:
            while left := self.processes():  # One may start another before it is killed.
                kill_all(left)
            self._spawned.close()

    def _outlives_a_kill(self):
        """A unit would be started again, and a container is not among the home's processes."""
        return self.systemd or "CONTAINERS_CONF" in self.env

    def _shares_a_manager(self):
        return self.systemd and self.systemd.is_the_users

    def _started(self, process):
        # vLLM's engine overwrites its environment with its title, but keeps the log open.
        places = [process.environ().get("XDG_STATE_HOME", ""), f"/proc/{process.pid}/fd/1"]
        return any(place and Path(place).resolve().is_relative_to(self.root) for place in places)


@contextmanager
def temporary_root():
    # Not under pytest's own folders: a Unix socket's path may be only 107 bytes long.
    with tempfile.TemporaryDirectory(prefix="mc", dir="/tmp") as folder:
        root = Path(folder).resolve()
        (root / "run").mkdir(mode=0o700)
        yield root


@contextmanager
def temporary_home(*, systemd=False):
    with ExitStack() as stack:
        root = stack.enter_context(temporary_root())
        home = Home(root, stack.enter_context(manager_for(root)) if systemd else None)
        stack.callback(home.close)
        yield home
