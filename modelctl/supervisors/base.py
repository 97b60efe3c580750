"""The one interface behind which processes are started and stopped."""

from abc import ABC, abstractmethod
from typing import Literal, NamedTuple

SUPERVISOR_VARIABLE = "MODELCTL_SUPERVISOR"
"""Tells `modelctl run` that a supervisor is repeating a recorded launch."""


class Absence(NamedTuple):
    """Why a server has no process at the moment."""

    state: Literal["stopped", "spawning", "restarting", "failed"]
    detail: str | None = None


class Supervisor(ABC):
    name: str

    def reachable(self) -> bool:
        return True

    def caveats(self) -> list[str]:
        """What could end a server without anyone meaning to."""
        return []

    def prepare(self, server: str) -> None:  # noqa: B027
        """Whatever of a start can be done, or can fail, while the old process still serves."""

    @abstractmethod
    def start(self, server: str) -> None:
        """Have `modelctl run` called for this server."""

    def resume(self, server: str) -> None:  # noqa: B027
        """Called by `modelctl run` before it reads the record, after a crash or a boot too."""

    @abstractmethod
    def stop(self, server: str, timeout: float) -> None:
        """Return once no process is left. They are killed after `timeout` seconds."""

    @abstractmethod
    def absence(self, server: str) -> Absence: ...

    def forget(self, server: str) -> None:  # noqa: B027
        """Remove what was installed for this server."""
