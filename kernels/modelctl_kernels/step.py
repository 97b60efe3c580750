"""The kernel that runs on every decoding step."""

# mypy: disable-error-code="untyped-decorator"

import triton
import triton.language as tl

from modelctl_kernels.automaton import (
    AFTER,
    FORCING,
    OFF,
    Pointer,
    State,
    Value,
    advance,
    forced_token,
)
from modelctl_kernels.slots import SLOT_WORDS, load_slot, store_progress

CERTAIN = tl.constexpr(1e9)
"""The logit of a forced token. Infinity would turn the softmax into NaN."""
_ROW_BLOCK = tl.constexpr(1024)


# vLLM passes slices of its buffers. One binary must serve every size and alignment of them.
@triton.jit(
    do_not_specialize=[
        *("logits", "logits_stride", "rows", "row_slots", "row_depths", "row_tokens"),
        *("history", "history_stride", "lengths"),
    ]
)
def step_kernel(
    logits: Pointer,
    logits_stride: Value,
    rows: Value,
    row_slots: Pointer,
    row_depths: Pointer,
    row_tokens: Pointer,
    history: Pointer,
    history_stride: Value,
    lengths: Pointer,
    slots: Pointer,
    table: Pointer,
    L: tl.constexpr,
) -> None:
    """A request's first row does the work of all its rows, so that its slot has one writer."""
    row = tl.program_id(0).to(tl.int64)  # rows x vocabulary can pass 2**31
    if tl.load(row_depths + row) != 0:
        return
    index = tl.load(row_slots + row).to(tl.int64)
    slot = slots + index * SLOT_WORDS
    state, seen, text_length, obeys_mask = load_slot(slot)
    if state[0] == OFF:
        return

    length = tl.load(lengths + index).to(tl.int64)
    while seen < length:
        token = tl.load(history + index * history_stride + seen)
        state = advance(state, token, table, text_length, L)
        seen += 1
    store_progress(slot, state, seen)

    # Drafts advance a copy that is never stored, so a rejection has nothing to undo.
    _steer(logits + row * logits_stride, state, table, obeys_mask, L)
    row += 1
    while tl.load(row_depths + row, mask=row < rows, other=0) != 0:
        state = advance(state, tl.load(row_tokens + row), table, text_length, L)
        _steer(logits + row * logits_stride, state, table, obeys_mask, L)
        row += 1


@triton.jit
def _steer(
    logits: Pointer, state: State, table: Pointer, obeys_mask: Value, L: tl.constexpr
) -> None:
    phase, left, delivered, _lacking, matched = state
    if phase == FORCING:
        logit = logits + forced_token(table, delivered, L)
        if (obeys_mask == 0) | (tl.load(logit) > float("-inf")):
            tl.store(logit, CERTAIN)
    elif (phase == AFTER) & (left <= 0):
        for ban in tl.static_range(L.bans):
            prefix = tl.load(table + L.vocab_size + 2 * ban)
            if (matched & prefix) == prefix:
                _forbid(logits, tl.load(table + L.vocab_size + 2 * ban + 1), L)


@triton.jit
def _forbid(logits: Pointer, token: Value, L: tl.constexpr) -> None:
    """Mask a token, unless it is the only one that the request allows.

    The mask must be minus infinity: vLLM's top-k and top-p kernels take their scale from every
    other value. The search for another token nearly always ends in its first block.
    """
    start = tl.zeros_like(token)
    best = tl.full((), float("-inf"), tl.float32)
    while (start < L.vocab_size) & (best == float("-inf")):
        others = start + tl.arange(0, _ROW_BLOCK)
        in_row = (others < L.vocab_size) & (others != token)
        best = tl.max(tl.load(logits + others, mask=in_row, other=float("-inf")).to(tl.float32))
        start += _ROW_BLOCK
    tl.store(logits + token, float("-inf"), mask=best != float("-inf"))
    tl.debug_barrier()  # One thread stores, and all of them read the row for the next ban.
