"""Why a server died, and the mark that keeps `status` saying so until the next start or stop."""

from pathlib import Path

from modelctl import paths
from modelctl.runtimes.logs import Failure, first_failure
from modelctl.servers.live import gpus, logfile
from modelctl.servers.live.record import Launch


def diagnose(launch: Launch, detail: str | None = None) -> Failure:
    """Find in its log why a launch ended. `detail` is what the supervisor knows."""
    log = logfile.tail(launch.name)
    failure = first_failure(log, launch.runtime.failures, launch.name) or _unexplained(launch)
    cause = f"{detail}\n  {failure.cause}" if detail else failure.cause
    if failure.code in ("gpu-in-use", "out-of-memory") and launch.gpus:
        cause += "".join(f"\n  {holder}" for holder in gpus.holders_of(launch.gpus))
    fix = failure.fix or f"Read `modelctl logs {launch.name}`, then: modelctl start {launch.name}"
    return Failure(failure.code, cause, fix)


def mark(name: str) -> None:
    _mark_file(name).touch()


def clear(name: str) -> None:
    _mark_file(name).unlink(missing_ok=True)


def is_marked(name: str) -> bool:
    return _mark_file(name).exists()


def _unexplained(launch: Launch) -> Failure:
    cause = f"{launch.runtime.title} ended and logged no error, as when it is killed."
    return Failure("died", cause)


def _mark_file(name: str) -> Path:
    return paths.state_dir(name) / "failed"
