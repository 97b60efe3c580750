"""Reading a log into lines, and untangling the errors that its processes wrote among them."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

_LONGEST_LINE = 4000
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_UNENDED_PROGRESS_BAR = re.compile(r"(it/s|s/it)\](?=\S)")
_PREFIX = re.compile(
    r"(?P<process>(?:\([\w :.=-]*pid=\d+[^)]*\) ?|\[rank\d+\]: ?)*)"
    r"(?:(?P<level>[A-Z]{4,8}) [\d-]+ [\d:.,]+ \[?(?P<source>[^\]]*)\] ?"  # vLLM's
    r"|(?P<uvicorn>INFO|WARNING|ERROR|CRITICAL): +"
    r"|\[?(?P<glog>[IWEF])\d{3,4} [\d:.]+ [^\]]*\] ?(?:\[\d+/\d+\] ?)?"  # PyTorch's
    r"|(?P<stamp>\[\d{4}-\d\d-\d\d [^\]]*\] )(?:(?P<stamped>INFO|WARNING|ERROR): +)?)?"  # SGLang's
)
_GLOG_LEVELS = {"I": "DEBUG", "W": "WARNING", "E": "ERROR", "F": "CRITICAL"}
_GROUP_MARGIN = re.compile(r"^ {2,}(\| ?|\+ (?=Exception Group)|\+[-+].*)")
_WINDING_DOWN = re.compile(
    r"exit|terminat|shut|clean|stop|clos|abort|kill|\bsig|destroy|dump|fail|error|exception|"
    r"traceback|finished server|NCCL|waiting for| 5\d\d ",
    re.I,
)

_TRACEBACK = "Traceback (most recent call last):"
_DIRECT_CAUSE = "The above exception was the direct cause"
_WHILE_HANDLING = "During handling of the above exception"
_HEADLINE = re.compile(r"[A-Za-z_][\w.<>]*(\([\w.]+\))?(:|$)")
_FRAME = re.compile(r'\s+File ".*?([^/"]+)", line (\d+)')
_MAIN_FRAME = re.compile(
    r'\s+File ".*(/bin/(vllm|sglang)|/(multiprocessing/(process|spawn)|entrypoints/cli/\w+)\.py)",'
)
_PYTHONS_OWN_INTRO = re.compile(r"Exception (ignored|in) |Process \S+:$|--- Logging error")
_LONE_ERROR = re.compile(r"[\w.]*(Error|Exception)(:|$)|\[Errno \d+\]")
_LAST_WORDS = re.compile(
    r"(?!collect2|ninja|[\w+-]*(cc|\+\+|clang|cc1\w*):)[\w .-]+: error: "  # argparse's
    r"|docker: |terminate called |Fatal Python error|!* ?Segfault encountered|LLVM ERROR|OMP: Error"
    r"|.*(error while loading shared libraries|symbol lookup error|' panicked at )"
    r"|.*(Segmentation fault|Illegal instruction|Bus error)( \(core dumped\)|$)"
)


class LogLine(NamedTuple):
    number: int
    process: str
    """As its prefix names it. Compilers and libraries in C write with none."""

    level: str | None
    """None for what no logger wrote, and empty where the logger does not say."""

    source: str
    """The logging call. vLLM repeats it on each line of one record."""

    text: str

    @property
    def shows_progress(self) -> bool:
        """Whether its process was still at work, and not failing or shutting down."""
        return self.level in ("INFO", "") and not _WINDING_DOWN.search(self.text[:80])


def read_lines(log: str) -> list[LogLine]:
    plain = _UNENDED_PROGRESS_BAR.sub("\\1]\n", _COLOUR.sub("", log))
    return [_line(number, text) for number, text in enumerate(plain.splitlines())]


def shortened(text: str, length: int) -> str:
    """Both ends of a text, since either may hold the reason."""
    if len(text) <= length:
        return text
    tail = length // 4
    return f"{text[: length - tail - 3]} … {text[-tail:]}"


def _line(number: int, raw: str) -> LogLine:
    prefix = _PREFIX.match(raw)
    assert prefix  # every part of it is optional
    level = prefix["level"] or prefix["uvicorn"] or prefix["stamped"]
    level = level or _GLOG_LEVELS.get(prefix["glog"]) or ("" if prefix["stamp"] else None)
    text = _GROUP_MARGIN.sub("", shortened(raw[prefix.end() :].rstrip(), _LONGEST_LINE))
    source = prefix["source"] or ("torch" if prefix["glog"] else "")
    return LogLine(number, prefix["process"].strip(), level, source, text)


@dataclass
class Raised:
    """One exception: its type and the first line of its message, then the rest."""

    lines: list[str]
    place: str = ""
    """Its last frame: the file, and the line of source."""

    was_handled: bool = False
    """The next one arose while this was being handled, and does not name it as its cause."""


@dataclass
class Chain:
    """Exceptions that led to one another, the earliest first."""

    first: LogLine
    intro: str
    """What its process said just before, such as "EngineCore failed to start"."""

    is_whole: bool = True
    """False for a line that only looks like an exception, with no traceback."""

    reaches_main: bool = False
    """Its frames begin where the process does, so nothing caught it."""

    raised: list[Raised] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)

    @property
    def has_traceback(self) -> bool:
        return self.first.text.endswith(_TRACEBACK)

    @property
    def goes_on_to_quote(self) -> bool:
        """Whether its message so far is one that introduces the traceback of a child process."""
        message = "".join(self.raised[-1].lines[1:]) if self.raised else "none"
        return not message and self.raised[-1].lines[0].endswith(":")


def chains_in(lines: list[LogLine]) -> list[Chain]:
    streams: dict[tuple[str, str], list[LogLine | None]] = defaultdict(list)
    last_progress: dict[tuple[str, str], LogLine | None] = {}
    progress = None
    for line in lines:
        key = line.process, line.source
        progress = line if line.shows_progress else progress
        if last_progress.get(key) != progress:  # work went on since this stream's last line
            streams[key].append(None)
        last_progress[key] = progress
        streams[key].append(line)
    found = [chain for stream in streams.values() for chain in _chains(stream) if chain.raised]
    return sorted(found, key=lambda chain: chain.first.number)


def _chains(stream: list[LogLine | None]) -> list[Chain]:
    """Find the chains that one logging call of one process wrote. None ends a message."""
    chain: Chain | None = None
    chains: list[Chain] = []
    in_frames = linked = False
    previous = place = ""
    for line in stream:
        if line is None:
            chain, previous = (chain, previous) if in_frames or linked else (None, "")
            continue
        text = line.text
        if text.endswith(_TRACEBACK):
            if chain is None or not (linked or chain.goes_on_to_quote):
                chains.append(chain := Chain(line, text.removesuffix(_TRACEBACK) or previous))
            in_frames, linked = True, False
        elif chain and chain.raised and text.startswith((_DIRECT_CAUSE, _WHILE_HANDLING)):
            chain.raised[-1].was_handled = text.startswith(_WHILE_HANDLING)
            linked = True
        elif chain and (in_frames or linked):
            chain.reaches_main |= line.level is None and bool(_MAIN_FRAME.match(text))
            if _HEADLINE.match(text):
                chain.raised.append(Raised([text], place))
                in_frames = linked = False
            elif frame := _FRAME.match(text):
                place = f"{frame[1]}:{frame[2]}"
            elif text.strip(" ^~"):
                place = f"{place}: {text.strip()}"
        elif line.level is None and _PYTHONS_OWN_INTRO.match(text):
            chain = None
        elif chain and (line.level is None or line.source == chain.first.source != ""):
            chain.raised[-1].lines.append(text)
        elif (dying := bool(_LAST_WORDS.match(text))) or _LONE_ERROR.match(text):
            chains.append(chain := Chain(line, previous, dying, raised=[Raised([text])]))
        else:
            chain = None
        if chain:
            chain.numbers.append(line.number)
        previous = text or previous
    return chains
