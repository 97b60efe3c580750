"""Large linear layers through PyTorch's own oneDNN, with their weights packed once.

For a batch of 8 to 16 requests, `torch.nn.functional.linear` takes about twice as long.
"""

import torch

SMALLEST_PACKED = 2**20
"""Elements. A smaller matrix stays in the CPU's cache."""
TYPICAL_ROWS = 16


def gains(weight: torch.Tensor) -> bool:
    is_plain = weight.ndim == 2 and weight.dtype == torch.float32 and not weight.is_meta
    return is_plain and weight.numel() >= SMALLEST_PACKED and torch.backends.mkldnn.is_available()


def pack(layer: torch.nn.Module) -> None:
    """Give the layer the `cpu_linear` that vLLM calls, and free its weight."""
    packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), TYPICAL_ROWS)
    layer.cpu_linear = lambda x, _weight, bias: torch.ops.mkldnn._linear_pointwise(
        x, packed, bias, "none", [], ""
    )
    layer.weight.data = torch.empty(0)
