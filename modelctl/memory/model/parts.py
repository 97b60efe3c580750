"""What every part of a layer tells the planner: its tensors, its cache and its activations."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from modelctl.memory.parallel import Sharding
from modelctl.memory.units import ceil_div, round_up


class Tensor(NamedTuple):
    """One allocation on one GPU. Projections that vLLM fuses go by the first one's name."""

    name: str
    rows: int
    columns: int = 1
    role: Literal["linear", "experts", "head", "plain", "derived"] = "linear"
    """Only the first three can be quantised. A derived tensor is not in the checkpoint."""
    copies: int = 1
    fused: int = 1
    """How many of the checkpoint's projections it joins."""


class Packing(NamedTuple):
    """The layout of a quantised cache whose scales are stored beside its keys and values."""

    key_bits: int
    value_bits: int
    scale_bytes: int
    """For a key and a value together."""
    group: int = 0
    """Values that share a scale. 0 is a whole head."""


class CacheFormat(NamedTuple):
    """How wide each kind of cache is in one launch."""

    kv_bytes: int
    conv_bytes: int
    ssm_bytes: int | None
    """None leaves it to the model."""
    speculative_tokens: int
    packing: Packing | None = None
    block_size: int = 0
    fp8_windows: bool = False
    """Sliding layers are kept in fp8, whatever the packing of the others."""

    def head_bytes(self, head_size: int) -> int:
        """Count the bytes of one token's key and value, for one head."""
        if self.packing is None:
            return 2 * head_size * self.kv_bytes
        key_bits, value_bits, scale_bytes, group = self.packing
        scales = scale_bytes * (head_size // group if group else 1)
        return round_up(ceil_div(head_size * (key_bits + value_bits), 8) + scales, 2)


class LayerCache(NamedTuple):
    """One layer's cache on one GPU."""

    kind: Literal["full", "sliding", "chunked", "state", "ring"]
    size: int
    """Bytes per token; for a state, bytes per request."""
    window: int = 0
    index_size: int = 0
    """Bytes per token of a sparse-attention index, which is kept beside the page."""
    tokens: int = 0
    """The tokens in a page, once that is settled. `size` is then that page's bytes."""
    stage: int = 0
    """The pipeline stage that holds it."""
    drafts: bool = False


class Rope(NamedTuple):
    """A table of rotary positions. Layers that ask for equal tables share one."""

    positions: int
    width: int
    base: float
    stretched: bool = False
    """Some releases make it longer than the text needs, for video."""


class LayerPart:
    """One part of a layer, such as its attention or its MLP."""

    rope: Rope | None = None
    slides = False

    @property
    def shape(self) -> tuple[object, ...]:
        """A key that is equal for parts that take the same memory."""
        return type(self), *(
            v.shape if isinstance(v, LayerPart) else v for v in vars(self).values()
        )

    def tensors(self, sharding: Sharding) -> Iterator[Tensor]:
        raise NotImplementedError

    def caches(self, sharding: Sharding, form: CacheFormat) -> list[LayerCache]:
        return []

    def activations(self, sharding: Sharding) -> int:
        """Count the values that are alive at once for each token of a batch."""
        return 0

    def workspace(self, sharding: Sharding) -> int:
        """Count the values, for each token of a batch, that it needs in the shared workspace."""
        return 0
