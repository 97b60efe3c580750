"""The thinking budget in plain Python. The kernel is held to `decide`, token for token."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

Tokens = tuple[int, ...]
UTF8_PATIENCE = 3


class Phase(IntEnum):
    BEFORE = 0
    """No section has opened in this turn."""
    THINKING = 1
    FORCING = 2
    AFTER = 3
    """A section has closed."""
    OFF = 4
    """The prompt closed reasoning for good, or the request has no budget."""


@dataclass(frozen=True)
class Markers:
    starts: tuple[Tokens, ...]
    end: Tokens
    forced: Tokens
    tool_calls: tuple[Tokens, ...] = ()
    reopens: tuple[Tokens, ...] = ()
    """Once the budget is spent, none of these may be completed."""
    recurs: bool = False
    turn_tokens: frozenset[int] = frozenset()
    """What a prompt says before one of these belongs to an earlier turn."""
    utf8: Mapping[int, int] = field(default_factory=dict)
    """Token -> the bytes its last character lacks or, if negative, the bytes it supplies."""

    @property
    def closers(self) -> tuple[Tokens, ...]:
        return (self.end, *self.tool_calls)

    @property
    def forced_through_end(self) -> int:
        """How much of the forced text may be delivered when a grammar follows the natural end."""
        lengths = range(1, len(self.forced) + 1)
        ends = (n for n in lengths if _ends_with(self.forced, n, [self.end]))
        return next(ends, len(self.forced))


@dataclass(frozen=True)
class Decision:
    forced: int | None = None
    forbidden: frozenset[int] = frozenset()


def decide(
    markers: Markers,
    prompt: Sequence[int],
    output: Sequence[int],
    budget: int,
    *,
    structured: bool = False,
) -> Decision:
    """What the budget does to the token that follows `prompt` and `output`."""
    tokens = (*prompt, *output)
    text = markers.forced[: markers.forced_through_end] if structured else markers.forced
    phase = _phase_after_prompt(markers, tuple(prompt))
    spent = delivered = lacking = 0

    def is_due() -> bool:
        return phase is Phase.THINKING and spent >= budget + (UTF8_PATIENCE if lacking else 0)

    for length, token in enumerate(output, len(prompt) + 1):
        opens = _ends_with(tokens, length, markers.starts)
        if phase is Phase.FORCING or is_due():
            # Progress is counted, never read off the tail, and markers in the text mean nothing.
            delivered += token == text[delivered]
            phase = Phase.AFTER if delivered == len(text) else Phase.FORCING
        elif phase is Phase.THINKING:
            if _ends_with(tokens, length, markers.closers) and not opens:
                phase = Phase.AFTER
            else:
                spent += 1
                effect = markers.utf8.get(token, 0)
                lacking = effect if effect >= 0 else max(lacking + effect, 0)
        elif opens and (phase is Phase.BEFORE or (phase is Phase.AFTER and markers.recurs)):
            phase, delivered, lacking = Phase.THINKING, 0, 0
        elif phase is Phase.BEFORE and not markers.recurs:
            phase = Phase.OFF if _ends_with(tokens, length, markers.closers) else phase

    if phase is Phase.FORCING or is_due():
        return Decision(forced=text[delivered])
    if phase is Phase.AFTER and spent >= budget:
        begun = (m for m in markers.reopens if _ends_with(tokens, len(tokens), [m[:-1]]))
        return Decision(forbidden=frozenset(marker[-1] for marker in begun))
    return Decision()


def _phase_after_prompt(markers: Markers, prompt: Tokens) -> Phase:
    """The prompt's last marker decides, unless a new turn has begun since."""
    for length in range(len(prompt), 0, -1):
        if _ends_with(prompt, length, markers.starts):
            return Phase.THINKING
        if _ends_with(prompt, length, markers.closers):
            return Phase.BEFORE if markers.recurs else Phase.OFF
        if prompt[length - 1] in markers.turn_tokens:
            break
    return Phase.BEFORE


def _ends_with(tokens: Tokens, length: int, markers: Sequence[Tokens]) -> bool:
    """Whether the first `length` tokens end with one of the markers."""
    return any(len(m) <= length and tokens[length - len(m) : length] == m for m in markers)
