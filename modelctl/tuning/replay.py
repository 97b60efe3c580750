"""Work out what a request with a budget would have generated, from a trace that had none.

The kernel's reference reads the trace, and then each continuation, as a draft. Tokens stand until
the kernel would have forced or forbidden one, and the server goes on from there. On the
emulator this gives the very tokens of a real request. A GPU rounds differently in each batch, so
there even two equal requests can differ.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from modelctl_kernels.reference import Markers, Phase, Progress


class OutputTokens(NamedTuple):
    ids: list[int]
    truncated: bool
    """Whether a limit ended them, and not the model."""


Continue = Callable[[list[int], int, frozenset[int]], Awaitable[OutputTokens]]
"""Given the output so far, generate at most so many tokens, none of them from the set."""


async def replay(
    markers: Markers,
    prompt: list[int],
    trace: OutputTokens,
    budget: int,
    limit: int,
    go_on: Continue,
) -> OutputTokens:
    progress = Progress(markers, prompt, budget)
    output = _accepted(progress, trace.ids)
    if len(output) == len(trace.ids):
        return trace
    never = frozenset(marker[0] for marker in markers.reopens if len(marker) == 1)
    while len(output) < limit:
        decision = progress.decision()
        if decision.forced is not None:
            output += _accepted(progress, [decision.forced])
            continue
        # The last token of a longer marker is forbidden for one step only.
        room = limit - len(output) if decision.forbidden <= never else 1
        draft = await go_on(output, room, decision.forbidden)
        progress.advance(draft.ids[0])  # It was sampled under the ban, so it stands.
        kept = [draft.ids[0], *_accepted(progress, draft.ids[1:])]
        output += kept
        if kept == draft.ids and (not draft.truncated or len(kept) < room):
            return OutputTokens(output, draft.truncated)
    return OutputTokens(output, truncated=True)


def is_cut(markers: Markers, prompt: list[int], output: list[int], budget: int) -> bool:
    return len(_accepted(Progress(markers, prompt, budget), output)) < len(output)


class ThoughtSplit(NamedTuple):
    thought_tokens: int
    answer_start: int


def split(markers: Markers, prompt: list[int], output: list[int]) -> ThoughtSplit:
    """Count the thought as the kernel does, and find what follows its last section."""
    progress, start = Progress(markers, prompt, None), 0
    for length, token in enumerate(output, 1):
        was_thinking = progress.phase is Phase.THINKING
        progress.advance(token)
        if was_thinking or progress.phase is Phase.THINKING:
            start = length
    return ThoughtSplit(progress.spent, start)


def _accepted(progress: Progress, draft: Sequence[int]) -> list[int]:
    """Advance over the draft's tokens, as far as the kernel would have let them be."""
    for count, token in enumerate(draft):
        decision = progress.decision()
        if decision.forced not in (None, token) or token in decision.forbidden:
            return list(draft[:count])
        progress.advance(token)
    return list(draft)
