"""Which error in a log ended the runtime, and which it survived or only passed on."""

import re
from enum import IntEnum

from modelctl.runtimes.logs.lines import Line
from modelctl.runtimes.logs.tracebacks import Chain, Raised

_ANNOUNCED_FATAL = re.compile(r"failed to start|fatal error|hit an exception|^Process \S+:$")
_IGNORED_BY_PYTHON = re.compile(r"Exception ignored|--- Logging error")
_LOGGED_AS_HARMLESS = re.compile(
    r"Failed to load plugin|(?i:ignoring|falling back|retrying|skipping)"
)
_BESIDE_THE_MAIN_THREAD = re.compile(r"Exception in (thread|callback|ASGI)|never retrieved")
_POINTS_AT_THE_LOG = re.compile(r"check the logs|failed to be inspected")
_RELAY = re.compile(
    rf"{_POINTS_AT_THE_LOG.pattern}|See (root cause|stack trace)|EngineDeadError|ExceptionGroup"
    r"|Engine (core initialization|process) failed|died unexpectedly|died with exit code"
    r"|scheduler is dead|Error raised in subprocess"
)
_AFTERMATH = re.compile(
    r"^[\w.]*(EOFError|BrokenPipeError|KeyboardInterrupt|CancelledError|SystemExit)\b"
    r"|Connection (reset|closed) by (remote )?peer|^RuntimeError: cancelled$"
    r"|remote process exited|Failed to recv, got 0 bytes"
)


class Rank(IntEnum):
    """How likely an error is to be the cause, the likeliest first."""

    FATAL = 0
    LOGGED = 1
    """Caught and logged, with no sign that its process went on."""

    AFTERMATH = 2
    """What a process sees when another has died."""

    RELAY = 3
    """A parent's report that a child died."""

    SURVIVED = 4


def fatal_chain(chains: list[Chain], lines: list[Line]) -> Chain | None:
    progress = _Progress(lines)
    ranked = [(_rank(chain, progress), chain) for chain in chains]
    rank, chain = min(ranked, key=lambda pair: pair[0], default=(Rank.SURVIVED, None))
    if chain is None or rank is Rank.SURVIVED:
        return None
    if rank is Rank.RELAY and _POINTS_AT_THE_LOG.search(" ".join(chain.raised[-1].lines)):
        logged = [c for c in chains if c.first.level == "ERROR" and c.first < chain.first]
        return logged[-1] if logged else chain
    return chain


def is_relay(raised: Raised) -> bool:
    return bool(_RELAY.search(" ".join(raised.lines[:2])))


def is_aftermath(raised: Raised) -> bool:
    return bool(_AFTERMATH.search(raised.lines[0]))


class _Progress:
    """When each process was first and last seen at work."""

    def __init__(self, lines: list[Line]) -> None:
        working = [line for line in lines if line.shows_progress]
        self.last = {line.process: line.number for line in working}
        self.first = {line.process: line.number for line in reversed(working)}

    def went_on_after(self, line: Line) -> bool:
        if self.last.get(line.process, -1) > line.number:
            return True
        if line.process:
            return False
        # A process writes with no prefix until it has named itself.
        later = self.last if line.level else self.first
        return any(number > line.number for number in later.values())


def _rank(chain: Chain, progress: _Progress) -> Rank:
    first = chain.first
    announced = chain.reaches_main or _ANNOUNCED_FATAL.search(chain.intro)
    harmless = _LOGGED_AS_HARMLESS if first.level else _IGNORED_BY_PYTHON
    survived = first.level in ("DEBUG", "INFO", "WARNING") or harmless.search(chain.intro)
    if not announced and (survived or progress.went_on_after(first)):
        return Rank.SURVIVED
    if all(map(is_relay, chain.raised)):
        return Rank.RELAY
    if all(is_relay(raised) or is_aftermath(raised) for raised in chain.raised):
        return Rank.AFTERMATH
    uncaught = first.level is None and not _BESIDE_THE_MAIN_THREAD.search(chain.intro)
    return Rank.FATAL if announced or (uncaught and chain.is_whole) else Rank.LOGGED
