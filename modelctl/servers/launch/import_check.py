"""Trying the runtime's import. A server that is running says nothing about the next one."""

import os
import subprocess

from modelctl.errors import BadInput
from modelctl.runtimes.install import Install
from modelctl.runtimes.logs import first_failure
from modelctl.servers.live.record import Launch
from modelctl.supervisors.engine import last_words

IMPORT_SECONDS = 600

# With -c the working directory comes first on sys.path, as it does not for the real command.
# Collecting garbage, during the import and on the way out, would take a third of the time.
IMPORT = """
import gc, sys
sys.path[:] = filter(None, sys.path)
gc.disable()
__import__(sys.argv[1])
gc.freeze()
"""


def require_importable(launch: Launch, install: Install) -> None:
    if _hides_its_python(install):
        return
    place = str(install.python)
    try:
        done = subprocess.run(
            [install.python, "-c", IMPORT, launch.server.runtime],
            env=os.environ | launch.env,
            cwd=launch.directory,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            timeout=IMPORT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise broken_runtime(launch, place, f"It took over {IMPORT_SECONDS} s.") from None
    except OSError as error:
        raise broken_runtime(launch, place, f"It cannot be run: {error.strerror}.") from None
    if done.returncode:
        raise broken_runtime(
            launch, place, done.stdout or f"It ended with status {done.returncode}."
        )


def broken_runtime(launch: Launch, place: str, output: str) -> BadInput:
    failure = first_failure(output, (), launch.name)
    cause = failure.cause if failure else last_words(output)
    return BadInput(
        f"`import {launch.server.runtime}` fails in {place}, so nothing was stopped.\n  {cause}",
        f"Mend it, or name another with {'--image' if launch.server.image else '--executable'}.",
        code="broken-runtime",
    )


def _hides_its_python(install: Install) -> bool:
    """Whether the executable is a wrapper script with no Python beside it."""
    if os.path.lexists(install.python):
        return False
    with install.executable.open("rb") as script:
        return b"python" not in script.readline(4096)
