"""Run a harness as if the shell had, but pointed at a server."""

import os
import signal
from collections.abc import Callable

from modelctl.errors import BadInput

POLL_SECONDS = 0.25
_FROM_THE_KEYBOARD = {signal.SIGINT, signal.SIGQUIT}
_PASSED_ON = {*_FROM_THE_KEYBOARD, signal.SIGHUP, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


def run_harness(argv: list[str], env: dict[str, str], meanwhile: Callable[[], None]) -> int:
    """Run the harness, and return its exit status or 128 plus the signal that ended it."""
    awaited = {*_PASSED_ON, signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If ignored, it would take the status with it.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    try:
        try:
            pid = os.posix_spawnp(argv[0], argv, env, setsigmask=mask, setsigdef=_IGNORED_BY_PYTHON)
        except OSError as error:
            hint = "No shell is involved: give the program and each argument as its own word."
            raise BadInput(f"Cannot run {argv[0]!r}: {error.strerror}.", hint) from None
        while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
            got = signal.sigtimedwait(awaited, POLL_SECONDS)
            if got and got.si_signo in _PASSED_ON and not _typed(got):
                os.kill(pid, got.si_signo)
            meanwhile()
        while signal.sigtimedwait(awaited, 0):  # They were meant for the harness.
            pass
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    status = os.waitstatus_to_exitcode(ended[1])
    return status if status >= 0 else 128 - status


def _typed(got: signal.struct_siginfo) -> bool:
    """Whether the terminal sent it, and so to the harness too. A second Ctrl-C means more."""
    return got.si_signo in _FROM_THE_KEYBOARD and got.si_code > 0
