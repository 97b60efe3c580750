"""Read the flags that affect memory, with the defaults that vLLM would give them."""

from collections.abc import Mapping
from typing import Any

from modelctl.errors import BadInput
from modelctl.memory.facts import ModelFacts
from modelctl.memory.fields import FlagFields
from modelctl.memory.gpus import Gpu
from modelctl.memory.model import speculative_config
from modelctl.memory.model.attention import LONGEST_CONTEXT, CompressedAttention, LatentAttention
from modelctl.memory.model.feedforward import Experts
from modelctl.memory.model.recurrent import Mamba2, Recurrent
from modelctl.memory.parallel import Sharding, read_parallel
from modelctl.memory.releases import rules_of
from modelctl.memory.settings import batching, dtypes, features
from modelctl.memory.settings.conditions import Conditions
from modelctl.memory.units import GIB

FRACTION = "gpu-memory-utilization"
CONNECTORS_WITHOUT_MANAGER = (
    "ExampleConnector",
    "FlexKVConnectorV1",
    "HF3FSKVConnector",
    "LMCacheConnectorV1",
)
UNMODELLED_FLAGS = (
    "disable-sliding-window",
    "offload-group-size",
    "quantization-config",
    "use-replayssm",
)


class MemorySettings:
    """The settings that vLLM would arrive at for this model, these flags and this GPU."""

    def __init__(
        self, facts: ModelFacts, values: Mapping[str, Any], gpu: Gpu, conditions: Conditions
    ) -> None:
        self.facts = facts
        self.model = facts.model
        self.flags = dtypes.with_usable_dtype(FlagFields(values), facts.model, gpu)
        self.gpu = gpu
        self.conditions = conditions
        self.emulated = conditions.emulated
        self.rules = rules_of(conditions.release)
        self.parallel = read_parallel(values)
        self.speculation = features.read_speculation(self.flags, facts.model, facts.draft)
        self._read_loading()
        self._read_scheduling()
        self._read_blocks()
        self._read_pool()
        self._read_runner()
        self.unknown_reason: str | None = facts.model.unknown_reason or self._left_out()

    def _read_loading(self) -> None:
        flags, model, stored = self.flags, self.model, self.facts.quantization
        whole_experts = flags.switch("enable-expert-parallel")
        if whole_experts and not model.has(Experts) and not model.unknown_reason:
            raise BadInput(
                "--enable-expert-parallel needs a mixture-of-experts model, and this one is dense.",
                "Leave the flag out.",
            )
        spare = flags.section("eplb-config").count_or_zero("num_redundant_experts")
        self.sharding = Sharding(self.parallel.tensor, self.parallel.data, whole_experts, spare)
        self.quantization = stored.loaded_with(flags.text("quantization"))
        self.dtype = flags.text("dtype", default="auto")
        self.float_bytes = dtypes.model_float_bytes(flags)
        self.quantizes_at_load = self.quantization is not stored
        self.balances_experts = flags.switch("enable-eplb")
        self.lora_slots = features.read_lora_slots(flags, self.parallel.tensor, self.rules)
        self.audio = model.audio if features.accepts(flags, "audio") else None
        self.profiles_vision = not flags.switch("skip-mm-profiling")
        self.splits_vision = flags.text("mm-encoder-tp-mode") != "data"

    def _read_scheduling(self) -> None:
        flags, model, gpu = self.flags, self.model, self.gpu
        self.fits_context = flags.values.get("max-model-len") == -1
        self.context = model.context_limits.default
        if not self.fits_context:
            self.context = flags.count("max-model-len", default=self.context, most=LONGEST_CONTEXT)
        allowed = self.conditions.environ.get("VLLM_ALLOW_LONG_MAX_MODEL_LEN", "").lower()
        too_long = self.context > model.context_limits.limit
        self.is_past_its_positions = too_long and allowed not in ("1", "true")

        parallel, rules, emulated = self.parallel, self.rules, self.emulated
        default = batching.cpu_batch(parallel) if emulated else batching.gpu_batch(gpu, rules)
        self.vision = features.read_vision(flags, model.vision, self.context, rules)
        unsplittable = self.vision.item_tokens if self.vision and model.whole_images else 0
        self.batch = batching.read_batch(flags, default, self.context, unsplittable)
        batches = batching.batches_in_flight(flags, parallel, rules, emulated=emulated)
        self.tokens_in_flight = batches * self.batch.tokens

        eager = flags.switch("enforce-eager") or flags.text("optimization-level") == "0"
        self.compiles = not eager and not emulated
        self.graphs = batching.CudaGraphs()
        if self.compiles:
            self.graphs = batching.read_graphs(
                flags, self.batch, self.speculation.tokens, model, gpu, rules
            )

    def _read_blocks(self) -> None:
        flags, model, rules = self.flags, self.model, self.rules
        asked = flags.text("kv-cache-dtype", default="auto")
        self.cache_dtype = self.quantization.cache_dtype if asked == "auto" else asked
        if model.has(CompressedAttention) and self.cache_dtype == "auto":
            self.cache_dtype = "fp8_ds_mla"
        self.block_size = flags.count("block-size", default=self._default_block_size())
        form = dtypes.read_cache_format(flags, self.cache_dtype, self.speculation.tokens, rules)
        if model.has(Mamba2) and not rules.reads_state_dtype:
            form = form._replace(ssm_bytes=form.ssm_bytes or form.conv_bytes)
        self.cache_format = form._replace(block_size=self.block_size)
        self.unquantized_layers = dtypes.unquantized_layers(flags, self.cache_dtype, model)
        connector = flags.section("kv-transfer-config").text("kv_connector")
        off = connector in CONNECTORS_WITHOUT_MANAGER if rules.hybrid_connectors else connector
        self.hybrid_manager_off = flags.switch("disable-hybrid-kv-cache-manager", default=bool(off))
        cached = rules.hybrid_prefix_caching or not model.has(Recurrent)
        self.prefix_caching = flags.switch("enable-prefix-caching", default=cached)
        mode = flags.text("mamba-cache-mode", default=rules.mamba_cache_mode)
        self.state_per_block = self.prefix_caching and model.has(Mamba2) and mode == "all"

    def _read_pool(self) -> None:
        flags = self.flags
        self.pool_bytes = flags.count_or_zero("kv-cache-memory-bytes", most=2**50)
        self.pool_blocks = flags.count_or_zero("num-gpu-blocks-override", most=2**40)
        self.pool_is_fixed = bool(self.pool_bytes or self.pool_blocks or self.emulated)
        self.extensible = (
            self.rules.extensible_cache
            and flags.switch("enable-extensible-kv-cache", default=True)
            and not self.pool_is_fixed
        )
        default = 1.0 if self.extensible else self.rules.fraction
        self.fraction = flags.number(FRACTION, default=default, most=1)
        if not self.fraction:
            raise flags.invalid(FRACTION, "must be above 0")

    def _read_runner(self) -> None:
        flags, rules, environ = self.flags, self.rules, self.conditions.environ
        self.v2_runner = v2 = self._uses_v2_runner()
        uncached = environ.get("VLLM_DISABLE_COMPILE_CACHE") == "1"
        ahead = environ.get("VLLM_USE_AOT_COMPILE", "0" if uncached else "1") == "1"
        # Only a compile that runs ahead of the profiling run can be left out of its peak.
        self.counts_compile_peak = rules.counts_compile_peak or not ahead
        self.gives_logprobs = flags.values.get("max-logprobs") != 0
        default = "1" if rules.graphs_counted else "0"
        estimated = environ.get("VLLM_MEMORY_PROFILER_ESTIMATE_CUDAGRAPHS", default) != "0"
        self.counts_graphs = self.extensible or (estimated and (rules.v2_counts_graphs or not v2))
        self.can_offload = (rules.v2_offloads or not v2) and (
            rules.offloads_quantized_at_load or not self.quantizes_at_load
        )
        offloaded = flags.number("cpu-offload-gb", default=0)
        self.offloaded_bytes = int(offloaded * GIB) if self.can_offload else 0
        backend = flags.section("attention-config").text("backend")
        self.attention_backend = flags.text("attention-backend", default=backend).upper()

    def _default_block_size(self) -> int:
        if self.emulated:
            return 16 if self.model.has(LatentAttention) else 128
        if self.model.has(CompressedAttention):
            return 256
        return 64 if self.model.sparse else self.rules.block_size

    def _uses_v2_runner(self) -> bool:
        """Whether the launch gets vLLM's second model runner, which profiles differently."""
        model, rules, quantized = self.model, self.rules, self.quantization.method
        if rules.extensible_cache:  # V1 is gone.
            return True
        if (chosen := self.conditions.environ.get("VLLM_USE_V2_MODEL_RUNNER")) in ("0", "1"):
            return chosen == "1"
        if self.speculation.method.startswith(("ngram", "suffix", "draft_model")):
            return False
        dense = not model.has(Experts) and not model.has(Recurrent)
        listed = model.family in rules.v2_families and (rules.v2_quantized or not quantized)
        return rules.v2_always or listed or (rules.v2_dense and dense)

    def _left_out(self) -> str | None:
        """Name the first thing that the figures leave out, which makes the verdict `unknown`."""
        flags, quantization, draft = self.flags, self.quantization, self.facts.draft
        if not quantization.known and self.quantizes_at_load:
            return (
                "The checkpoint is not quantised, and modelctl knows no way for vLLM to apply "
                f"--quantization {flags.text('quantization')} at load. "
                "These figures take the weights as they are."
            )
        if not quantization.known and not self.facts.stored:
            return (
                f"modelctl cannot size weights quantised with {quantization.method}. "
                "These figures take them as unquantised."
            )
        sized_draft = draft and draft.quantization.known and not draft.model.unknown_reason
        if self.speculation.loads_another_model and not sized_draft:
            named = speculative_config(flags).has("model")
            if self.speculation.method.endswith("mtp") and not named:
                return "The config names no MTP layers to draft with. These figures leave them out."
            return "These figures leave out the draft model, which modelctl cannot read or size."
        used = [name for name in UNMODELLED_FLAGS if flags.values.get(name)]
        packed = self.cache_format.packing
        if flags.values.get(dtypes.SKIPPED_LAYERS) and (packed or self.model.has(Recurrent)):
            used.append(dtypes.SKIPPED_LAYERS)  # vLLM then pads pages by other rules.
        if flags.count("prefill-context-parallel-size", default=1) > 1:
            used.append("prefill-context-parallel-size")
        return f"These figures leave out the effect of --{used[0]}." if used else None
