"""vLLM's CPU worker, with stand-ins for what it expects from the compiled library."""

from functools import partial

import psutil
import torch
from vllm import _cpu_ops
from vllm.model_executor.layers import utils as layer_utils
from vllm.utils.cpu_resource_utils import get_visible_memory_node
from vllm.v1.sample.ops import topk_topp_sampler
from vllm.v1.worker import cpu_worker
from vllm.v1.worker.gpu.sample import gumbel

from modelctl_emulator import attention, linear, quick_steps

SMALLEST_CACHE_BYTES = 256 * 2**20
_vllms_linear_kernel = layer_utils.dispatch_cpu_unquantized_gemm


def _choose_linear_kernel(layer: torch.nn.Module, remove_weight: bool) -> None:
    # A weight that must stay, such as a tied embedding, would be held twice.
    if remove_weight and linear.gains(layer.weight):
        linear.pack(layer)
    else:
        _vllms_linear_kernel(layer, remove_weight)


_cpu_ops.cpu_attn_reshape_and_cache = attention.store
_cpu_ops.cpu_attention_with_kv_cache = attention.attend
_cpu_ops.cpu_attn_get_scheduler_metadata = lambda **_shapes: None
layer_utils.dispatch_cpu_unquantized_gemm = _choose_linear_kernel
torch.ops._C.init_cpu_memory_env = lambda _nodes: None
# vLLM wants a NUMA node for each worker. Ours share.
cpu_worker.get_worker_memory_nodes = lambda _assigned: get_visible_memory_node()
# Triton's top-p kernel crashes the interpreter, and the CPU's is compiled. vLLM has a PyTorch path.
topk_topp_sampler.HAS_TRITON = False
topk_topp_sampler.apply_top_k_top_p_cpu = partial(
    topk_topp_sampler.apply_top_k_top_p_pytorch, allow_cpu_sync=True
)
gumbel._gumbel_sample_kernel = quick_steps.OneProgramPerRow(gumbel._gumbel_sample_kernel)
quick_steps.quicken_interpreter()


class EmulatedWorker(cpu_worker.CPUWorker):  # type: ignore[misc]
    def determine_available_memory(self) -> int:
        """Take room for one request of full length, where vLLM would take most of the machine."""
        wanted = self.cache_config.kv_cache_memory_bytes or max(
            self._longest_request_bytes(), SMALLEST_CACHE_BYTES
        )
        spare = psutil.virtual_memory().available // 2
        self.cache_config.kv_cache_memory_bytes = min(wanted, spare)
        return int(super().determine_available_memory())

    def _longest_request_bytes(self) -> int:
        specs = [layer.spec for layer in self.get_kv_cache_layer_configs().values()]
        length = self.model_config.max_model_len
        # One block may be part full, and vLLM holds another back.
        return sum(spec.page_size_bytes * (length // spec.block_size + 2) for spec in specs)
