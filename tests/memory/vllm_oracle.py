"""Build models on the meta device with the installed vLLM, and ask its planning code about them.

Run as a script, since it replaces vLLM's platform: launches as JSON on stdin, and the file for the
answers as the argument. No server starts and no memory is allocated.
"""

# ruff: noqa: E402

import copy
import gc
import json
import sys
import traceback
from pathlib import Path

gc.disable()

import torch
import vllm.platforms
from vllm.platforms.cpu import CpuPlatform
from vllm.platforms.interface import Platform


class GpuRules(CpuPlatform):
    """Needs no device, but takes a GPU's attention backends, block sizes and scheduling."""

    import_kernels = register_triton_kernel_overrides = classmethod(lambda _: None)
    update_block_size_for_backend = classmethod(Platform.update_block_size_for_backend.__func__)

    @classmethod
    def check_and_update_config(cls, config):
        config.compilation_config.custom_ops = ["none"]

    @classmethod
    def get_attn_backend_cls(cls, selected_backend, attn_selector_config, num_heads=None):
        from vllm.v1.attention.backends.registry import AttentionBackendEnum as Backend

        if "turboquant" in str(attn_selector_config.kv_cache_dtype):
            return Backend.TURBOQUANT.get_path()
        if get_current_vllm_config().cache_config.cache_dtype.startswith("nvfp4"):
            return Backend.FLASHINFER.get_path()
        if attn_selector_config.use_sparse:
            return Backend.FLASHMLA_SPARSE.get_path()
        return (
            Backend.TRITON_MLA if attn_selector_config.use_mla else Backend.TRITON_ATTN
        ).get_path()


vllm.platforms._current_platform = GpuRules()

from vllm import distributed
from vllm.config import get_current_vllm_config, set_current_vllm_config
from vllm.engine.arg_utils import EngineArgs
from vllm.lora.utils import from_layer
from vllm.model_executor.layers.linear import LinearBase
from vllm.model_executor.layers.mamba.short_conv import ShortConv
from vllm.model_executor.model_loader.utils import initialize_model
from vllm.model_executor.models import registry
from vllm.third_party.flash_linear_attention.ops.utils import FLA_CHUNK_SIZE
from vllm.usage.usage_lib import UsageContext
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.attention.backends import utils as layouts
from vllm.v1.attention.backends.flashinfer import FlashInferImpl
from vllm.v1.core import kv_cache_planning as planning
from vllm.v1.core.kv_cache_utils import get_kv_cache_capacity
from vllm.v1.worker.gpu.attn_utils import get_kv_cache_layer_configs
from vllm.v1.worker.workspace import current_workspace_manager, init_workspace_manager

ANSWERS = Path(sys.argv[1])

# What building a model asks of a GPU, though nothing runs on it.
GpuRules.num_compute_units = classmethod(lambda *_: 132)
torch.accelerator.current_device_index = lambda: 0
ShortConv.get_cache_checkpoint_alignment = lambda _: 1
torch.cuda.Stream = torch.cuda.Event = type("Inert", (), {"__init__": lambda *_, **__: None})
FlashInferImpl.__init__ = lambda self, heads, *_, **__: setattr(self, "num_heads", heads)
registry._run_in_subprocess = lambda inspect: inspect()


def engine_config(folder, flags):
    options = {name.replace("-", "_"): value for name, value in flags.items()}
    arguments = EngineArgs(model=folder, skip_tokenizer_init=True, enforce_eager=True, **options)
    return arguments.create_engine_config(UsageContext.OPENAI_API_SERVER)


def join_as(config, stage):
    """One process plays the first worker of a stage: layers only ask a group for size and rank."""
    if not distributed.model_parallel_is_initialized():
        distributed.init_distributed_environment(1, 0, f"file://{ANSWERS}.meeting", 0, "gloo")
        distributed.initialize_model_parallel(1, 1, backend="gloo")
        distributed.parallel_state._EP = distributed.get_tp_group()
    parallel, pipeline = config.parallel_config, distributed.get_pp_group()
    distributed.get_tp_group().world_size = parallel.tensor_parallel_size
    pipeline.world_size = parallel.pipeline_parallel_size
    pipeline.ranks = list(range(pipeline.world_size))
    pipeline.rank = pipeline.rank_in_group = stage


