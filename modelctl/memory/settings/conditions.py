"""The circumstances of a launch, apart from its model, flags and GPUs."""

from collections.abc import Mapping
from typing import NamedTuple

from modelctl.memory.fitted import Fitted


class Measurement(NamedTuple):
    """What one start held on each GPU, in bytes, beside what had been estimated."""

    model: str
    """A digest of the card, the release, the compile state and the config."""
    settings: str
    """A digest of the settings that shape memory, but for the next two."""
    context: int
    fraction: float
    estimated_weights: int
    estimated_overhead: int
    weights: int
    overhead: int

    @property
    def launch(self) -> tuple[object, ...]:
        return self.model, self.settings, self.context, self.fraction


class Conditions(NamedTuple):
    release: tuple[int, ...]
    warm: bool
    """The compile cache is filled."""
    emulated: bool
    environ: Mapping[str, str]
    shared: bool = False
    """Another server uses one of its GPUs."""
    on_demand: bool = False
    fitted: Fitted = Fitted()
    measurements: tuple[Measurement, ...] = ()
