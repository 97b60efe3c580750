"""Make a reasoning parser follow the rendered prompt, as the budget kernel does.

vLLM's parsers guess from the request's switches whether reasoning is open. A template with a switch
of another name, with `/no_think`, or with no switch at all, then contradicts them.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from modelctl.budget.families import Family
from modelctl.budget.format import format_in_force
from modelctl.budget.requests import SWITCH_KEYS
from modelctl.budget.vocabulary import Vocabulary
from modelctl_kernels.reference import Markers, Phase, phase_after_prompt

if TYPE_CHECKING:
    Mixin = Any
else:
    Mixin = object

_ON, _OFF = dict.fromkeys(SWITCH_KEYS, True), dict.fromkeys(SWITCH_KEYS, False)


class FollowsPrompt(Mixin):  # type: ignore[misc]
    """A mixin that rebuilds one of vLLM's parsers to match its request's prompt."""

    family: Family | None = None

    def __init__(self, tokenizer: Any, *args: Any, **kwargs: Any) -> None:
        self._built_from = (tokenizer, args, kwargs)
        self._is_closed = self._streams = self._has_thought = False
        self._blank = ""
        reasoning, self._asked = format_in_force(), kwargs.get("chat_template_kwargs") or {}
        self._build(_ON if reasoning and reasoning.lets_model_think(self._asked) else {})

    def set_prompt_token_ids(self, prompt_token_ids: Sequence[int]) -> None:
        phase, reasoning = self._phase_after(prompt_token_ids), format_in_force()
        self._is_closed = phase is Phase.OFF
        if phase is Phase.THINKING:
            switch = reasoning and reasoning.switch
            own = {switch.name: switch.on} if switch else {}
            self._build(_ON | {"thinking_mode": "enabled"} | own)
        elif self._is_closed and not self._passes_through:
            self._build(_OFF)
        elif phase is Phase.BEFORE and reasoning and not reasoning.lets_model_think(self._asked):
            self._build(_OFF)  # A parser that expects a thought would take the answer for it.
        super().set_prompt_token_ids(prompt_token_ids)

    def is_reasoning_end(self, input_ids: Sequence[int]) -> bool:
        # Until a stream begins, vLLM asks this only of prompts.
        phase = None if self._streams else self._phase_after(input_ids)
        if phase is None:
            return bool(super().is_reasoning_end(input_ids))
        if phase is Phase.BEFORE:
            # The parser knows whether its models must think. It is shown no quoted marker.
            return bool(super().is_reasoning_end(input_ids[-1:]))
        return phase is Phase.OFF

    def is_reasoning_end_streaming(
        self, input_ids: Sequence[int], delta_ids: Iterable[int]
    ) -> bool:
        self._streams = True
        return bool(super().is_reasoning_end_streaming(input_ids, delta_ids))

    def extract_reasoning(self, model_output: str, request: Any) -> tuple[str | None, str | None]:
        if self._passes_through:
            return None, model_output
        reasoning, content = super().extract_reasoning(model_output, request)
        # Under a budget of 0, all that was thought is the forced text's white space.
        return (reasoning if reasoning and reasoning.strip() else None), content

    def extract_reasoning_streaming(
        self, previous_text: str, current_text: str, delta_text: str, *ids: Any, **named: Any
    ) -> Any:
        self._streams = True
        if self._passes_through:
            return delta_message("", delta_text)
        texts = (previous_text, current_text, delta_text)
        delta = super().extract_reasoning_streaming(*texts, *ids, **named)
        if delta is not None and delta.reasoning and not self._has_thought:
            self._blank += delta.reasoning
            self._has_thought = not self._blank.isspace()
            delta.reasoning = self._blank if self._has_thought else None
        return delta

    def count_reasoning_tokens(self, token_ids: Sequence[int]) -> int:
        return 0 if self._passes_through else int(super().count_reasoning_tokens(token_ids))

    def thinking_tokens_in(self, prompt: Sequence[int], output: Sequence[int]) -> int:
        """Count a choice's thinking as its reply does. That takes a parser with no history."""
        tokenizer, args, kwargs = self._built_from
        parser = type(self)(tokenizer, *args, **kwargs)
        parser.set_prompt_token_ids(prompt)
        return parser.count_reasoning_tokens(output)

    @property
    def _passes_through(self) -> bool:
        """Whether all output is the answer. Some parsers must still watch for a new section."""
        return self._is_closed and not getattr(self, "opens_reasoning_in_content", False)

    def _build(self, switches: dict[str, Any]) -> None:
        tokenizer, args, kwargs = self._built_from
        if switches:
            asked = dict(self._asked)
            if switches != _OFF and asked.get("reasoning_effort") in (None, "none"):
                asked["reasoning_effort"] = "high"  # Some parsers take the effort for a switch.
            kwargs = kwargs | {"chat_template_kwargs": asked | switches}
        super().__init__(tokenizer, *args, **kwargs)

    def _phase_after(self, prompt: Sequence[int]) -> Phase | None:
        """Read the phase from a prompt. It is None for a family that frames its answers."""
        markers = self._plain_markers()
        return phase_after_prompt(markers, prompt) if markers else None

    def _plain_markers(self) -> Markers | None:
        start, end = self.reasoning_start_str, self.reasoning_end_str
        if not start or not end or (self.family and self.family.frames_answer):
            return None
        return _markers(self._built_from[0], start, end)


def delta_message(reasoning: str, content: str) -> Any:
    from vllm.reasoning.basic_parsers import DeltaMessage

    if not reasoning and not content:
        return None
    return DeltaMessage(reasoning=reasoning or None, content=content or None)


@cache
def _markers(tokenizer: Any, start: str, end: str) -> Markers:
    reasoning = format_in_force()
    return Vocabulary(tokenizer).markers(
        Family((start,), end), reasoning.header if reasoning else ""
    )
