"""Why a server died, and the mark that keeps `status` saying so until the next start or stop."""

from contextlib import suppress
from pathlib import Path
from textwrap import shorten

from modelctl import paths
from modelctl.errors import Problem
from modelctl.runtimes.logs import Circumstances, first_failure
from modelctl.runtimes.secrets import masked_text
from modelctl.servers.definition.launch import Launch
from modelctl.servers.live import gpus, logfile
from modelctl.servers.live.log_filter import masker


def diagnose(launch: Launch, detail: str | None = None) -> Problem:
    """Find in its log why a launch ended. `detail` is what the supervisor knows."""
    log = masker(logfile.secrets_of(launch))(logfile.tail(launch.name).encode()).decode()
    circumstances = Circumstances(launch.server.emulate, launch.server.flags, launch.env)
    failure = first_failure(log, launch.runtime.failures, launch.name, circumstances)
    unexplained = f"{launch.runtime.title} ended and logged no error, as when it is killed."
    failure = failure or Problem("died", unexplained)
    cause = masked_text(f"{detail} {failure.message}" if detail else failure.message)
    if failure.code in ("gpu-in-use", "out-of-memory") and launch.gpus:
        holders = "; ".join(gpus.holders_of(launch.gpus))
        cause += f"\n  {shorten(holders, 250)}" if holders else ""
    fix = failure.hint or f"Read `modelctl logs {launch.name}`, then: modelctl start {launch.name}"
    return Problem(failure.code, cause, fix)


def mark(name: str) -> None:
    with suppress(OSError):
        _mark_file(name).touch()


def clear(name: str) -> None:
    with suppress(OSError):
        _mark_file(name).unlink()


def is_marked(name: str) -> bool:
    return _mark_file(name).exists()


def _mark_file(name: str) -> Path:
    return paths.state_dir(name) / "failed"
