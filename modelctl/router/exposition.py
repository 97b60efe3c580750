"""Prometheus's text format: writing the router's own series, and merging its servers' scrapes.

It works on lines. prometheus_client's parser would rename some counters, and hold up every stream
for as long as it took over the buckets.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_OWN_PREFIX = "modelctl_"
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
_NAME = r"[a-zA-Z_:][a-zA-Z0-9_:]*"
_LABEL = re.compile(r'([a-zA-Z_][a-zA-Z0-9_]*)="(?:[^"\\]|\\[\\"n])*+"')
_NUMBER = r"(?:[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|[-+]?Inf|NaN)"
_SAMPLE = re.compile(
    rf"(?P<name>{_NAME})(?:\{{(?P<labels>(?:{_LABEL.pattern}(?:, ?|(?=\}})))*+)\}})?"
    rf" +(?P<value>{_NUMBER}(?: [0-9]+)?)"
)
_COMMENT = re.compile(
    rf"# (HELP) ({_NAME}) .*|# (TYPE) ({_NAME}) (?:counter|gauge|histogram|summary|untyped)"
)
_PART = re.compile(r"_(?:bucket|count|sum)$")


@dataclass
class _Family:
    comments: dict[str, str] = field(default_factory=dict)
    """Its HELP and its TYPE, from the first server that gave each."""
    samples: dict[str, str] = field(default_factory=dict)

    @property
    def has_parts(self) -> bool:
        return self.comments.get("TYPE", "").endswith((" histogram", " summary"))

    def lines(self) -> Iterator[str]:
        yield from sorted(self.comments.values())
        yield from (f"{series} {value}" for series, value in self.samples.items())


def own_family(
    name: str, meaning: str, samples: Iterable[tuple[Mapping[str, str], int | None]]
) -> str:
    """Write a gauge or, if its name says so, a counter. A value that is unknown is left out."""
    name, kind = _OWN_PREFIX + name, "counter" if name.endswith("_total") else "gauge"
    lines = (f"{name}{{{_pairs(of)}}} {value:d}\n" for of, value in samples if value is not None)
    return "".join([f"# HELP {name} {meaning}\n# TYPE {name} {kind}\n", *lines])


def merged(scrapes: Mapping[str, str]) -> str:
    """Merge scrapes, given by server. A bad line is left out, or it would spoil them all."""
    families: dict[str, _Family] = {}
    for server, text in scrapes.items():
        label = _pairs({"server": server})
        for line in text.replace("\r\n", "\n").split("\n"):
            if sample := _SAMPLE.fullmatch(line):
                name, whole = sample["name"], families.get(_PART.sub("", sample["name"]))
                if not (whole and whole.has_parts):
                    whole = families.setdefault(name, _Family())
                whole.samples[name + _joined(label, sample["labels"] or "")] = sample["value"]
            elif comment := _COMMENT.fullmatch(line):
                kind, name = filter(None, comment.groups())
                families.setdefault(name, _Family()).comments.setdefault(kind, line)
    theirs = (f for name, f in families.items() if f.samples and not name.startswith(_OWN_PREFIX))
    return "".join(f"{line}\n" for family in theirs for line in family.lines())


def _pairs(labels: Mapping[str, str]) -> str:
    return ",".join(f'{name}="{value.translate(_ESCAPES)}"' for name, value in labels.items())


def _joined(server: str, own: str) -> str:
    """Put the server's label first. One of the same name is renamed, as Prometheus would do."""
    if 'server="' in own:
        own = _LABEL.sub(lambda label: "exported_" * (label[1] == "server") + label[0], own)
    return f"{{{server},{own}}}" if own else f"{{{server}}}"
