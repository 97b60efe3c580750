"""Print, as JSON, what vLLM's Triton top-k and top-p keep of rows that the kernel has steered."""

import json

import torch
import triton.language as tl
from triton.runtime import interpreter
from vllm.v1.sample.ops import topk_topp_triton

from modelctl_kernels.launcher import ThinkingBudget
from modelctl_kernels.reference import Markers

VOCAB_SIZE = 16384
START, END = 100, 101  # Among the first 8,192, from which those kernels take their scale.
SAMPLERS = {"top-k": (20, None), "top-p": (None, 0.9), "both": (20, 0.9)}


def steered():
    """One row in which the end is forced, and one in which the start is banned."""
    markers = Markers(starts=((START,),), end=(END,), forced=(END,), reopens=((START,),))
    budget = ThinkingBudget(markers, VOCAB_SIZE, 2, torch.device("cpu"))
    budget.admit(0, 0)
    budget.admit(1, 0)
    logits = torch.randn(2, VOCAB_SIZE, generator=torch.Generator().manual_seed(0)) * 5
    history = [torch.tensor(part).int() for part in ([[START, END]] * 2, [1, 1], [1, 2])]
    zeros = torch.zeros(2, dtype=torch.int32)
    budget.apply(logits, (torch.arange(2), zeros, zeros), history)
    return logits


def by_sorting(row, k, p):
    values, tokens = row.sort(descending=True)
    chances = values[:k].softmax(0)
    return sorted(tokens[:k][chances.cumsum(0) - chances < (p or 2)].tolist())


def kept(logits, k, p):
    per_row = [value and torch.tensor([value] * 2) for value in (k, p)]
    forced, banned = topk_topp_triton.apply_top_k_top_p_triton(logits.clone(), *per_row)
    return {
        "forced": forced.softmax(0)[END].item(),
        "banned": banned.isfinite().nonzero().flatten().tolist(),
        "banned, by sorting": by_sorting(logits[1], k, p),
    }


def with_tensor_counters(patch):
    """The interpreter's loops count in integers, and vLLM's loop over rows expects a tensor."""

    def patched(*arguments):
        patch(*arguments)
        tl.range = lambda *bounds: (tl.full((), n, tl.int32) for n in range(*bounds))

    return patched


interpreter._patch_lang_core = with_tensor_counters(interpreter._patch_lang_core)
topk_topp_triton.num_compute_units = lambda device: 2
logits = steered()
print(json.dumps({name: kept(logits, *settings) for name, settings in SAMPLERS.items()}))
