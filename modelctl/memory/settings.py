"""The flags that affect memory, with the defaults that vLLM would give them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from modelctl.errors import BadInput
from modelctl.memory.fields import Fields, FlagFields, Unsizable
from modelctl.memory.gpus import Gpu
from modelctl.memory.model import Model
from modelctl.memory.model.attention import LatentAttention
from modelctl.memory.model.feedforward import Experts
from modelctl.memory.model.parts import CacheFormat, Split
from modelctl.memory.model.positions import LONGEST_CONTEXT
from modelctl.memory.model.recurrent import Mamba2, Recurrent
from modelctl.memory.parallel import Parallel, read_parallel
from modelctl.memory.quantization import Quantization, quantized_at_load
from modelctl.memory.releases import Rules, rules_of
from modelctl.memory.subject import Subject
from modelctl.memory.units import FLOAT_BYTES, GIB

FRACTION = "gpu-memory-utilization"
FP8_CACHES = ("fp8", "fp8_e4m3", "fp8_e5m2", "fp8_inc", "fp8_ds_mla")
PACKED_CACHES = ("nvfp4", "mxfp4", "turboquant", "ultraquant", "octave", "int4", "int8", "fp8_per")
UNMODELLED_FLAGS = (
    "disable-sliding-window",
    "enable-lora",
    "enable-eplb",
    "kv-cache-dtype-skip-layers",
    "offload-group-size",
    "quantization-config",
    "use-replayssm",
)


class Runtime(NamedTuple):
    """The circumstances of a launch, apart from its flags."""

    release: tuple[int, ...]
    warm: bool
    """The compile cache is filled."""
    emulated: bool = False
    environ: Mapping[str, str] = {}


class Settings:
    def __init__(
        self, subject: Subject, values: Mapping[str, Any], gpu: Gpu, runtime: Runtime
    ) -> None:
        model, flags = subject.model, FlagFields(values)
        self.runtime = runtime
        self.rules = rules = rules_of(runtime.release)
        self.parallel: Parallel = read_parallel(values)
        self.split = _split(model, self.parallel, flags)
        self.quantization = _quantization(subject, flags)
        self.float_bytes = _float_bytes(flags, "dtype") or 2  # "auto" halves a float32 checkpoint.

        self.fits_context = values.get("max-model-len") == -1
        self.context = model.reach.default
        if not self.fits_context:
            self.context = flags.count("max-model-len", default=self.context, most=LONGEST_CONTEXT)
        self.vision = (
            model.vision if model.vision and _accepts(flags, *model.vision.modalities) else None
        )
        self.audio = model.audio if _accepts(flags, "audio") else None
        self.profiles_vision = not flags.switch("skip-mm-profiling")
        self.splits_vision = flags.text("mm-encoder-tp-mode") != "data"
        self.batch_tokens, self.sequences = self._batch(model, flags, gpu)
        self.tokens_in_flight = self._batches_in_flight(flags) * self.batch_tokens

        speculation = _speculation(flags)
        self.speculative_tokens = speculation.count_or_zero("num_speculative_tokens", most=1024)
        self.draft_layers = model.draft_layers if _uses_own_draft(speculation) else []
        if self.draft_layers:
            self.speculative_tokens = self.speculative_tokens or len(self.draft_layers)
        self.compiles = not flags.switch("enforce-eager") and not runtime.emulated
        self.graph_mode, self.graph_sizes = self._graphs(flags.section("compilation-config"), flags)

        self.cache_dtype = flags.text("kv-cache-dtype", default="auto")
        if self.cache_dtype == "auto":
            self.cache_dtype = self.quantization.cache_dtype
        self.cache_format = self._cache_format(flags)
        self.block_size = flags.count("block-size", default=self._default_block_size(model))
        cached = rules.hybrid_prefix_caching or not model.has(Recurrent)
        self.prefix_caching = flags.switch("enable-prefix-caching", default=cached)
        self.state_per_block = self.prefix_caching and _state_per_block(model, flags, rules)
        self.one_kind_of_block = flags.switch("disable-hybrid-kv-cache-manager")

        self.pool_bytes = flags.count_or_zero("kv-cache-memory-bytes", most=2**50)
        self.pool_blocks = flags.count_or_zero("num-gpu-blocks-override", most=2**40)
        self.extensible = (
            rules.extensible_cache
            and flags.switch("enable-extensible-kv-cache", default=True)
            and not (self.pool_bytes or self.pool_blocks or runtime.emulated)
        )
        self.fraction = read_fraction(values) or (1.0 if self.extensible else rules.fraction)
        self.offloaded_bytes = int(flags.number("cpu-offload-gb", default=0) * GIB)
        self.doubt = model.doubt or self._doubt(subject, flags, speculation)

    def _batch(self, model: Model, flags: Fields, gpu: Gpu) -> tuple[int, int]:
        tokens, sequences = self._default_batch(gpu)
        if flags.text("performance-mode") == "throughput":
            tokens, sequences = 2 * tokens, 2 * sequences
        if not flags.switch("enable-chunked-prefill", default=True):
            tokens = max(tokens, self.context)
        if self.vision and model.whole_images:
            tokens = max(tokens, self.vision.item_tokens)
        tokens = min(tokens, flags.count("max-num-seqs", default=sequences) * self.context)
        tokens = flags.count("max-num-batched-tokens", default=tokens)
        return tokens, flags.count("max-num-seqs", default=min(sequences, tokens))

    def _default_batch(self, gpu: Gpu) -> tuple[int, int]:
        if self.runtime.emulated:
            workers = self.parallel.tensor * self.parallel.pipeline
            return 2048 * workers, 128 * workers
        if gpu.total_bytes >= 160 * GIB:
            return 16384, 1024
        slow = "a100" in gpu.name.lower() or (gpu.unified and self.rules.small_batches_on_unified)
        return (8192, 1024) if gpu.total_bytes >= 70 * GIB and not slow else (2048, 256)

    def _batches_in_flight(self, flags: Fields) -> int:
        if not self.rules.overlaps_batches:
            return 1
        if self.runtime.emulated or not flags.switch("async-scheduling", default=True):
            return self.parallel.pipeline
        return self.parallel.pipeline + flags.count("async-scheduling-depth", default=2) - 1

    def _graphs(self, compilation: Fields, flags: Fields) -> tuple[str, int]:
        """The CUDA graph mode, and how many batch sizes are captured."""
        mode = str(compilation.values.get("cudagraph_mode", "FULL_AND_PIECEWISE")).upper()
        if not self.compiles or mode in ("NONE", "0") or flags.text("optimization-level") == "0":
            return "NONE", 0
        listed = len(flags.items("cudagraph-capture-sizes", of=object))
        if listed := listed or len(compilation.items("cudagraph_capture_sizes", of=int)):
            return mode, listed
        largest = min(2 * self.sequences * (1 + self.speculative_tokens), 512)
        largest = compilation.count("max_cudagraph_capture_size", default=largest)
        largest = min(flags.count("max-cudagraph-capture-size", default=largest), self.batch_tokens)
        # 1, 2 and 4, then steps of 8 up to 256, then steps of 16.
        return mode, 3 + min(largest, 256) // 8 + max(largest - 256, 0) // 16

    def _cache_format(self, flags: Fields) -> CacheFormat:
        if self.cache_dtype.startswith(PACKED_CACHES):
            raise Unsizable(f"modelctl does not know the layout of a {self.cache_dtype} cache.")
        widths = {"auto": self.float_bytes, **FLOAT_BYTES, **dict.fromkeys(FP8_CACHES, 1)}
        if self.cache_dtype not in widths:
            raise flags.unexpected("kv-cache-dtype", "a cache type, such as auto or fp8")
        return CacheFormat(
            kv_bytes=widths[self.cache_dtype],
            conv_bytes=_float_bytes(flags, "mamba-cache-dtype") or self.float_bytes,
            ssm_bytes=_float_bytes(flags, "mamba-ssm-cache-dtype"),
            speculative_tokens=self.speculative_tokens,
        )

    def _default_block_size(self, model: Model) -> int:
        if self.runtime.emulated:
            return 16 if model.has(LatentAttention) else 128
        return 64 if model.sparse else self.rules.block_size

    def _doubt(self, subject: Subject, flags: Fields, speculation: Fields) -> str | None:
        """What this launch uses that the figures leave out."""
        if not (self.quantization.known or (subject.stored and not subject.quantization.known)):
            return (
                f"modelctl cannot size weights quantised with {self.quantization.method}. "
                "These figures take them as unquantised."
            )
        lookup = speculation.text("method").startswith(("ngram", "suffix"))
        if speculation.values and not lookup and not self.draft_layers:
            return "These figures leave out the draft model that --speculative-config loads."
        if flags.count("prefill-context-parallel-size", default=1) > 1:
            return "These figures leave out the effect of --prefill-context-parallel-size."
        for name in UNMODELLED_FLAGS:
            if flags.values.get(name):
                return f"These figures leave out the effect of --{name}."
        return None


def read_fraction(values: Mapping[str, Any]) -> float | None:
    flags = FlagFields(values)
    if not flags.has(FRACTION):
        return None
    if fraction := flags.number(FRACTION, default=0, most=1):
        return fraction
    raise flags.invalid(FRACTION, "must be above 0")


def _split(model: Model, parallel: Parallel, flags: Fields) -> Split:
    whole_experts = flags.switch("enable-expert-parallel")
    if whole_experts and not model.has(Experts) and not model.doubt:
        raise BadInput(
            "--enable-expert-parallel needs a mixture-of-experts model, and this one is dense.",
            "Leave the flag out.",
        )
    return Split(parallel.tensor, parallel.data, whole_experts)


def _quantization(subject: Subject, flags: Fields) -> Quantization:
    asked = flags.text("quantization", default="None")
    if subject.quantization.method or asked == "None":
        return subject.quantization
    return quantized_at_load(asked)


def _float_bytes(flags: Fields, name: str) -> int | None:
    dtype = flags.text(name, default="auto")
    if dtype != "auto" and dtype not in FLOAT_BYTES:
        raise flags.unexpected(name, "auto, bfloat16, float16 or float32")
    return FLOAT_BYTES.get(dtype)


def _accepts(flags: Fields, *modalities: str) -> bool:
    """vLLM does not load a tower when every kind of input that it serves is limited to 0."""
    limits = flags.section("limit-mm-per-prompt").values
    off = all(limits.get(modality) in (0, {"count": 0}) for modality in modalities)
    return not off and not flags.switch("language-model-only")


def _speculation(flags: Fields) -> Fields:
    keys = {"spec-method": "method", "spec-model": "model", "spec-tokens": "num_speculative_tokens"}
    shorthands = {key: flags.values[name] for name, key in keys.items() if flags.has(name)}
    return flags.section("speculative-config").with_defaults(shorthands)


def _uses_own_draft(speculation: Fields) -> bool:
    method = speculation.text("method", default="mtp" if speculation.values else "")
    return method.endswith("mtp") and not speculation.has("model")


def _state_per_block(model: Model, flags: Fields, rules: Rules) -> bool:
    default = "all" if rules.mamba_state_per_block else "align"
    return model.has(Mamba2) and flags.text("mamba-cache-mode", default=default) == "all"
