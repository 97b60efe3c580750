"""Proving that the runtime loads. A server that is running says nothing about the next one."""

import os
import subprocess
from pathlib import Path

from modelctl.errors import BadInput
from modelctl.runtimes.install import Install
from modelctl.runtimes.logs import first_failure
from modelctl.runtimes.logs.common_failures import LOADING_FAILURES
from modelctl.servers.definition.launch import Launch
from modelctl.servers.launch.driver import on_cpu, require_driver
from modelctl.supervisors.engine import last_words

IMPORT_SECONDS = 600


def trial_code(launch: Launch) -> str:
    """Python that fails unless the launch's runtime, its platform and its kernels load."""
    script = Path(__file__).with_name("trial_load.py").read_text()
    return f"{script}\nload({launch.server.runtime!r}, {on_cpu(launch)})\n"


def require_importable(launch: Launch, install: Install) -> None:
    require_driver(launch)
    if _hides_its_python(install):
        return
    place = str(install.python)
    try:
        done = subprocess.run(
            [install.python, "-c", trial_code(launch)],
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
    failure = first_failure(output, LOADING_FAILURES, launch.name)
    cause = failure.message if failure else last_words(output)
    other = f"Mend it, or name another with {'--image' if launch.server.image else '--executable'}."
    return BadInput(
        f"{launch.runtime.title} does not load in {place}, so nothing was stopped.\n  {cause}",
        (failure and failure.hint) or other,
        code="broken-runtime",
    )


def _hides_its_python(install: Install) -> bool:
    """Whether the executable is a wrapper script with no Python beside it."""
    if os.path.lexists(install.python):
        return False
    with install.executable.open("rb") as script:
        return b"python" not in script.readline(4096)
