"""Reading a runtime's log: how far a start has come, and what ended it."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from modelctl.errors import Problem


class Circumstances(NamedTuple):
    """What is known of a failed launch, which decides whether a hint fits."""

    emulated: bool = False
    flags: Mapping[str, Any] = {}
    """The user's own."""

    env: Mapping[str, str] = {}
    in_worker: bool = False
    """The error arose in an engine or a worker, not in the process that serves HTTP."""


class KnownFailure(NamedTuple):
    """A failure seen in a log. Its texts may use the pattern's groups and the server's `{name}`."""

    code: str
    pattern: str
    cause: str
    fix: str
    fits: Callable[[Circumstances], bool] = lambda _circumstances: True


def phase_reached(log: str, phases: Mapping[str, str]) -> str | None:
    return next((name for name in reversed(list(phases)) if re.search(phases[name], log)), None)


def first_failure(
    log: str,
    known: Sequence[KnownFailure],
    name: str,
    circumstances: Circumstances = Circumstances(),  # noqa: B008 (it is immutable)
) -> Problem | None:
    """The error that ended the runtime, in a few lines of its own words."""
    from modelctl.runtimes.logs.evidence import gather, quoted
    from modelctl.runtimes.logs.tracebacks import read_lines

    evidence = gather(read_lines(log))
    if evidence is None:
        return None
    circumstances = circumstances._replace(in_worker=evidence.in_worker)
    for failure in known:
        for text in evidence.searched if failure.fits(circumstances) else ():
            if found := re.search(failure.pattern, text):
                values = {"name": name, **found.groupdict()}
                cause = f"{failure.cause.format(**values)}\n  {quoted(evidence, needed=text)}"
                return Problem(failure.code, cause, failure.fix.format(**values))
    return Problem("runtime-error", quoted(evidence))
