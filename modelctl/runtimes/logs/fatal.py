"""Which error in a log ended the runtime, and which it survived or only passed on."""

import re
from enum import IntEnum

from modelctl.runtimes.logs.lines import Line
from modelctl.runtimes.logs.tracebacks import Chain, Raised

_ANNOUNCED_FATAL = re.compile(
    r"failed to start|fatal error|hit an exception|WorkerProc failed|^Process \S+:$"
)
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
    r"^EOFError$|^[\w.]*(BrokenPipeError|KeyboardInterrupt|CancelledError|SystemExit)\b"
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

    CLEAN_UP = 4
    """What went wrong after such a report, while the rest shut down."""

    SURVIVED = 5


def fatal_chain(chains: list[Chain], lines: list[Line]) -> Chain | None:
    progress = _Progress(lines)
    ranked: list[tuple[Rank, Chain]] = []
    death_reported = False
    for each in chains:
        rank = _rank(each, progress, death_reported)
        ranked.append((rank, each))
        # A group is followed by its own members.
        death_reported |= rank is Rank.RELAY and "ExceptionGroup" not in each.raised[-1].lines[0]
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
        self.last = {_writer(line): line.number for line in working}
        self.first = {_writer(line): line.number for line in reversed(working)}

    def went_on_after(self, chain: Chain) -> bool:
        line = chain.first
        if self.last.get(_writer(line), -1) > line.number:
            return True
        if line.process:
            return False
        # With no prefix it may be any process's. The others outlive a crash in C for a while,
        # so only a newcomer shows that the start survived one.
        later = self.last if line.level or chain.has_traceback else self.first
        return any(number > line.number for number in later.values())


def _writer(line: Line) -> str:
    """The process that wrote a line. Uvicorn's lines may have no prefix, but are the server's."""
    by_uvicorn = line.level == "INFO" and not line.process and not line.source
    return "APIServer" if by_uvicorn or "APIServer" in line.process else line.process


def _rank(chain: Chain, progress: _Progress, death_reported: bool) -> Rank:
    first = chain.first
    announced = chain.reaches_main or _ANNOUNCED_FATAL.search(chain.intro)
    harmless = _LOGGED_AS_HARMLESS if first.level else _IGNORED_BY_PYTHON
    survived = first.level in ("DEBUG", "INFO", "WARNING") or harmless.search(chain.intro)
    if not announced and (survived or progress.went_on_after(chain)):
        return Rank.SURVIVED
    if all(map(is_relay, chain.raised)):
        return Rank.RELAY
    if death_reported and not announced:
        return Rank.CLEAN_UP
    if all(is_relay(raised) or is_aftermath(raised) for raised in chain.raised):
        return Rank.AFTERMATH
    uncaught = first.level is None and not _BESIDE_THE_MAIN_THREAD.search(chain.intro)
    return Rank.FATAL if announced or (uncaught and chain.is_whole) else Rank.LOGGED
