"""Work out how a finished choice's thinking went, by the rules that the budget kernel follows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from modelctl.budget.profiles import profile_in_force
from modelctl.budget.requests import BUDGET_ARG, budget_in_worker, has_raw_prompt
from modelctl_kernels.reference import UTF8_PATIENCE, Markers, Phase, Progress, Tokens

_IN_A_SECTION = (Phase.THINKING, Phase.FORCING)
_profile = cache(profile_in_force)


@dataclass
class Thinking:
    """What one choice's tokens show about its thinking."""

    tokens: int = 0
    ended_by_budget: bool = False
    began: bool = False
    still_open: bool = False
    answer_from: int = 0
    """The place in the output that follows the last section."""


class ThinkingReader:
    """Replays the budget kernel over a choice, stepping only near a possible marker for speed."""

    def __init__(self, markers: Markers) -> None:
        self.markers = markers
        watched = (*markers.starts, *markers.closers)
        self._in_output = self._last_tokens(watched)
        self._in_prompt = self._in_output | self._last_tokens(markers.headers) | markers.turn_tokens
        self._reach = max(UTF8_PATIENCE + 1, *map(len, (*watched, *markers.headers)))

    def read_choice(self, params: Any, prompt: Sequence[int], output: Sequence[int]) -> Thinking:
        """Read a choice that was sampled with these parameters of vLLM's."""
        structured, raw = params.structured_outputs is not None, has_raw_prompt(params)
        budget = self._budget(params, prompt, structured=structured)
        return self.read(prompt, output, budget, structured=structured, raw_prompt=raw)

    def read(
        self,
        prompt: Sequence[int],
        output: Sequence[int],
        budget: int | None,
        *,
        structured: bool = False,
        raw_prompt: bool = False,
    ) -> Thinking:
        kind = {"structured": structured, "raw_prompt": raw_prompt}
        progress = Progress(self.markers, self._shortened(prompt), budget, **kind)
        thinking = Thinking(began=progress.phase in _IN_A_SECTION)
        at = closing_tokens = 0
        for stop in [*_places(output, self._in_output), len(output) - 1]:
            while at <= stop and progress.phase is not Phase.OFF:
                at += self._skip(progress, stop - at, budget)
                before = progress.phase
                if before is Phase.FORCING and not thinking.ended_by_budget:
                    if output[at] != progress.decision().forced:  # Nothing enforced this budget.
                        return self.read(prompt, output, None, **kind)
                    thinking.ended_by_budget = True
                progress.advance(output[at])
                at += 1
                if progress.phase in _IN_A_SECTION:
                    thinking.began = True
                elif progress.phase is not before:
                    thinking.answer_from = at
                    if before is Phase.THINKING:
                        closing_tokens += len(self._closer(prompt, output, at)) - 1
        # The kernel knows a marker only at its last token, and has charged those before it.
        thinking.tokens = max(progress.spent - closing_tokens, 0)
        thinking.still_open = progress.phase in _IN_A_SECTION
        return thinking

    def thought_in_prompt(self, prompt: Sequence[int]) -> int:
        """Count the tokens after the last start marker, which vLLM's own kernel charges."""
        ends = (place + 1 for place in reversed(_places(prompt, self._in_output)))
        opened = (end for end in ends if self.markers.end_at(prompt, end, self.markers.starts))
        is_open = Progress(self.markers, self._shortened(prompt), None).phase is Phase.THINKING
        return len(prompt) - next(opened) if is_open else 0

    def _budget(self, params: Any, prompt: Sequence[int], *, structured: bool) -> int | None:
        if (vllms := getattr(params, "thinking_token_budget", None)) is not None:
            return max(int(vllms) - self.thought_in_prompt(prompt), 0)
        if BUDGET_ARG not in (params.extra_args or {}):
            return None
        forced_tokens = self.markers.forced_through_end if structured else len(self.markers.forced)
        return budget_in_worker(params, _profile(), forced_tokens=forced_tokens)

    def _skip(self, progress: Progress, ahead: int, budget: int | None) -> int:
        """Pass over tokens that can change nothing but the count, and say how many."""
        if progress.phase is Phase.FORCING:
            return 0
        if progress.phase is not Phase.THINKING:
            return max(ahead - self._reach, 0)
        left = ahead if budget is None else budget - progress.spent
        skipped = max(min(ahead, left) - self._reach, 0)
        progress.spent += skipped
        return skipped

    def _shortened(self, prompt: Sequence[int]) -> list[int]:
        kept: list[int] = []
        done = 0
        for place in [*_places(prompt, self._in_prompt), len(prompt) - 1]:
            kept += prompt[max(done, place + 1 - self._reach) : place + 1]
            done = place + 1
        return kept

    def _closer(self, prompt: Sequence[int], output: Sequence[int], at: int) -> Tokens:
        recent = [*prompt[-self._reach :], *output[max(at - self._reach, 0) : at]]
        closers = self.markers.closers
        return next(each for each in closers if self.markers.end_at(recent, len(recent), [each]))

    def _last_tokens(self, markers: Iterable[Tokens]) -> frozenset[int]:
        return frozenset().union(*(self.markers.places(each)[-1] for each in markers if each))


def _places(tokens: Sequence[int], wanted: frozenset[int]) -> list[int]:
    return [place for place, token in enumerate(tokens) if token in wanted]
