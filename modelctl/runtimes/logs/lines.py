"""The lines of a log, each with the process and the logger that wrote it."""

import re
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


class Line(NamedTuple):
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


def read_lines(log: str) -> list[Line]:
    plain = _UNENDED_PROGRESS_BAR.sub("\\1]\n", _COLOUR.sub("", log))
    return [_line(number, text) for number, text in enumerate(plain.splitlines())]


def shortened(text: str, length: int) -> str:
    """Both ends of a text, since either may hold the reason."""
    if len(text) <= length:
        return text
    tail = length // 4
    return f"{text[: length - tail - 3]} … {text[-tail:]}"


def _line(number: int, raw: str) -> Line:
    prefix = _PREFIX.match(raw)
    assert prefix  # every part of it is optional
    level = prefix["level"] or prefix["uvicorn"] or prefix["stamped"]
    level = level or _GLOG_LEVELS.get(prefix["glog"]) or ("" if prefix["stamp"] else None)
    text = _GROUP_MARGIN.sub("", shortened(raw[prefix.end() :].rstrip(), _LONGEST_LINE))
    source = prefix["source"] or ("torch" if prefix["glog"] else "")
    return Line(number, prefix["process"].strip(), level, source, text)
