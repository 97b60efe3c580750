"""Time the budget kernel beside vLLM's, on the same batches. It needs only torch and Triton."""

import ast
import json
import time
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import torch
import triton
import triton.language as tl

from modelctl_kernels.launcher import ThinkingBudget
from modelctl_kernels.reference import Markers

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if ON_GPU else "cpu")
VOCAB_SIZE = 151936 if ON_GPU else 16
WORD, THINK, END, TOOL, TURN, LEAD = range(6)
QWEN3 = Markers(
    starts=((THINK,),),
    end=(END,),
    forced=(END,),
    tool_calls=((TOOL,),),
    reopens=((THINK,),),
    turn_tokens=frozenset({TURN}),
    utf8={LEAD: 1},
)
BASELINE = "v1/worker/gpu/sample/thinking_budget.py"
BUDGET = 2**20
REQUESTS = (1, 64, 256)
SHORT, LONG = 1024, 131072
ROUNDS, STEPS = 7, 100

Baseline = Callable[..., None]


class ThinkingBatch:
    """Requests in mid-thought. Each step commits a token and half of the drafts."""

    def __init__(
        self, requests: int, drafts: int, history: int, *, prompt: int = 0, opened: bool = True
    ) -> None:
        prompt = prompt or history - 8
        steps = range(history, history + (ROUNDS * STEPS + 1) * (drafts + 1), 1 + drafts // 2)
        # vLLM keeps the history in host memory that the GPU reads over the bus.
        self.tokens = torch.zeros(requests, steps.stop, dtype=torch.int32, pin_memory=ON_GPU)
        self.tokens[:, prompt - 1] = THINK if opened else WORD
        self.prompt_lengths = _ints([prompt] * requests)
        self.lengths = list(_ints([[length] * requests for length in steps]))
        self.slots = torch.arange(requests, device=DEVICE)
        self.row_slots = self.slots.repeat_interleave(drafts + 1)
        self.depths = _ints(list(range(drafts + 1)) * requests)
        self.inputs = torch.zeros_like(self.depths)
        self.logits = torch.zeros(len(self.depths), VOCAB_SIZE, device=DEVICE)


class OurKernel:
    def __init__(self, batch: ThinkingBatch) -> None:
        self.batch, self.lengths = batch, iter(batch.lengths)
        self.budget = ThinkingBudget(QWEN3, VOCAB_SIZE, len(batch.slots), DEVICE)
        self.admit()

    def admit(self) -> None:
        for slot in range(len(self.batch.slots)):
            self.budget.admit(slot, BUDGET)
        self.step()

    def step(self) -> None:
        batch = self.batch
        history = (batch.tokens, batch.prompt_lengths, next(self.lengths))
        self.budget.apply(batch.logits, (batch.row_slots, batch.depths, batch.inputs), history)


class VllmKernel:
    def __init__(self, batch: ThinkingBatch, apply: Baseline) -> None:
        self.batch, self.lengths, self.apply = batch, iter(batch.lengths), apply
        self.budgets = _ints([BUDGET] * len(batch.slots))
        self.caches = [torch.full_like(self.budgets, value) for value in (-1, -1, 0)]
        self.markers = [_ints([THINK]), _ints([END]), _ints([END])]
        self.step()

    def step(self) -> None:
        batch = self.batch
        self.apply(
            *(batch.logits, batch.slots, batch.row_slots, self.budgets, batch.tokens),
            *(next(self.lengths), batch.inputs, batch.depths, *self.caches, *self.markers),
        )


def installed_baseline() -> Path | None:
    spec = find_spec("vllm")
    return Path(spec.origin).parent / BASELINE if spec and spec.origin else None


def load_baseline(file: Path) -> Baseline:
    """Run only the file's functions and constants, so that the rest of vLLM is not imported."""
    tree = ast.parse(file.read_bytes())
    tree.body = [
        node
        for node in tree.body
        if isinstance(node, ast.FunctionDef)
        or (isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant))
    ]
    names: dict[str, Any] = {"__name__": "baseline", "torch": torch, "triton": triton, "tl": tl}
    exec(compile(tree, str(file), "exec"), names)
    apply: Baseline = names["apply_thinking_budget"]
    return apply


def cases(requests: Sequence[int]) -> list[tuple[int, int, int]]:
    """List each batch's requests, drafts and tokens of history."""
    return list(product(requests, (0, 3), (SHORT, LONG)))


def admissions() -> Iterator[tuple[str, OurKernel]]:
    yield "chat prompt", OurKernel(ThinkingBatch(1, 0, LONG))
    yield "prompt with no marker", OurKernel(ThinkingBatch(1, 0, LONG, opened=False))
    yield "resumed in mid-thought", OurKernel(ThinkingBatch(1, 0, LONG, prompt=16))


def timings(baseline: Baseline, requests: Sequence[int] = REQUESTS) -> dict[str, Any]:
    """Time a step of each kernel for each case, and then how long ours takes to admit a request."""
    return {
        "device": torch.cuda.get_device_name(),
        "cases": [_timed(*case, baseline) for case in cases(requests)],
        "admissions": [
            {"prompt": name, "microseconds": _microseconds(ours.admit, 1)}
            for name, ours in admissions()
        ],
    }


def write_timings(path: str) -> None:
    """Leave the timings for `modelctl bench --kernel`, which runs this in vLLM's Python."""
    if not ON_GPU:
        raise SystemExit("PyTorch finds no GPU.")
    file = installed_baseline()
    if not (file and file.is_file()):
        raise SystemExit("This release of vLLM has no budget kernel to compare with.")
    Path(path).write_text(json.dumps(timings(load_baseline(file))))


def _timed(requests: int, drafts: int, history: int, baseline: Baseline) -> dict[str, float]:
    torch.cuda.empty_cache()  # or the card would hold every earlier batch's logits too
    batch = ThinkingBatch(requests, drafts, history)
    return {
        "requests": requests,
        "drafts": drafts,
        "history": history,
        "microseconds": _microseconds(OurKernel(batch).step, STEPS),
        "vllm_microseconds": _microseconds(VllmKernel(batch, baseline).step, STEPS),
    }


def _microseconds(action: Callable[[], None], repeats: int) -> float:
    """Take wall time, so whichever is slower counts: launching on the host, or running."""
    rounds = []
    for _ in range(ROUNDS):
        torch.cuda.synchronize()
        started = time.perf_counter()
        for _ in range(repeats):
            action()
        torch.cuda.synchronize()
        rounds.append((time.perf_counter() - started) / repeats * 1e6)
    return median(rounds)


def _ints(values: Sequence[object]) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.int32, device=DEVICE)
