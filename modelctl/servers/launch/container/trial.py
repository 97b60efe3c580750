"""Running a check in a container like the one that a launch would get."""

from subprocess import CompletedProcess

from modelctl.errors import BadInput
from modelctl.runtimes.inputs import Input
from modelctl.servers.definition.launch import Launch
from modelctl.servers.launch.driver import require_driver
from modelctl.servers.launch.import_check import IMPORT_SECONDS, broken_runtime, trial_code
from modelctl.supervisors import containers
from modelctl.supervisors.engine import Engine

_MISSING = 66
_FIND = f"""
import os, sys
for number, path in enumerate(sys.argv[1:]):
    if not os.access(path, os.R_OK):
        sys.stdout.write("\\n%d" % number)
        sys.exit({_MISSING})
"""
_OF_THE_SERVER = ("--name=", "--label=modelctl.", "--interactive")


def require_startable(launch: Launch, inputs: list[Input], *, with_import: bool) -> None:
    """Raise unless the container starts, finds these paths, and loads its runtime."""
    if with_import:
        require_driver(launch)
    code = _FIND + (trial_code(launch) if with_import else "")
    done = run(launch, code, *(each.path for each in inputs))
    if done.returncode == _MISSING:
        setting, path = inputs[int(done.stdout.split()[-1])]
        raise BadInput(
            f"{setting} names {path}, which is not on this host, in a mount or in the image.",
            "If it is there, the container's user may not read it.",
            code="missing-file",
        )
    if done.returncode:
        raise broken_runtime(launch, f"the image {launch.server.image}", done.stderr)


def run(launch: Launch, code: str, *arguments: str) -> CompletedProcess[str]:
    """Run Python code in place of the runtime."""
    engine, *words = launch.argv
    lifeline = next(n for n, word in enumerate(words) if word.endswith("/lifeline.py"))
    kept = [word for word in words[: lifeline - 1] if _suits_a_trial(word)]
    return Engine(engine, launch.env).run(*kept, "-c", code, *arguments, timeout=IMPORT_SECONDS)


def _suits_a_trial(word: str) -> bool:
    """A check changes nothing, and the engine would make a folder that a start has yet to."""
    source = containers.source_of(word)
    return not word.startswith(_OF_THE_SERVER) and (source is None or source.exists())
