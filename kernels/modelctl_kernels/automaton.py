"""One request's progress through its turn, a token at a time: `reference.decide`, in Triton."""

# mypy: disable-error-code="untyped-decorator"

from typing import TypeAlias

import triton
import triton.language as tl

from modelctl_kernels import layout, reference

Pointer: TypeAlias = tl.tensor
Value: TypeAlias = tl.tensor
State: TypeAlias = tl.tuple
"""The phase, the budget left, forced tokens delivered, UTF-8 bytes lacking, and `matched`."""

BEFORE = tl.constexpr(reference.Phase.BEFORE.value)
THINKING = tl.constexpr(reference.Phase.THINKING.value)
FORCING = tl.constexpr(reference.Phase.FORCING.value)
AFTER = tl.constexpr(reference.Phase.AFTER.value)
OFF = tl.constexpr(reference.Phase.OFF.value)
UTF8_PATIENCE = tl.constexpr(reference.UTF8_PATIENCE)
ABOVE_UTF8 = tl.constexpr(64 - layout.UTF8_BITS)


@triton.jit
def word_of(table: Pointer, token: Value, L: tl.constexpr) -> Value:
    # Draft padding is -1, and a multimodal placeholder may lie past the vocabulary.
    return tl.load(table + token, mask=(token >= 0) & (token < L.vocab_size), other=0)


@triton.jit
def match(matched: Value, word: Value, L: tl.constexpr) -> Value:
    # What shifts out of one marker lands on the first bit of the next, which is set anyway.
    return ((matched << 1) | L.first) & word


@triton.jit
def forced_token(table: Pointer, delivered: Value, L: tl.constexpr) -> Value:
    return tl.load(table + L.vocab_size + 2 * L.bans + delivered)


@triton.jit
def advance(
    state: State, token: Value, table: Pointer, text_length: Value, L: tl.constexpr
) -> State:
    phase, left, delivered, lacking, matched = state
    word = word_of(table, token, L)
    matched = match(matched, word, L)
    opens = (matched & L.opens) != 0
    closes = ((matched & L.closes) != 0) & ~opens

    if phase == FORCING:
        delivered += (token == forced_token(table, delivered, L)).to(tl.int64)
        phase = tl.where(delivered == text_length, AFTER, phase)
    elif phase == THINKING:
        phase = tl.where(closes, AFTER, phase)
        left = tl.where(closes, left, left - 1)
        if L.utf8:
            effect = (word << ABOVE_UTF8) >> ABOVE_UTF8
            lacking = tl.where(effect >= 0, effect, tl.maximum(lacking + effect, 0))
    else:
        if L.recurs:
            phase = tl.where(opens, THINKING, phase)
        else:
            phase = tl.where(opens & (phase == BEFORE), THINKING, phase)
            phase = tl.where(closes & (phase == BEFORE), OFF, phase)
        delivered = tl.zeros_like(delivered)
        lacking = tl.zeros_like(lacking)
    return force_if_due(phase, left, lacking), left, delivered, lacking, matched


@triton.jit
def force_if_due(phase: Value, left: Value, lacking: Value) -> Value:
    due = left <= tl.where(lacking > 0, -UTF8_PATIENCE, 0)
    return tl.where((phase == THINKING) & due, FORCING, phase)
