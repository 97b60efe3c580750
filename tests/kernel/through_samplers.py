"""Print, as JSON, what vLLM's Triton top-k and top-p keep of rows that the kernel has steered.

The interpreter runs one program at a time, so vLLM's persistent kernel gets a grid of one. Its
arithmetic is the GPU's, but its barriers and atomics have nothing to contend with.
"""

import json

import torch
import triton.language as tl
from vllm.v1.sample.ops import topk_topp_triton

from modelctl_kernels.launcher import ThinkingBudget
from modelctl_kernels.reference import Markers

VOCAB_SIZE = 16384
START, END = 100, 101
# vLLM cuts a few tokens by sorting them, and more than 256 by histograms.
SAMPLERS = {"top-k": (20, None), "top-p": (None, 0.9), "both": (20, 0.9), "wide": (1000, 0.999)}


class AsIfOnGpu(torch.Tensor):
    is_cuda = True


def steered():
    """One row in which the end is forced, and one in which the start is banned."""
    markers = Markers(starts=((START,),), end=(END,), forced=(END,), reopens=((START,),))
    budget = ThinkingBudget(markers, VOCAB_SIZE, 2, torch.device("cpu"))
    budget.admit(0, 0)
    budget.admit(1, 0)
    logits = torch.randn(2, VOCAB_SIZE, generator=torch.Generator().manual_seed(0)) * 5
    logits[:, START] = logits.max() + 1  # Or else its ban would change nothing.
    history = [torch.tensor(part).int() for part in ([[START, END]] * 2, [1, 1], [1, 2])]
    zeros = torch.zeros(2, dtype=torch.int32)
    budget.apply(logits, (torch.arange(2), zeros, zeros), history)
    return logits


def by_sorting(row, k, p):
    values, tokens = row.sort(descending=True)
    chances = values[:k].double().softmax(0)
    return sorted(tokens[:k][chances.cumsum(0) - chances < (p or 2)].tolist())


def kept(logits, k, p):
    per_row = [value and torch.tensor([value] * 2) for value in (k, p)]
    forced, banned = rows = logits.clone()
    topk_topp_triton.apply_top_k_top_p_triton(rows.as_subclass(AsIfOnGpu), *per_row)
    return {
        "forced": forced.softmax(0)[END].item(),
        "banned": banned.isfinite().nonzero().flatten().tolist(),
        "banned, by sorting": by_sorting(logits[1], k, p),
    }


# The interpreter's loops count in integers, and vLLM's loops over rows expect tensors.
topk_topp_triton.range = lambda *bounds: (tl.full((), n, tl.int32) for n in range(*bounds))
topk_topp_triton.num_sms = lambda _device: 1
topk_topp_triton.capacity = lambda _key, _arguments: 1
logits = steered()
print(json.dumps({name: kept(logits, *settings) for name, settings in SAMPLERS.items()}))
