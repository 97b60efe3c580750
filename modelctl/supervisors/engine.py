"""Docker and Podman, through their own command-line clients."""

import json
import os
import shutil
import subprocess
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from modelctl.errors import BadInput, ModelctlError

ANSWER_SECONDS = 60

_CLIENT_PREFIXES = ("DOCKER_", "CONTAINERS_", "PODMAN_")
_CLIENT_NAMES = {
    *("CONTAINER_HOST", "CONTAINER_CONNECTION", "REGISTRY_AUTH_FILE", "STORAGE_DRIVER"),
    *("XDG_DATA_HOME", "XDG_RUNTIME_DIR"),
}


class EngineError(ModelctlError):
    code = "engine-failed"


@dataclass(frozen=True)
class Engine:
    executable: str
    env: Mapping[str, str]
    """Over this process's own. It says which daemon or store the client uses."""

    @property
    def name(self) -> str:
        return self.executable.rpartition("/")[2]

    @cached_property
    def info(self) -> dict[str, Any]:
        """What it says of itself. Raises if it does not work for this user."""
        done = self.run("info", "--format", "{{json .}}")
        info = _json(done.stdout)
        errors = info.get("ServerErrors") if isinstance(info, dict) else None
        if done.returncode or errors or not isinstance(info, dict):
            raise _unusable(self.name, " ".join(errors or []) or last_words(done.stderr))
        return info

    @property
    def is_podman(self) -> bool:
        """Whether the client is Podman's, which some systems install as `docker`."""
        return "host" in self.info

    @property
    def is_rootless(self) -> bool:
        if self.is_podman:
            return bool(self.info["host"].get("security", {}).get("rootless"))
        return "name=rootless" in (self.info.get("SecurityOptions") or [])

    def inspect_image(self, name: str) -> dict[str, Any] | None:
        """Describe an image. None means that there is none of that name."""
        found = _json(self.run("image", "inspect", name).stdout)
        return found[0] if found else None

    def pull(self, image: str, options: list[str], progress: Callable[[str], None]) -> None:
        said = ""
        progress(f"Pulling {image}")
        with subprocess.Popen(
            [self.executable, "pull", *options, image],
            env={**os.environ, **self.env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        ) as client:
            for line in filter(str.strip, client.stdout or ()):
                said = line
                progress(f"Pulling {image}: {line.strip()[:70]}")
        if client.returncode:
            message = f"{image} is not here, and {self.name} could not pull it: {last_words(said)}"
            hint = f"Check its name and tag. If it is private: {self.name} login"
            raise BadInput(message, hint, code="unknown-image")

    def run(self, *words: str, timeout: float = ANSWER_SECONDS) -> subprocess.CompletedProcess[str]:
        try:
            return subprocess.run(
                [self.executable, *words],
                env={**os.environ, **self.env},
                cwd="/",
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=timeout,
            )
        except subprocess.TimeoutExpired:
            message = f"`{self.name} {words[0]}` did not finish within {timeout:g} s."
            raise EngineError(message, f"See whether `{self.name} info` answers.") from None
        except OSError as error:
            raise EngineError(f"{self.executable} cannot be run: {error.strerror}.") from None


def find_engine(names: tuple[str, ...], env: Mapping[str, str]) -> Engine:
    """Find the first of these that is installed and works."""
    found = filter(None, (shutil.which(name, path=env.get("PATH")) for name in names))
    errors = []
    for engine in (Engine(os.path.abspath(path), env) for path in found):  # noqa: PTH100
        try:
            if engine.info:
                return engine
        except ModelctlError as error:
            errors.append(error)
    if errors:
        raise errors[0]
    raise BadInput(
        f"An image needs {' or '.join(names)}, and there is none on PATH.",
        "Install Docker or Podman, or run vLLM without a container: --unset image",
        code="missing-engine",
    )


def is_client_variable(name: str) -> bool:
    return name in _CLIENT_NAMES or name.startswith(_CLIENT_PREFIXES)


def last_words(output: str) -> str:
    """Pick the line in which a client says what went wrong."""
    lines = [line.strip() for line in output.splitlines() if line.strip() and "--help" not in line]
    return lines[-1][:400] if lines else "It gave no reason."


def _unusable(name: str, said: str) -> BadInput:
    if "permission denied" in said.lower() and ("connect" in said or "socket" in said):
        return BadInput(
            f"This user may not open {name}'s socket: {said}",
            "Join its group and log in again: sudo usermod -aG docker $USER. That amounts to root, "
            "which --engine podman does not need.",
            code="engine-forbidden",
        )
    start = "Start it: sudo systemctl start docker. " if name == "docker" else ""
    hint = f"{start}`{name} info` must succeed."
    return BadInput(f"{name} does not answer: {said}", hint, code="engine-unreachable")


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return None
