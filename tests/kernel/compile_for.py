"""Compile for a GPU that need not be here: `python -m tests.kernel.compile_for cuda:90`.

The real launcher drives Triton's real JIT. Only the launch itself is left out.
"""

import json
import sys
from dataclasses import dataclass, replace

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import CompiledKernel

from modelctl_kernels import launcher, self_test
from tests.kernel.points import MUSE, QWEN

VOCAB_SIZE, SLOTS = 151936, 64
DRIVER_ARGUMENTS = 9  # The grid, the stream and so on, which precede a kernel's own.
# Between them these take every compile-time branch, and masks wider than 32 bits.
MARKERS = [QWEN, replace(MUSE, tool_calls=tuple((n, n + 1, n + 2) for n in range(20, 30)))]


@dataclass
class AbsentGpu:
    target: GPUTarget

    def get_current_target(self):
        return self.target

    def get_current_device(self):
        return str(self.target)

    def get_current_stream(self, device):
        return None


def load_nowhere(kernel):
    def launch(*arguments):
        assert len(arguments) == DRIVER_ARGUMENTS + len(kernel.src.signature)

    kernel._run = launch


def binaries(gpu):
    kernels = (launcher.step_kernel, launcher.admit_kernel)
    caches = [kernel.device_caches[gpu.get_current_device()][0] for kernel in kernels]
    return [compiled.kernel for cache in caches for compiled in cache.values()]


def serve_batches(budget, history):
    """Of several sizes, and sliced as vLLM slices them under speculation."""
    logits = torch.zeros(18, VOCAB_SIZE)
    column = torch.zeros(18, dtype=torch.int32)
    for part in (slice(0, 1), slice(0, 16), slice(1, 18)):
        for slot in range(part.stop):
            budget.admit(slot, 1)
        budget.apply(logits[part], (column.long()[part], column[part], column[part]), history)


def compile_for(gpu):
    triton.runtime.driver.set_active(gpu)
    lengths = torch.zeros(SLOTS, dtype=torch.int32)
    history = (torch.zeros(SLOTS, 1000, dtype=torch.int32), lengths, lengths)
    budgets = [launcher.ThinkingBudget(m, VOCAB_SIZE, SLOTS, torch.device("cpu")) for m in MARKERS]
    for budget in budgets:
        budget.warm_up(history)
    at_start_up = binaries(gpu)
    for budget in budgets:
        serve_batches(budget, history)
    for markers in MARKERS:
        self_test.first_mismatch(markers, VOCAB_SIZE, torch.device("cpu"), history[0].stride(0))
    return {
        "at start-up": sum(binary.startswith(b"\x7fELF") for binary in at_start_up),
        "while serving": len(binaries(gpu)) - len(at_start_up),
    }


def target(word):
    backend, arch = word.split(":")
    return GPUTarget("cuda", int(arch), 32) if backend == "cuda" else GPUTarget("hip", arch, 64)


if __name__ == "__main__":
    CompiledKernel._init_handles = load_nowhere
    print(json.dumps({word: compile_for(AbsentGpu(target(word))) for word in sys.argv[1:]}))
