"""Why a server died, and the mark that keeps `status` saying so until the next start or stop."""

from contextlib import suppress
from pathlib import Path
from textwrap import shorten

from modelctl import paths
from modelctl.errors import Problem
from modelctl.runtimes.logs import Circumstances, first_failure
from modelctl.runtimes.secrets import masked_text
from modelctl.servers.definition.launch import Launch
from modelctl.servers.live import gpus, host_ram, logfile
from modelctl.servers.live.log_filter import masker
from modelctl.supervisors.base import OUT_OF_RAM

LOST_PROCESS = ("killed", "engine-died", "worker-died", "out-of-ram")
"""The codes that say one of its processes has gone, which the others may wait for in a hang."""

_WITH_NO_TRACE = ("died", "killed", "engine-died", "worker-died")


def diagnose(launch: Launch, detail: str | None = None) -> Problem:
    """Find in its log why a launch ended. `detail` is what the supervisor knows."""
    log = masker(logfile.secrets_of(launch))(logfile.tail(launch.name).encode()).decode()
    circumstances = Circumstances(launch.server.emulate, launch.server.flags, launch.env)
    failure = first_failure(log, launch.runtime.failures, launch.name, circumstances)
    if failure is None:
        unexplained = "ended and logged no error, as when it is killed for lack of the host's RAM."
        look = "Look for the OOM killer in `journalctl -k`, then: modelctl start"
        failure = Problem("died", f"{launch.runtime.title} {unexplained}", f"{look} {launch.name}")
    shortage = None
    if detail == OUT_OF_RAM:
        shortage, detail = detail, None
    elif failure.code in _WITH_NO_TRACE:
        shortage = host_ram.shortage(launch)
    if shortage:
        quoted = failure.message.splitlines()[1:]
        fix = f"Free some RAM or raise its limit, then: modelctl start {launch.name}"
        failure = Problem("out-of-ram", "\n".join([shortage, *quoted]), fix)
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
