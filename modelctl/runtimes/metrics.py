"""A Prometheus scrape, and the load that it shows."""

import math
import re
from copy import copy
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from prometheus_client.samples import Sample

# Comments, histogram buckets and creation times are most of a scrape, and the parser is slow.
_UNREAD = re.compile(r"#|[\w:]+_(?:bucket|created)\{")


class Load(NamedTuple):
    running: int
    waiting: int
    kv_usage: float | None = None
    kv_tokens: int | None = None
    prompt_tokens: float | None = None
    generated_tokens: float | None = None
    prefix_queries: float | None = None
    prefix_hits: float | None = None
    preemptions: float | None = None


class Metrics:
    def __init__(self, text: str) -> None:
        """Parse a scrape. Raises ValueError for text that is not in Prometheus's format."""
        from prometheus_client.parser import text_string_to_metric_families

        lines = [line for line in text.splitlines() if not _UNREAD.match(line)]
        families = text_string_to_metric_families("\n".join(lines))
        self.samples: list[Sample] = [sample for family in families for sample in family.samples]

    def values(self, name: str) -> list[float]:
        """List a metric's value for each engine, or none at all if any is not a count."""
        values = [sample.value for sample in self.samples if sample.name == name]
        return values if all(math.isfinite(value) and value >= 0 for value in values) else []

    def total(self, name: str) -> float | None:
        return sum(values) if (values := self.values(name)) else None

    def mean(self, name: str) -> float | None:
        return sum(values) / len(values) if (values := self.values(name)) else None

    def split(self, label: str) -> dict[str, "Metrics"]:
        """Part the samples by a label's value. Those without the label are left out."""
        parts = {s.labels[label]: self for s in self.samples if label in s.labels}
        for value in parts:
            parts[value] = part = copy(self)
            part.samples = [s for s in self.samples if s.labels.get(label) == value]
        return parts

    def labels(self, name: str, label: str) -> list[str]:
        return [s.labels[label] for s in self.samples if s.name == name and label in s.labels]
