"""Which error in a log ended the runtime, and the few lines that show it.

An error is passed over if its process went on working, if it only reports another's death, or if it
arose in the clean-up after that. The earliest of the rest is the fatal one. If a process died with
no traceback, its last words are shown, or else its signal and the errors logged just before.
"""

import re
import signal
from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from modelctl.runtimes.logs.tracebacks import Chain, LogLine, Raised, chains_in, shortened

MOST_LINES = 5
MOST_CHARACTERS = 1000
_LOOK_BACK_LINES = 400
_IF_THERE_IS_ROOM = 9

_FAILED_LOOK_UP = re.compile(r"(Key|Index|Attribute|Lookup)Error|StopIteration")
_BLAMES_OTHER_CODE = re.compile(
    r"CalledProcessError|non-zero exit|NCCL|CUDA error|device-side|[Bb]uild|[Cc]ompil|ptxas", re.I
)
_DIAGNOSTIC = re.compile(
    r"\b(error|fatal)( #?[\w-]+)? *:|^FAILED:|\bKilled\b|\bld(\.\w+)?: (?!warning)|NCCL WARN"
    r"|undefined (reference|symbol)|not found|No such file|No space left|Permission denied"
    r"|Assertion .* failed|what\(\):|^\s*[\w.]*(Error|Exception)\b|#error ",
    re.I,
)
_NOISE = re.compile(
    r"^\s*(\[\d+/\d+\] |File \"|raise |frame #|[\^~| ]+$|\d+ \||In file included|from /)"
    r"|^ninja: (Entering|build stopped)|^collect2: error: ld returned|^compilation terminated"
    r"|^(?!.*(error|fatal) *:).* -(c|o) \S|[Ww]arning\b[^:]{0,12}:|warnings\.warn|NCCL INFO"
    r"|For (further|more) information|might be asynchronously|For debugging consider|^Compile with"
    r"|^Search for|TORCHDYNAMO_VERBOSE|TORCH_LOGS|^Last error:$"
    r"|most recent call first|^Extension modules: |it/s\]|s/it\]"
)
_QUOTED_EXCEPTION = re.compile(r"[\w.]+(Error|Exception)[(:]")
_ENDED_BY_SIGNAL = re.compile(r"(?:proc\(s\): \{.*?: |exit code:? )-(\d+)")
_CHILD_DIED = re.compile(
    r"(Worker proc|RayWorkerProc|Engine core proc) .* died unexpectedly|crashed with exit code"
)
_SIGNAL_NAMES = {str(each.value): each.name for each in signal.Signals}
_COMMAND = re.compile(r"Command '\[('[^']*'), .*\]'")
_VALIDATION_DETAIL = re.compile(r" \[type=.*")
_GUESS_AT_REMOTE_CODE = re.compile(r" If the \w+ is a custom .*?flag in the CLI\.")
_WORKER = re.compile(r"Engine|Worker|rank", re.I)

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


class Evidence(NamedTuple):
    shown: list[tuple[int, str]]
    """In reading order, each with its importance: 0 is the last to be left out."""

    searched: list[str]
    """Those and the rest of the error's text, in which a known failure may show."""

    in_worker: bool = False


def gather(lines: list[LogLine]) -> Evidence | None:
    chains = chains_in(lines)
    chain = fatal_chain(chains, lines)
    in_tracebacks = {n for c in chains if c.is_whole or c is chain for n in c.numbers}
    loose = [line for line in lines if line.number not in in_tracebacks]
    deaths = [line for line in loose if _CHILD_DIED.search(line.text)][-1:]
    if chain is None:
        last = [_tidy(line.text) for line in deaths]
        last += _logged_errors(_since_progress(loose, None))[-2:]
        return Evidence([(0, text) for text in last], last) if last else None

    raised = _telling(chain.raised)
    says_little = is_relay(raised[0]) or is_aftermath(raised[0])
    before = _since_progress([line for line in loose if line.number < chain.numbers[-1]], chain)
    output = _signs_of_a_death(lines, before, chain) if says_little else []
    if says_little or any(_BLAMES_OTHER_CODE.search(each.lines[0]) for each in raised):
        printed = [line.text for line in before if not line.level and _is_content(line.text)]
        child_failed = any("non-zero exit" in each.lines[0] for each in raised)
        output = (_diagnostics(printed) or printed[-2:] * child_failed) + output
    # The others may wait minutes for a process that has died, and then report only their wait.
    output = [_tidy(line.text) for line in deaths if line < chain.first] + output

    shown = _message(raised[0])
    shown += [(_IF_THERE_IS_ROOM, _tidy(each.lines[0])) for each in raised[1:-1]]
    shown += _message(raised[-1]) if raised[1:] else []
    shown += [(1 + place, text) for place, text in enumerate(output[:3])]
    rest = [_tidy(text) for each in raised for text in each.lines if _is_content(text)]
    searched = [*(text for _, text in shown), *rest, *output]
    return Evidence(shown, searched, bool(_WORKER.search(chain.first.process + chain.intro)))


