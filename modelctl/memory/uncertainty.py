"""How far the room for the cache may be from the estimate. The range and the verdict share it."""

from collections.abc import Iterator
from math import hypot
from typing import NamedTuple

from modelctl.memory.model.feedforward import Experts
from modelctl.memory.overhead import Overhead
from modelctl.memory.releases import was_read
from modelctl.memory.settings import Settings
from modelctl.memory.subject import Subject
from modelctl.memory.units import GIB

COMPILE_DOUBT = 0.7
"""How much of what compiling adds to the peak is added to the range."""


class Spread(NamedTuple):
    below: int
    above: int


def estimated_spread(
    subject: Subject, settings: Settings, weights: int, overhead: Overhead
) -> Spread:
    """The errors have separate causes, so they add as squares."""
    error = hypot(
        _weights_error(subject, settings) * weights, *_errors(subject, settings, overhead)
    )
    doubt = COMPILE_DOUBT * overhead.compiling
    if settings.conditions.warm:  # It misses after some changes of flags.
        return Spread(int(error + doubt), int(error))
    return Spread(int(error + doubt / 2), int(error + doubt / 2))


def _weights_error(subject: Subject, settings: Settings) -> float:
    if subject.model.unlisted:
        return 0.01 if subject.stored else 0.08
    if subject.stored and settings.quantization is subject.quantization:
        return 0.002
    return 0.008 if settings.quantization.method else 0.005


def _errors(subject: Subject, settings: Settings, overhead: Overhead) -> Iterator[float]:
    conditions, gpu = settings.conditions, settings.gpu
    yield 0.08 * (overhead.peak + overhead.buffers)
    yield 0.4 * overhead.graphs * settings.counts_graphs
    causes = (
        (0.25, True),
        (0.25, settings.compiles and not conditions.warm),
        (0.6, not was_read(conditions.release)),
        (0.6, subject.model.unlisted),
        (0.2, settings.quantization.method),
        (0.3, subject.model.has(Experts)),
        (0.3, settings.vision),
        (0.3, settings.adapters),
        (0.6, settings.speculation.layers),
        (0.5 if gpu.has_nvswitch else 0.2, settings.parallel.workers > 1),
        (0.9, gpu.unified),
    )
    yield from (gib * GIB for gib, applies in causes if applies)
