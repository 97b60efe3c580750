"""Recurrent layers, which keep a state of fixed size for each request."""

from collections.abc import Iterator

from modelctl.memory.fields import Fields
from modelctl.memory.model.parts import CacheFormat, LayerCache, LayerPart, Tensor
from modelctl.memory.parallel import Sharding
from modelctl.memory.units import FLOAT_BYTES


class Recurrent(LayerPart):
    """A short convolution followed by a state matrix for each head."""

    def __init__(self, config: Fields, kernel: int) -> None:
        self.hidden = config.count("hidden_size")
        self.kernel = kernel
        self.ssm_bytes = FLOAT_BYTES.get(config.text("mamba_ssm_cache_dtype", "mamba_ssm_dtype"))

    def channels(self, sharding: Sharding) -> int:
        raise NotImplementedError

    def state_values(self, sharding: Sharding) -> int:
        raise NotImplementedError

    def caches(self, sharding: Sharding, form: CacheFormat) -> list[LayerCache]:
        history = self.kernel - 1 + form.speculative_tokens
        conv = self.channels(sharding) * history * form.conv_bytes
        return [LayerCache("state", conv + self.state_bytes(sharding, form))]

    def state_bytes(self, sharding: Sharding, form: CacheFormat) -> int:
        return self.state_values(sharding) * (form.ssm_bytes or self.ssm_bytes or form.conv_bytes)

    def activations(self, sharding: Sharding) -> int:
        return 3 * self.channels(sharding)


class GatedDelta(Recurrent):
    def __init__(self, config: Fields) -> None:
        super().__init__(config, config.count("linear_conv_kernel_dim"))
        self.input_name = config.text("in_proj_name", default="in_proj_qkv")
        self.key_heads = config.count("linear_num_key_heads")
        self.value_heads = config.count("linear_num_value_heads")
        self.key_size = config.count("linear_key_head_dim")
        self.value_size = config.count("linear_value_head_dim")

    def channels(self, sharding: Sharding) -> int:
        keys = sharding.share(self.key_heads, "linear-attention key heads") * self.key_size
        return 2 * keys + self._values(sharding)

    def state_values(self, sharding: Sharding) -> int:
        return self._values(sharding) * self.key_size

    def tensors(self, sharding: Sharding) -> Iterator[Tensor]:
        channels, values = self.channels(sharding), self._values(sharding)
        gates = 2 * self.value_heads // sharding.tensor
        yield Tensor(f"linear_attn.{self.input_name}", channels + values, self.hidden)
        yield Tensor("linear_attn.in_proj_b", gates, self.hidden, "plain")
        yield Tensor("linear_attn.conv1d", channels, self.kernel, "plain")
        yield Tensor("linear_attn.out_proj", self.hidden, values)

    def _values(self, sharding: Sharding) -> int:
        return sharding.share(self.value_heads, "linear-attention value heads") * self.value_size


class KimiDelta(Recurrent):
    """Kimi's delta attention (KDA), whose state is always in 32 bits."""

    def __init__(self, config: Fields) -> None:
        own = config.section("linear_attn_config")
        super().__init__(config, own.count("short_conv_kernel_size"))
        self.heads = own.count("num_heads")
        self.head_size = own.count("head_dim")
        self.ssm_bytes = 4

    def channels(self, sharding: Sharding) -> int:
        return 3 * self._width(sharding)

    def state_values(self, sharding: Sharding) -> int:
        return self._width(sharding) * self.head_size

    def tensors(self, sharding: Sharding) -> Iterator[Tensor]:
        width = self._width(sharding)
        gates = self.heads // sharding.tensor + 2 * self.head_size
        yield Tensor("self_attn.q_proj", 3 * width + gates, self.hidden)
        yield Tensor("self_attn.f_b_proj", 2 * width, self.head_size)
        yield Tensor("self_attn.q_conv1d", 3 * width, self.kernel, "plain")
        yield Tensor("self_attn.o_proj", self.hidden, width)

    def _width(self, sharding: Sharding) -> int:
        return sharding.share(self.heads, "linear-attention heads") * self.head_size


class Mamba2(Recurrent):
    def __init__(self, config: Fields, name: str) -> None:
        super().__init__(config, config.count("conv_kernel", "mamba_d_conv"))
        self.name = name
        self.heads = config.count("mamba_num_heads", "mamba_n_heads")
        self.head_size = config.count("mamba_head_dim", "mamba_d_head")
        self.groups = config.count("n_groups", "mamba_n_groups")
        self.state_size = config.count("ssm_state_size", "mamba_d_state")

    def channels(self, sharding: Sharding) -> int:
        groups = sharding.share(self.groups, "Mamba groups") if self.groups > 1 else 1
        return self._width(sharding) + 2 * groups * self.state_size

    def state_values(self, sharding: Sharding) -> int:
        return self._width(sharding) * self.state_size

    def state_bytes(self, sharding: Sharding, form: CacheFormat) -> int:
        scales = 4 * self._width(sharding) if form.ssm_bytes == 1 else 0  # One for each 8-bit row.
        return super().state_bytes(sharding, form) + scales

    def tensors(self, sharding: Sharding) -> Iterator[Tensor]:
        channels, width = self.channels(sharding), self._width(sharding)
        inputs = width + channels + self.heads // sharding.tensor
        yield Tensor(f"{self.name}.in_proj", inputs, self.hidden)
        yield Tensor(f"{self.name}.conv1d", channels, self.kernel + 1, "plain")
        yield Tensor(f"{self.name}.out_proj", self.hidden, width)

    def _width(self, sharding: Sharding) -> int:
        return sharding.share(self.heads, "Mamba heads") * self.head_size


class ShortConvolution(Recurrent):
    """A gated convolution, with no state matrix after it."""

    def __init__(self, config: Fields) -> None:
        super().__init__(config, config.count("conv_L_cache"))

    def channels(self, sharding: Sharding) -> int:
        return sharding.share(self.hidden, "convolution channels")

    def state_values(self, sharding: Sharding) -> int:
        return 0

    def tensors(self, sharding: Sharding) -> Iterator[Tensor]:
        channels = self.channels(sharding)
        yield Tensor("conv.in_proj", 3 * channels, self.hidden, fused=3)
        yield Tensor("conv.conv", channels, self.kernel, "plain")
        yield Tensor("conv.out_proj", self.hidden, channels)
