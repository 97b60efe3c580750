"""The host's side of the budget kernels. It never reads from the device, so it never waits."""

from collections.abc import Iterable
from typing import Any

import torch

from modelctl_kernels.admit import admit_kernel
from modelctl_kernels.layout import compile_markers
from modelctl_kernels.reference import Markers, Phase
from modelctl_kernels.slots import SLOT_WORDS
from modelctl_kernels.step import step_kernel

SCAN_BLOCK = 4096
SCAN_WARPS = 16
_NO_BUDGET = -1
_LARGEST_BUDGET = 2**31 - 1


History = tuple[torch.Tensor, torch.Tensor, torch.Tensor]
"""By slot: the committed tokens, the prompt's length and the whole length."""

Rows = tuple[torch.Tensor, torch.Tensor, torch.Tensor]
"""By row of logits: its slot, the number of drafts before it, and the last of those drafts."""


class ThinkingBudget:
    def __init__(
        self, markers: Markers, vocab_size: int, max_requests: int, device: torch.device
    ) -> None:
        self._markers = markers
        self._device = device
        self.layout, words, tail = compile_markers(markers, vocab_size)
        table = [*(words.get(token, 0) for token in range(vocab_size)), *tail]
        self._table = torch.tensor(table, dtype=torch.int64, device=device)
        shape = (max_requests, SLOT_WORDS.value)
        self._slots = torch.full(shape, Phase.OFF.value, dtype=torch.int64, device=device)
        self._has_budget = bytearray(max_requests)
        self._arrivals: dict[int, tuple[int, ...]] = {}
        self._step_binaries: dict[tuple[torch.dtype, ...], Any] = {}

    def admit(
        self,
        slot: int,
        budget: int | None,
        *,
        structured: bool = False,
        obeys_mask: bool = False,
        raw_prompt: bool = False,
    ) -> None:
        """Give a slot to a request. With `obeys_mask`, a masked token is not forced."""
        if budget is not None:
            limits = (min(budget, _LARGEST_BUDGET), self.text_length(structured))
            self._arrivals[slot] = (slot, *limits, int(obeys_mask), int(raw_prompt))
        elif self._has_budget[slot]:
            self._arrivals[slot] = (slot, _NO_BUDGET, 0, 0, 0)
        self._has_budget[slot] = budget is not None

    def text_length(self, structured: bool) -> int:
        return self._markers.forced_through_end if structured else len(self._markers.forced)

    def acts_on(self, slots: Iterable[int]) -> bool:
        """Where this is false of a batch, `apply` need not be called."""
        return any(map(self._has_budget.__getitem__, slots))

    def apply(self, logits: torch.Tensor, rows: Rows, history: History) -> None:
        """Force and forbid tokens, in place."""
        if self._arrivals:
            self._launch_admit(list(self._arrivals.values()), history)
            self._arrivals.clear()
        self._launch_step(logits, rows, history)

    def warm_up(self, history: History) -> None:
        """Compile both kernels now, for the types that vLLM passes, rather than on a request."""
        self._launch_admit([(0, _NO_BUDGET, 0, 0, 0)], history)
        zero = torch.zeros(1, dtype=torch.int32, device=self._device)
        logits = torch.zeros(1, self.layout.vocab_size, dtype=torch.float32, device=self._device)
        self._launch_step(logits, (zero.long(), zero, zero), history)

    def _launch_admit(self, arrivals: list[tuple[int, ...]], history: History) -> None:
        tokens, prompt_lengths, lengths = history
        # A copy from pageable memory could wait for the forward pass that is still running.
        pinned = self._device.type == "cuda"
        staged = torch.tensor(arrivals, dtype=torch.int64, device="cpu", pin_memory=pinned)
        admit_kernel[(len(arrivals),)](
            staged.to(self._device, non_blocking=True),
            tokens,
            tokens.stride(0),
            prompt_lengths,
            lengths,
            self._slots,
            self._table,
            self.layout,
            SCAN_BLOCK,
            num_warps=SCAN_WARPS,
        )

    def _launch_step(self, logits: torch.Tensor, rows: Rows, history: History) -> None:
        tokens, _, lengths = history
        count = logits.shape[0]
        arguments = (
            *(logits, logits.stride(0), count, *rows),
            *(tokens, tokens.stride(0), lengths, self._slots, self._table, self.layout),
        )
        # Triton's dispatch takes longer than the kernel. Only types choose the binary, so it is
        # kept and launched directly. The interpreter returns none, and so is always dispatched.
        types = (logits.dtype, rows[0].dtype, rows[1].dtype, rows[2].dtype)
        if binary := self._step_binaries.get(types):
            binary[count, 1, 1](*arguments)
        else:
            self._step_binaries[types] = step_kernel[count, 1, 1](*arguments, num_warps=1)
