"""What an operation tells its caller, as it goes and at the end."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from modelctl.servers.definition.launch import Launch
from modelctl.servers.definition.server import Change

if TYPE_CHECKING:
    from modelctl.checkpoint.needs import Transfer
    from modelctl.servers.launch.prepare import Prepared


class Reporter(Protocol):
    """Receives what an operation has to say while it runs."""

    def progress(self, step: str) -> None: ...

    def warn(self, message: str) -> None: ...

    def downloading(self, transfer: "Transfer") -> None: ...

    def passed(self, check: str) -> None:
        """Note that one of the guard's checks has passed."""

    def prepared(self, prepared: "Prepared", changes: list[Change]) -> None:
        """Show a launch's plan, before anything is changed and before any refusal."""


@dataclass(frozen=True)
class Outcome:
    """The launch that an operation left in place, and how far it had come."""

    launch: Launch
    changed: bool
    ready: bool = False
    pid: int | None = None
    previous_pid: int | None = None
    phases: dict[str, float] = field(default_factory=dict)
    """Seconds spent in each phase of the start."""
    warnings: list[str] = field(default_factory=list)
