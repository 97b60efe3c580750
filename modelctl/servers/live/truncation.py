"""How many of a server's responses were cut or lost, summed up for `status`."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from modelctl import paths
from modelctl.records import record
from modelctl.records.endings import TOLERATED_SHARE, Ending, share

if TYPE_CHECKING:
    from prometheus_client.samples import Sample

    from modelctl.records.engine_settings import EngineSettings

_WHILE_THINKING = "ended while thinking"
_SEE_THE_RECORD = "See `modelctl explain --since 1d`."


def record_path(name: str) -> Path:
    return paths.state_dir(name) / record.FILE_NAME


@dataclass(frozen=True)
class Truncation:
    """Counts under the current settings. None is unknown, which is not zero."""

    finished: int | None = None
    cut: int | None = None
    """By either limit. Prometheus knows this, and not always which."""
    cut_by_context: int | None = None
    cut_by_max_tokens: int | None = None
    abandoned: int | None = None
    rejected: int | None = None
    ended_while_thinking: int | None = None

    @property
    def description(self) -> str:
        """Sum the counts up in one line for `status`."""
        if not (self.finished or self.abandoned or self.rejected):
            return "unknown" if self.finished is None else "none yet"
        parts = [f"{self.finished:,} finished"]
        parts += [f"{share(count, total)} {what}" for count, total, what, _ in self._losses()]
        return ", ".join(parts)

    @property
    def warnings(self) -> list[str]:
        return [
            f"{count:,} of {total:,} requests ({share(count, total)}) "
            f"{'' if what == _WHILE_THINKING else 'were '}{what}. {advice}"
            for count, total, what, advice in self._losses()
            if count > TOLERATED_SHARE * total
        ]

    def _losses(self) -> list[tuple[int, int, str, str]]:
        finished = self.finished or 0
        asked = finished + (self.abandoned or 0) + (self.rejected or 0)
        unsplit = self.cut if self.cut_by_context is None else None
        losses = [
            (self.cut_by_context, finished, "cut by the context", "See `modelctl lengths`."),
            (self.cut_by_max_tokens, finished, "cut by max_tokens", "Raise it in the client."),
            (unsplit, finished, "cut by the context or max_tokens", "See `modelctl explain`."),
            (self.ended_while_thinking, finished, _WHILE_THINKING, _SEE_THE_RECORD),
            (self.abandoned, asked, "abandoned", "A client's timeout drops the longest traces."),
            (self.rejected, asked, "rejected", "`modelctl explain --since 1d` says why."),
        ]
        return [(n, total, what, advice) for n, total, what, advice in losses if n is not None]


def truncation(name: str, settings_id: str, samples: "Iterable[Sample] | None") -> Truncation:
    counts = record.count(record_path(name), settings_id)
    if any(counts.values()) or recorded_settings(name, settings_id):
        thinking = record.count_ended_while_thinking(record_path(name), settings_id)
        return _from_record(counts, thinking)
    return _from_prometheus(list(samples or ()))


def recorded_settings(name: str, settings_id: str) -> "EngineSettings | None":
    """Read the engine's settings, or give None if no recorder has run under this launch's."""
    from modelctl.records.engine_settings import FILE_NAME, EngineSettings

    server = EngineSettings.load(paths.state_dir(name) / FILE_NAME)
    return server if server and server.settings_id == settings_id else None


def _from_record(counts: dict[str, int], thinking: int | None) -> Truncation:
    context, max_tokens = counts[Ending.CONTEXT_LIMIT], counts[Ending.MAX_TOKENS]
    abandoned, rejected = counts[record.ABANDONED], counts[record.REJECTED]
    finished = sum(counts.values()) - abandoned - rejected
    cut = context + max_tokens
    return Truncation(finished, cut, context, max_tokens, abandoned, rejected, thinking)


def _from_prometheus(samples: "list[Sample]") -> Truncation:
    """Count from vLLM's metrics.

    They start at the last launch, include probes, and have one reason for both limits.
    """
    successes = [sample for sample in samples if sample.name == "vllm:request_success_total"]
    if not successes:
        return Truncation()
    finished = int(sum(sample.value for sample in successes))
    cut = int(sum(s.value for s in successes if s.labels.get("finished_reason") == "length"))
    each = None if cut else 0
    return Truncation(finished, cut, each, each)
