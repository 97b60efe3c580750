"""The thinking budget in plain Python. The kernel is held to `decide`, token for token.

A decision depends only on the tokens before it, so drafts and preemption change nothing. Once the
budget is spent, only the token that would reopen reasoning is forbidden. For gpt-oss that is the
channel `analysis`, and for Muse-Glimmer the recipient `self`, so both can still call a tool.
"""

from collections.abc import Iterable, Mapping, Sequence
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
    headers: tuple[Tokens, ...] = ()
    """Plain text that begins the model's turn, and so acts as a turn token does."""
    merged_before: Mapping[int, frozenset[int]] = field(default_factory=dict)
    """A plain-text marker's first token -> the tokens that end with the same text."""
    merged_after: Mapping[int, frozenset[int]] = field(default_factory=dict)
    """A plain-text marker's last token -> the tokens that begin with the same text."""

    @property
    def closers(self) -> tuple[Tokens, ...]:
        return (self.end, *self.tool_calls)

    @property
    def forced_through_end(self) -> int:
        """How much of the forced text may be delivered when a grammar follows the natural end."""
        lengths = range(1, len(self.forced) + 1)
        ends = (n for n in lengths if self.end_at(self.forced, n, [self.end]))
        return next(ends, len(self.forced))

    def places(self, marker: Tokens) -> list[frozenset[int]]:
        """The tokens that can fill each place of a marker."""
        places = [frozenset({token}) for token in marker]
        if marker:
            places[0] |= self.merged_before.get(marker[0], frozenset())
            places[-1] |= self.merged_after.get(marker[-1], frozenset())
        return places

    def end_at(self, tokens: Sequence[int], length: int, markers: Iterable[Tokens]) -> bool:
        """Whether the first `length` tokens end with one of the markers."""
        return any(self._is_at(tokens, length - len(marker), marker) for marker in markers)

    def _is_at(self, tokens: Sequence[int], start: int, marker: Tokens) -> bool:
        if start < 0:
            return False
        for place, wanted in enumerate(marker):
            token = tokens[start + place]
            if not (
                token == wanted
                or (place == 0 and token in self.merged_before.get(wanted, ()))
                or (place == len(marker) - 1 and token in self.merged_after.get(wanted, ()))
            ):
                return False
        return True


@dataclass(frozen=True)
class Decision:
    forced: int | None = None
    forbidden: frozenset[int] = frozenset()


class Progress:
    """One response's way through its turn, a token at a time. A budget of None cuts nothing.

    A `raw_prompt` came through no chat template, so an end marker in it may be a worked example's.
    """

    def __init__(
        self,
        markers: Markers,
        prompt: Sequence[int],
        budget: int | None,
        *,
        structured: bool = False,
        raw_prompt: bool = False,
    ) -> None:
        self._markers, self._budget = markers, float("inf") if budget is None else budget
        self._text = markers.forced[: markers.forced_through_end] if structured else markers.forced
        patterns = (*markers.starts, *markers.closers, *markers.reopens)
        self._window = max(map(len, patterns))
        self._recent = list(prompt[-self._window :])
        self._delivered = self._lacking = 0
        self.phase = phase_after_prompt(markers, prompt)
        if raw_prompt and self.phase is Phase.OFF:
            self.phase = Phase.BEFORE
        self.spent = 0
        """The tokens charged to the budget."""
        self._force_if_due()

    def advance(self, token: int) -> None:
        markers = self._markers
        self._recent = [*self._recent, token][-self._window :]
        opens = self._ends_with(markers.starts)
        if self.phase is Phase.FORCING:
            # Progress is counted, never read off the tail, and markers in the text mean nothing.
            self._delivered += token == self._text[self._delivered]
            self.phase = Phase.AFTER if self._delivered == len(self._text) else Phase.FORCING
        elif self.phase is Phase.THINKING:
            if self._ends_with(markers.closers) and not opens:
                self.phase = Phase.AFTER
            else:
                self.spent += 1
                effect = markers.utf8.get(token, 0)
                self._lacking = effect if effect >= 0 else max(self._lacking + effect, 0)
        elif opens and (
            self.phase is Phase.BEFORE or (self.phase is Phase.AFTER and markers.recurs)
        ):
            self.phase, self._delivered, self._lacking = Phase.THINKING, 0, 0
        elif self.phase is Phase.BEFORE and not markers.recurs and self._ends_with(markers.closers):
            self.phase = Phase.OFF
        self._force_if_due()

    def decision(self) -> Decision:
        """What the budget does to the next token."""
        if self.phase is Phase.FORCING:
            return Decision(forced=self._text[self._delivered])
        if self.phase is Phase.AFTER and self.spent >= self._budget:
            begun = (m for m in self._markers.reopens if self._ends_with([m[:-1]]))
            return Decision(forbidden=frozenset(marker[-1] for marker in begun))
        return Decision()

    def _force_if_due(self) -> None:
        limit = self._budget + (UTF8_PATIENCE if self._lacking else 0)
        if self.phase is Phase.THINKING and self.spent >= limit:
            self.phase = Phase.FORCING

    def _ends_with(self, markers: Iterable[Tokens]) -> bool:
        return self._markers.end_at(self._recent, len(self._recent), markers)


def decide(
    markers: Markers,
    prompt: Sequence[int],
    output: Sequence[int],
    budget: int,
    *,
    structured: bool = False,
    raw_prompt: bool = False,
) -> Decision:
    """What the budget does to the token that follows `prompt` and `output`."""
    progress = Progress(markers, prompt, budget, structured=structured, raw_prompt=raw_prompt)
    for token in output:
        progress.advance(token)
    return progress.decision()


def phase_after_prompt(markers: Markers, prompt: Sequence[int]) -> Phase:
    """Where the prompt leaves reasoning. Its last marker decides, unless a turn has begun since."""
    for length in range(len(prompt), 0, -1):
        if markers.end_at(prompt, length, markers.starts):
            return Phase.THINKING
        if markers.end_at(prompt, length, markers.closers):
            return Phase.BEFORE if markers.recurs else Phase.OFF
        begins_turn = markers.end_at(prompt, length, markers.headers)
        if begins_turn or prompt[length - 1] in markers.turn_tokens:
            break
    return Phase.BEFORE