def build_stage(folder, flags, stage):
    config = engine_config(folder, flags)
    init_workspace_manager(torch.device("meta"))
    with set_current_vllm_config(config):
        join_as(config, stage)
        with set_default_torch_dtype(config.model_config.dtype), torch.device("meta"):
            models = [initialize_model(config)]
            if config.speculative_config:
                models.append(build_draft(config))
            if config.lora_config:
                models.append(adapter_slots(models[0], config))
        for module in models[0].modules():
            if hasattr(module, "_checkpoint_alignment"):  # vLLM sets this only where CUDA is.
                caching = config.cache_config.enable_prefix_caching
                module._checkpoint_alignment = FLA_CHUNK_SIZE if caching else None
        GpuRules.update_block_size_for_backend(config)
        return config, get_kv_cache_layer_configs(config), held_bytes(*models)


def build_draft(config):
    asked = config.speculative_config
    draft = asked.draft_model_config
    if asked.method == "draft_model":
        own = copy.copy(config)
        own.model_config = draft
        return initialize_model(own, prefix="draft_model")
    head = initialize_model(config, model_config=draft)
    # Once loaded, it gives up its embedding for the model's, and its head unless that differs.
    words = getattr(draft.hf_config, "draft_vocab_size", None) or draft.get_vocab_size()
    borrowed = ("embed_tokens", "head.") if words == draft.get_vocab_size() else ("embed_tokens",)
    kept = (own for name, own in head.named_parameters() if not any(b in name for b in borrowed))
    return torch.nn.ParameterList(kept)


def adapter_slots(model, config):
    lora, slots = config.lora_config, []
    for name, layer in model.named_modules():
        if isinstance(layer, LinearBase):
            packed = model.packed_modules_mapping.get(name.rpartition(".")[2], [])
            adapted = from_layer(layer, lora.max_loras, lora, packed, config.model_config.hf_config)
            slots += [*adapted.lora_a_stacked, *adapted.lora_b_stacked]
    return torch.nn.ParameterList(slots)


def held_bytes(*models):
    """With the scratch buffer that building them reserved."""
    tensors = {id(t): t for model in models for t in (*model.parameters(), *model.buffers())}
    scratch = filter(torch.is_tensor, current_workspace_manager()._current_workspaces)
    return sum(tensor.nbytes for tensor in (*tensors.values(), *scratch))


def answer(folder, flags):
    count = flags.get("pipeline-parallel-size", 1)
    configs, layers, weights = zip(
        *(build_stage(folder, flags, n) for n in range(count)), strict=True
    )
    config, layers = configs[0], list(layers)
    built = config.compilation_config.static_forward_context
    with set_current_vllm_config(config):
        backends = {built[name].get_attn_backend() for name in layers[0]}
        supported = [layout.name for layout in layouts.get_supported_kv_cache_layouts(backends)]
    layouts.resolve_kv_cache_layout(config, [supported], layers[0].values())
    groups = planning.get_global_kv_cache_groups(config, layers)
    pools = [flags["kv-cache-memory-bytes"]] * count
    cache = planning.plan_kv_cache(config, layers, pools, groups)[1][0]
    tokens, concurrency = get_kv_cache_capacity(config, cache)
    return {
        "weights_bytes": max(weights),
        "blocks": cache.num_blocks,
        "block_size": config.cache_config.block_size,
        "kv_cache_tokens": tokens,
        "max_concurrency": concurrency,
        "max_model_len": config.model_config.max_model_len,
    }


def answer_or_error(folder, flags):
    try:
        return answer(folder, flags)
    except Exception:
        return {"error": traceback.format_exc()}


if __name__ == "__main__":
    answers = {name: answer_or_error(*launch) for name, launch in json.load(sys.stdin).items()}
    ANSWERS.write_text(json.dumps(answers))
