"""Run a program beside a server, with its vLLM: in its Python environment, or in its image."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from modelctl.errors import ModelctlError
from modelctl.runtimes.install import find_install
from modelctl.servers.definition.launch import Launch
from modelctl.servers.launch.container.target import second_container
from modelctl.servers.live import logfile
from modelctl.supervisors import lifeline
from modelctl.supervisors.engine import last_words

LOOK_SECONDS = 1.0
END_SECONDS = 15


@dataclass(frozen=True)
class VllmEnvironment:
    """Where a vLLM is installed, and the variables and folder that it is run with."""

    python: str
    executable: str
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    directory: str = "/"
    container: list[str] = field(default_factory=list)
    """The engine's command for a container like the server's, if it has one."""
    lifeline: tuple[str, ...] = (sys.executable, "-I", lifeline.__file__)
    """Runs a command and kills it when its input closes, as it does however modelctl ends."""
    redact: Callable[[bytes], bytes] = bytes

    @classmethod
    def of(cls, launch: Launch) -> "VllmEnvironment":
        """Take a vLLM server's, without what would make another process pass for part of it."""
        paths = launch.env.get("PYTHONPATH", "").split(os.pathsep)
        env = launch.env | {"PYTHONPATH": os.pathsep.join(p for p in paths if p != launch.bundle)}
        env.pop("PROMETHEUS_MULTIPROC_DIR", None)
        redact = logfile.redactor(launch)
        if launch.server.image:
            container, inside = second_container(launch)
            return cls(inside[0], inside[3], env, "/", container, tuple(inside[:3]), redact)
        python = find_install("vllm", launch.argv[0]).python
        return cls(str(python), launch.argv[0], env, launch.directory, redact=redact)

    @classmethod
    def of_this_machine(cls) -> "VllmEnvironment":
        """Find the vLLM that a new server would take."""
        install = find_install("vllm")
        return cls(str(install.python), str(install.executable))

    def run(
        self,
        title: str,
        command: list[str],
        env: Mapping[str, str],
        scratch: Path,
        look: Callable[[], None] = lambda: None,
    ) -> str:
        """Run a command that may write to `scratch`, and return its output.

        `look` is called every second meanwhile. If it raises, the command is ended.
        """
        words = [*self.lifeline, *command]
        if self.container:
            added = ["--interactive", f"--volume={scratch}:{scratch}"]
            added += [f"--env={name}" for name in env]
            words = [*self.container[:2], *added, *self.container[2:], *words]
        with (scratch / "output").open("wb") as output:
            child = subprocess.Popen(
                words,
                env={**os.environ, **self.env, **env},
                cwd=self.directory,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            try:
                while not _ends_within(child, LOOK_SECONDS):
                    look()
            finally:
                self._end(child)
        said = self.redact((scratch / "output").read_bytes()).decode(errors="replace")
        if child.returncode:
            raise ModelctlError(f"{title} failed: {last_words(said)}", code="bench-failed")
        return said

    def _end(self, child: subprocess.Popen[bytes]) -> None:
        """End the whole group, as `vllm` may be a wrapper. A container needs its lifeline."""
        assert child.stdin
        with child:
            if self.container:
                child.stdin.close()
                _ends_within(child, END_SECONDS)
            if child.returncode is None:
                os.killpg(child.pid, signal.SIGKILL)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="modelctl-bench-") as folder:
        yield Path(folder)


def _ends_within(child: subprocess.Popen[bytes], seconds: float) -> bool:
    with suppress(subprocess.TimeoutExpired):
        child.wait(seconds)
    return child.returncode is not None
