"""Work out how wide the weights and each kind of cache are."""

from modelctl.errors import BadInput
from modelctl.memory.fields import Fields, FlagFields, Unsizable
from modelctl.memory.gpus import AMPERE, Gpu
from modelctl.memory.model import ModelShape
from modelctl.memory.model.parts import CacheFormat, Packing
from modelctl.memory.model.recurrent import Recurrent
from modelctl.memory.releases import ReleaseRules
from modelctl.memory.units import FLOAT_BYTES

FP8_CACHES = ("fp8", "fp8_e4m3", "fp8_e5m2", "fp8_inc", "fp8_ds_mla")
PACKINGS = {
    "fp8_per_token_head": Packing(8, 8, 8),
    "int8_per_token_head": Packing(8, 8, 8),
    "int4_per_token_head": Packing(4, 4, 8),
    "nvfp4": Packing(4, 4, 2, group=16),
    "nvfp4_4over6": Packing(4, 4, 2, group=16),
    "ultraquant_4bit": Packing(4, 4, 2, group=32),
    "turboquant_k8v4": Packing(8, 4, 4),
    "turboquant_4bit_nc": Packing(4, 4, 6),
    "turboquant_k3v4_nc": Packing(3, 4, 6),
    "turboquant_3bit_nc": Packing(3, 3, 6),
}
UNKNOWN_LAYOUTS = ("nvfp4_ds_mla", "mxfp4", "octave")
FP8_WINDOWS = ("nvfp4_swa_fp8", "nvfp4_4over6_swa_fp8")
SCALED_STATES = ("int8", "fp8")
SPARED_AT_EACH_END = 2
SKIPPED_LAYERS = "kv-cache-dtype-skip-layers"


class UnknownDtype(BadInput):
    """A number format that no known release has. Even a patch release or a nightly may add it."""


def with_usable_dtype(flags: Fields, model: ModelShape, gpu: Gpu) -> Fields:
    """Turn `--dtype auto` into float32 where neither 16-bit type will do."""
    no_halves = not (gpu.is_at_least(AMPERE) or model.takes_float16)
    if no_halves and flags.text("dtype", default="auto") == "auto":
        return FlagFields({**flags.values, "dtype": "float32"})
    return flags


def model_float_bytes(flags: Fields) -> int:
    return _float_bytes(flags, "dtype") or 2  # "auto" halves a float32 checkpoint.


def read_cache_format(
    flags: Fields, dtype: str, speculative_tokens: int, rules: ReleaseRules
) -> CacheFormat:
    fp8_windows = rules.fp8_window_caches and dtype in FP8_WINDOWS
    dtype = dtype.removesuffix("_swa_fp8") if fp8_windows else dtype
    scaled = rules.scaled_ssm_state and flags.text("mamba-ssm-cache-dtype") in SCALED_STATES
    if dtype.startswith(UNKNOWN_LAYOUTS):
        raise Unsizable(f"modelctl does not know the layout of a {dtype} cache.")
    float_bytes = model_float_bytes(flags)
    widths = {"auto": float_bytes, **FLOAT_BYTES, **dict.fromkeys((*FP8_CACHES, *PACKINGS), 1)}
    if dtype not in widths:
        raise _unknown_dtype(flags, "kv-cache-dtype", "a cache type, such as auto or fp8")
    return CacheFormat(
        kv_bytes=widths[dtype],
        conv_bytes=_float_bytes(flags, "mamba-cache-dtype") or float_bytes,
        ssm_bytes=1 if scaled else _float_bytes(flags, "mamba-ssm-cache-dtype"),
        speculative_tokens=speculative_tokens,
        packing=PACKINGS.get(dtype),
        fp8_windows=fp8_windows,
    )


def unquantized_layers(flags: Fields, dtype: str, model: ModelShape) -> set[int]:
    """Find the layers whose cache keeps the model's own type."""
    indices = range(len(model.layers))
    skipped = set(map(str, flags.items(SKIPPED_LAYERS, of=object)))
    layers = {index for index in indices if str(index) in skipped}
    if "sliding_window" in skipped:
        layers |= {index for index in indices if any(part.slides for part in model.layers[index])}
    if dtype.startswith(("turboquant", "ultraquant")) and not model.has(Recurrent):
        layers |= {*indices[:SPARED_AT_EACH_END], *indices[-SPARED_AT_EACH_END:]}
    return layers


def _float_bytes(flags: Fields, name: str) -> int | None:
    dtype = flags.text(name, default="auto")
    if dtype != "auto" and dtype not in FLOAT_BYTES:
        raise _unknown_dtype(flags, name, "auto, bfloat16, float16 or float32")
    return FLOAT_BYTES.get(dtype)


def _unknown_dtype(flags: Fields, name: str, wanted: str) -> UnknownDtype:
    error = flags.unexpected(name, wanted)
    return UnknownDtype(error.message, error.hint)
