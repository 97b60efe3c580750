"""What is kept on the device for each request: eight words, one cache line."""

# mypy: disable-error-code="untyped-decorator"

import triton
import triton.language as tl

from modelctl_kernels.automaton import Pointer, State, Value

SLOT_WORDS = tl.constexpr(8)


@triton.jit
def load_slot(slot: Pointer) -> tl.tuple:
    """The state, how many tokens it has seen, and the request's two settings."""
    state = (
        tl.load(slot),
        tl.load(slot + 1),
        tl.load(slot + 2),
        tl.load(slot + 3),
        tl.load(slot + 4),
    )
    return state, tl.load(slot + 5), tl.load(slot + 6), tl.load(slot + 7)


@triton.jit
def store_progress(slot: Pointer, state: State, seen: Value) -> None:
    for field in tl.static_range(5):
        tl.store(slot + field, state[field])
    tl.store(slot + 5, seen)


@triton.jit
def store_settings(slot: Pointer, text_length: Value, obeys_mask: Value) -> None:
    tl.store(slot + 6, text_length)
    tl.store(slot + 7, obeys_mask)
