"""Trying the runtime's import. A server that is running says nothing about the next one."""

import os
import subprocess

from modelctl.errors import BadInput
from modelctl.runtimes.install import Install
from modelctl.runtimes.logs import first_failure
from modelctl.servers.live.record import Launch

IMPORT_SECONDS = 600

# With -c the working directory comes first on sys.path, as it does not for the real command.
_IMPORT = "import sys; sys.path[:] = filter(None, sys.path); __import__(sys.argv[1])"


def require_importable(launch: Launch, install: Install) -> None:
    if _hides_its_python(install):
        return
    package = launch.server.runtime
    try:
        done = subprocess.run(
            [install.python, "-c", _IMPORT, package],
            env=os.environ | launch.env,
            cwd=launch.directory,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            timeout=IMPORT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        cause = f"It had not finished after {IMPORT_SECONDS} s."
    except OSError as error:
        cause = f"That Python cannot be run: {error.strerror}."
    else:
        if done.returncode == 0:
            return
        failure = first_failure(done.stdout, (), launch.name)
        cause = failure.cause if failure else f"It ended with status {done.returncode}."
    raise BadInput(
        f"`import {package}` fails in {install.python}, so nothing was stopped.\n  {cause}",
        "Mend that environment, or name another with --executable.",
        code="broken-runtime",
    )


def _hides_its_python(install: Install) -> bool:
    """Whether the executable is a wrapper script with no Python beside it."""
    if os.path.lexists(install.python):
        return False
    with install.executable.open("rb") as script:
        return b"python" not in script.readline(4096)
