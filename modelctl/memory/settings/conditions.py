"""The circumstances of a launch, apart from its model, flags and GPUs."""

from collections.abc import Mapping
from typing import NamedTuple

from modelctl.memory.fitted import Fitted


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