def quoted(evidence: Evidence, needed: str | None = None) -> str:
    """The evidence within the limits, with the line that a hint rests on."""
    importance: dict[str, int] = {}
    for rank, text in [*evidence.shown, *([(0, needed)] if needed else [])]:
        importance[text] = min(rank, importance.get(text, rank))
    kept = sorted(importance, key=importance.__getitem__)[:MOST_LINES]
    if sum(map(len, kept)) > MOST_CHARACTERS:
        kept = [text for text in kept if importance[text] != _IF_THERE_IS_ROOM]
    room, fitted = MOST_CHARACTERS, {}
    for done, text in enumerate(sorted(kept, key=len)):  # short lines leave their room to the long
        fitted[text] = shortened(_with_signal_named(text), room // (len(kept) - done))
        room -= len(fitted[text])
    return "\n  ".join(fitted[text] for text in importance if text in fitted)


def _signs_of_a_death(lines: list[LogLine], before: list[LogLine], chain: Chain) -> list[str]:
    """What there is when a process died with no traceback: its signal, and the errors logged."""
    signalled = [_tidy(line.text) for line in lines if _ENDED_BY_SIGNAL.search(line.text)]
    at_work = {line.process: line.number for line in before if line.shows_progress}
    last_said = [line for line in before if line.number > at_work.get(line.process, -1)]
    errors = _logged_errors([line for line in last_said if line.text != chain.intro])
    return list(dict.fromkeys(signalled[:1] + errors[:1] + errors[-1:]))


def _with_signal_named(text: str) -> str:
    ended = _ENDED_BY_SIGNAL.search(text)
    name = _SIGNAL_NAMES.get(ended[1]) if ended else None
    return f"{text} ({name})" if name else text


def _telling(chain: list[Raised]) -> list[Raised]:
    """A chain less the exceptions that only pass on another, or that were caught on purpose."""
    for says_nothing in (
        is_aftermath,
        is_relay,
        lambda raised: raised.was_handled and _FAILED_LOOK_UP.match(raised.lines[0]),
    ):
        chain = [raised for raised in chain if not says_nothing(raised)] or chain
    return chain


def _message(raised: Raised) -> list[tuple[int, str]]:
    """Choose an exception's lines: the first, the diagnostics, then the beginning and the end."""
    headline, *rest = [raised.lines[0], *filter(_is_content, raised.lines[1:])]
    if "validation error" in headline:  # Pydantic's first line only counts those that follow
        return [(0, " ".join(map(_tidy, [headline, *rest[:4]])))]
    if ":" not in headline and not rest:  # a bare AssertionError says only where it was
        return [(0, f"{headline} at {raised.place}" if raised.place else headline)]
    rest = list(dict.fromkeys(map(_tidy, rest)))
    diagnostics = _diagnostics(rest)
    fillers = [text for text in rest[:1] + rest[-1:] + rest[1:2] if not _DIAGNOSTIC.search(text)]
    if rest and _QUOTED_EXCEPTION.match(rest[-1]):  # what leads up to it is source or context
        fillers = []
    chosen = list(dict.fromkeys(diagnostics + fillers))[:3]
    return [(0, _tidy(headline)), *((1 + chosen.index(t), t) for t in rest if t in chosen)]


def _diagnostics(texts: Iterable[str]) -> list[str]:
    """What compilers and libraries said was wrong. Parallel jobs repeat it, each in its words."""
    found: dict[str, str] = {}
    for text in filter(_is_content, texts):
        if diagnostic := _DIAGNOSTIC.search(text):
            gist = text[diagnostic.start() :]
            gist = gist.rpartition(" ")[0] if gist.startswith("FAILED:") else gist
            found.setdefault(re.sub(r"0x\w+|nccl-\w+", "", gist), _tidy(text))
    return list(found.values())


def _since_progress(lines: list[LogLine], chain: Chain | None) -> list[LogLine]:
    """The lines since the process that failed, or any if none did, was last seen at work."""
    recent = lines[-_LOOK_BACK_LINES:]
    process = chain.first.process if chain and not is_relay(chain.raised[0]) else None
    for place in reversed(range(len(recent))):
        line = recent[place]
        if line.shows_progress and process in (None, "", line.process):
            return recent[place + 1 :]
    return recent


def _logged_errors(lines: list[LogLine]) -> list[str]:
    serious = (line.text for line in lines if line.level in ("ERROR", "CRITICAL"))
    return [_tidy(text) for text in serious if _is_content(text)]


def _is_content(text: str) -> bool:
    return bool(text.strip()) and not _NOISE.search(text)


def _tidy(text: str) -> str:
    text = _COMMAND.sub(r"Command \1", text.strip())
    return _GUESS_AT_REMOTE_CODE.sub("", _VALIDATION_DETAIL.sub("", text))


class Likelihood(IntEnum):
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


def fatal_chain(chains: list[Chain], lines: list[LogLine]) -> Chain | None:
    progress = _Progress(lines)
    ranked: list[tuple[Likelihood, Chain]] = []
    death_reported = False
    for each in chains:
        rank = _rank(each, progress, death_reported)
        ranked.append((rank, each))
        # A group is followed by its own members.
        death_reported |= (
            rank is Likelihood.RELAY and "ExceptionGroup" not in each.raised[-1].lines[0]
        )
    rank, chain = min(ranked, key=lambda pair: pair[0], default=(Likelihood.SURVIVED, None))
    if chain is None or rank is Likelihood.SURVIVED:
        return None
    if rank is Likelihood.RELAY and _POINTS_AT_THE_LOG.search(" ".join(chain.raised[-1].lines)):
        logged = [c for c in chains if c.first.level == "ERROR" and c.first < chain.first]
        return logged[-1] if logged else chain
    return chain


def is_relay(raised: Raised) -> bool:
    return bool(_RELAY.search(" ".join(raised.lines[:2])))


def is_aftermath(raised: Raised) -> bool:
    return bool(_AFTERMATH.search(raised.lines[0]))


class _Progress:
    """When each process was first and last seen at work."""

    def __init__(self, lines: list[LogLine]) -> None:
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


def _writer(line: LogLine) -> str:
    """The process that wrote a line. Uvicorn's lines may have no prefix, but are the server's."""
    by_uvicorn = line.level == "INFO" and not line.process and not line.source
    return "APIServer" if by_uvicorn or "APIServer" in line.process else line.process


def _rank(chain: Chain, progress: _Progress, death_reported: bool) -> Likelihood:
    first = chain.first
    announced = chain.reaches_main or _ANNOUNCED_FATAL.search(chain.intro)
    harmless = _LOGGED_AS_HARMLESS if first.level else _IGNORED_BY_PYTHON
    survived = first.level in ("DEBUG", "INFO", "WARNING") or harmless.search(chain.intro)
    if not announced and (survived or progress.went_on_after(chain)):
        return Likelihood.SURVIVED
    if all(map(is_relay, chain.raised)):
        return Likelihood.RELAY
    if death_reported and not announced:
        return Likelihood.CLEAN_UP
    if all(is_relay(raised) or is_aftermath(raised) for raised in chain.raised):
        return Likelihood.AFTERMATH
    uncaught = first.level is None and not _BESIDE_THE_MAIN_THREAD.search(chain.intro)
    return Likelihood.FATAL if announced or (uncaught and chain.is_whole) else Likelihood.LOGGED
