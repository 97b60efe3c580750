"""The kernel that derives a slot's state from its tokens, for a new or a preempted request.

The history may be long and usually lies in host memory. It is searched a block at a time, and
only the few tokens that lead up to a marker, or to the end of the budget, go through `advance`.
"""

# mypy: disable-error-code="untyped-decorator"

import triton
import triton.language as tl

from modelctl_kernels.automaton import (
    BEFORE,
    FORCING,
    OFF,
    THINKING,
    Pointer,
    Value,
    advance,
    force_if_due,
    match,
    word_of,
)
from modelctl_kernels.slots import SLOT_WORDS, store_progress, store_settings


@triton.jit(do_not_specialize=["prompt_lengths", "lengths"])
def admit_kernel(
    arrivals: Pointer,
    history: Pointer,
    history_stride: Value,
    prompt_lengths: Pointer,
    lengths: Pointer,
    slots: Pointer,
    table: Pointer,
    L: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    arrival = arrivals + 5 * tl.program_id(0)
    index, budget, text_length = tl.load(arrival), tl.load(arrival + 1), tl.load(arrival + 2)
    slot = slots + index * SLOT_WORDS
    if budget < 0:
        tl.store(slot, OFF)
        return

    tokens = history + index * history_stride
    seen = tl.load(prompt_lengths + index).to(tl.int64)
    length = tl.load(lengths + index).to(tl.int64)
    zero = tl.zeros_like(seen)
    phase = _phase_after_prompt(tokens, seen, table, L, BLOCK)
    raw_prompt = tl.load(arrival + 4) != 0
    phase = force_if_due(tl.where(raw_prompt & (phase == OFF), BEFORE, phase), budget, zero)
    state = (phase, budget, zero, zero, _matched_at(tokens, seen - 1, seen, table, L))

    while (seen < length) & (state[0] != OFF):
        phase, left, delivered, lacking, matched = state
        horizon = tl.where(phase == THINKING, tl.minimum(seen + left, length), length)
        horizon = tl.where(phase == FORCING, seen, tl.maximum(horizon, seen))
        event = _next_marker(tokens, seen, horizon, table, L, BLOCK)
        # Skipped tokens only spend budget. The window after them rebuilds the rest of the state.
        skipped = tl.maximum(event - L.window - seen, 0)
        seen += skipped
        left -= tl.where(phase == THINKING, skipped, 0)
        state = (phase, left, delivered, lacking, matched)
        while seen < tl.minimum(event + 1, length):
            state = advance(state, tl.load(tokens + seen), table, text_length, L)
            seen += 1

    store_progress(slot, state, seen)
    store_settings(slot, text_length, tl.load(arrival + 3))


@triton.jit
def _phase_after_prompt(
    tokens: Pointer, length: Value, table: Pointer, L: tl.constexpr, BLOCK: tl.constexpr
) -> Value:
    last = tl.full((), -1, tl.int64)
    stop = length
    while (stop > 0) & (last < 0):
        positions = stop - BLOCK + tl.arange(0, BLOCK)
        found = _matched_at(tokens, positions, stop, table, L) & (L.opens | L.closes | L.turn)
        last = tl.max(tl.where(found != 0, positions, -1))
        stop -= BLOCK

    matched = _matched_at(tokens, last, length, table, L)
    phase = tl.full((), BEFORE, tl.int64)
    if not L.recurs:
        phase = tl.where((matched & L.closes) != 0, OFF, phase)
    return tl.where((matched & L.opens) != 0, THINKING, phase)


@triton.jit
def _next_marker(
    tokens: Pointer, start: Value, stop: Value, table: Pointer, L: tl.constexpr, BLOCK: tl.constexpr
) -> Value:
    """The first position from `start` at which a marker is complete, or else `stop`."""
    first = stop
    while start < first:
        positions = start + tl.arange(0, BLOCK)
        found = _matched_at(tokens, positions, stop, table, L) & (L.opens | L.closes)
        first = tl.min(tl.where(found != 0, positions, stop))
        start += BLOCK
    return first


@triton.jit
def _matched_at(
    tokens: Pointer, positions: Value, stop: Value, table: Pointer, L: tl.constexpr
) -> Value:
    """`matched` as it stands after the token at each position. It is 0 outside [0, stop)."""
    matched = tl.zeros_like(positions)
    for ahead in tl.static_range(L.window):
        at = positions + (ahead + 1 - L.window)
        token = tl.load(tokens + at, mask=(at >= 0) & (at < stop), other=-1)
        matched = match(matched, word_of(table, token, L), L)
    return matched
