"""What a server's worker reports about the budget kernel: its self-test, and its markers."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from modelctl_kernels.reference import Markers

KERNEL_VARIABLE = "MODELCTL_KERNEL"
"""Set to `vllm`, it leaves budgets to vLLM's own kernel."""

FOLDER_VARIABLE = "MODELCTL_KERNEL_REPORTS"
_FILE = "kernel.json"


@dataclass(frozen=True)
class KernelReport:
    written: float
    device: str
    seconds: float
    mismatch: str | None
    markers: "Markers"

    @property
    def passed(self) -> bool:
        return self.mismatch is None


def write_report(report: KernelReport) -> None:
    """Leave the report where modelctl asked for it. A server run by hand has no such place."""
    if folder := os.environ.get(FOLDER_VARIABLE):
        draft = Path(folder, f".{_FILE}.{os.getpid()}")
        draft.write_text(json.dumps(asdict(report), default=sorted), encoding="utf-8")
        draft.replace(draft.with_name(_FILE))


def read_report(folder: Path, *, since: float = 0) -> KernelReport | None:
    """The report of a server that started at `since`. None if it has made none."""
    try:
        stored = json.loads((folder / _FILE).read_bytes())
        report = KernelReport(**stored | {"markers": _markers(stored["markers"])})
        return report if report.written >= since else None
    except (OSError, ValueError, LookupError, TypeError):
        return None


def read_self_test(folder: Path, *, since: float) -> tuple[bool, str] | None:
    """Whether it passed, and on what device. `status` asks, so this loads none of the kernels."""
    try:
        stored = json.loads((folder / _FILE).read_bytes())
        return (
            (stored["mismatch"] is None, stored["device"]) if stored["written"] >= since else None
        )
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _markers(stored: dict[str, Any]) -> "Markers":
    from modelctl_kernels.reference import Markers

    def several(key: str) -> tuple[tuple[int, ...], ...]:
        return tuple(map(tuple, stored[key]))

    def merged(key: str) -> dict[int, frozenset[int]]:
        return {int(token): frozenset(others) for token, others in stored[key].items()}

    return Markers(
        starts=several("starts"),
        end=tuple(stored["end"]),
        forced=tuple(stored["forced"]),
        tool_calls=several("tool_calls"),
        reopens=several("reopens"),
        recurs=stored["recurs"],
        turn_tokens=frozenset(stored["turn_tokens"]),
        utf8={int(token): effect for token, effect in stored["utf8"].items()},
        headers=several("headers"),
        merged_before=merged("merged_before"),
        merged_after=merged("merged_after"),
    )
