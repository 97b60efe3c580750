"""Tokens a second, from the counters of successive statuses."""

from collections import deque
from typing import NamedTuple

from modelctl.servers.live.status import Status

WINDOW_SAMPLES = 4


class _Sample(NamedTuple):
    time: float
    pid: int | None
    prompt: float
    generated: float


class Throughput:
    """A rate is None until one process has been seen twice: a restart resets the counters."""

    def __init__(self) -> None:
        self.prompt: float | None = None
        self.generated: float | None = None
        self.peak = 0.0
        self._samples: deque[_Sample] = deque(maxlen=WINDOW_SAMPLES)

    def add(self, status: Status, now: float) -> None:
        self.prompt = self.generated = None
        load = status.load
        if load is None or load.prompt_tokens is None or load.generated_tokens is None:
            return
        last = _Sample(now, status.pid, load.prompt_tokens, load.generated_tokens)
        if self._samples and not _continues(self._samples[-1], last):
            self._samples.clear()
        self._samples.append(last)
        first = self._samples[0]
        if seconds := last.time - first.time:
            self.prompt = (last.prompt - first.prompt) / seconds
            self.generated = (last.generated - first.generated) / seconds
            self.peak = max(self.peak, self.generated)


def _continues(before: _Sample, after: _Sample) -> bool:
    grew = after.prompt >= before.prompt and after.generated >= before.generated
    return grew and after.pid == before.pid
