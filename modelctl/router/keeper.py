"""The parent of a detached router, which starts it again after a crash as systemd would."""

import os
import signal
import sys
import time
from contextlib import suppress
from types import FrameType

from modelctl.router import discovery
from modelctl.supervisors.base import SUPERVISOR_VARIABLE, Detached
from modelctl.supervisors.restarts import ROUTER_LIMIT, RestartMark, Starts

_POLL_SECONDS = 0.05
_STARTING_SECONDS = 60


def keep() -> None:
    """Return in a child, which goes on to be the router. The parent stays here and waits for it."""
    starts, mark = Starts(ROUTER_LIMIT), RestartMark(discovery.folder())
    if not starts.is_restart:
        mark.set()
    if (child := os.fork()) == 0:
        return

    def stop(_number: int, _frame: FrameType | None) -> None:
        os.kill(child, signal.SIGTERM)
        os._exit(0)

    signal.signal(signal.SIGTERM, stop)
    os.chdir("/")
    began = time.monotonic()
    has_served = _await_serving(child, mark if starts.is_restart else None) or starts.is_restart
    _, status = os.waitpid(child, 0)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if status and has_served and starts.allow_another():  # one that was asked to stop exits 0
        time.sleep(starts.limit.pause)
        if mark.is_set() and not _has_successor(began):
            with suppress(OSError), discovery.log_file().open("a") as log:
                ending = f"ended with status {os.waitstatus_to_exitcode(status)}"
                log.write(f"{time.strftime('%F %T')} The router {ending}, and is started again\n")
            env = os.environ | starts.as_environment() | {SUPERVISOR_VARIABLE: Detached.name}
            command = [sys.executable, "-P", "-m", "modelctl", "router", "run"]
            os.execve(sys.executable, command, env)
    os._exit(0)


def _await_serving(child: int, mark: RestartMark | None) -> bool:
    """Tell whether it came to serve. Until then `router stop` cannot find it, so watch for one."""
    deadline = time.monotonic() + _STARTING_SECONDS
    while time.monotonic() < deadline:
        ended = os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if mark and not mark.is_set():
            os.kill(child, signal.SIGTERM)
            return False
        if (last := discovery.last()) and last.process.pid == child:
            return True
        if ended:
            return False
        time.sleep(_POLL_SECONDS)
    return True


def _has_successor(began: float) -> bool:
    """Tell whether a younger router runs, as when this one was draining beside it."""
    running = discovery.running()
    return bool(running and running.process.uptime < time.monotonic() - began)
