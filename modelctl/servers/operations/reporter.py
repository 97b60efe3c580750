"""What an operation tells its caller, as it goes and at the end."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from modelctl.servers.definition.launch import Launch
from modelctl.servers.definition.server import Change

if TYPE_CHECKING:
    from modelctl.servers.launch.prepare import Prepared


class Reporter(Protocol):
    def progress(self, step: str) -> None: ...

    def warn(self, message: str) -> None: ...

    def passed(self, check: str) -> None:
        """One of the guard's checks."""

    def prepared(self, prepared: "Prepared", changes: list[Change]) -> None:
        """Before anything is changed, and before a launch is refused."""


@dataclass(frozen=True)
class Outcome:
    launch: Launch
    changed: bool
    ready: bool = False
    pid: int | None = None
    previous_pid: int | None = None
    phases: dict[str, float] = field(default_factory=dict)
    """Seconds spent in each phase of the start."""
    warnings: list[str] = field(default_factory=list)
