"""A reasoning parser for the markers that a template showed, where vLLM has none for the model."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from vllm.reasoning import ReasoningParser

from modelctl.budget.families import Family
from modelctl.budget.format import Split, format_in_force, split
from modelctl.budget.vocabulary import Vocabulary
from modelctl.plugin.following import delta_message
from modelctl_kernels.reference import Markers, Phase, Progress, phase_after_prompt


class MarkerParser(ReasoningParser):  # type: ignore[misc]
    """Splits reasoning from the answer at the markers that `start` read from the template."""

    def __init__(self, tokenizer: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(tokenizer, *args, **kwargs)
        reasoning = format_in_force()
        if reasoning is None:
            raise ValueError("This reasoning parser needs the markers that `modelctl start` reads.")
        self._format, self._markers = reasoning, _markers(tokenizer)
        self._prompt: Sequence[int] = ()
        self._opened: bool | None = None
        self._streamed: Split | None = None

    @property
    def reasoning_start_str(self) -> str:
        return self._format.start

    @property
    def reasoning_end_str(self) -> str:
        return self._format.end

    def adjust_request(self, request: Any) -> Any:
        if not set(self._markers.end + self._markers.starts[0]).isdisjoint(
            _special(self.model_tokenizer)
        ):
            request.skip_special_tokens = False
            if hasattr(request, "spaces_between_special_tokens"):
                request.spaces_between_special_tokens = False
        return request

    def set_prompt_token_ids(self, prompt_token_ids: Sequence[int]) -> None:
        self._prompt = prompt_token_ids
        self._opened = phase_after_prompt(self._markers, prompt_token_ids) is Phase.THINKING

    adjust_initial_state_from_prompt = set_prompt_token_ids

    def is_reasoning_end(self, input_ids: Sequence[int]) -> bool:
        return phase_after_prompt(self._markers, input_ids) is Phase.OFF

    def is_reasoning_end_streaming(
        self, input_ids: Sequence[int], delta_ids: Iterable[int]
    ) -> bool:
        if self._streamed is not None:
            # Text can lag behind its tokens, while vLLM looks for a stop string.
            return self._streamed.answer is not None
        lengths = range(len(input_ids) - len(list(delta_ids)) + 1, len(input_ids) + 1)
        return any(self._markers.end_at(input_ids, n, self._markers.closers) for n in lengths)

    def extract_content_ids(self, input_ids: list[int]) -> list[int]:
        lengths = range(1, len(input_ids) + 1)
        ends = (n for n in lengths if self._markers.end_at(input_ids, n, self._markers.closers))
        return input_ids[next(ends, 0) :]

    def count_reasoning_tokens(self, token_ids: Sequence[int]) -> int:
        progress = Progress(self._markers, self._prompt, None)
        for token in token_ids:
            progress.advance(token)
        return progress.spent

    def extract_reasoning(self, model_output: str, request: Any) -> tuple[str | None, str | None]:
        reasoning, answer = self._split(model_output, finished=True)
        return reasoning or None, answer or None

    def extract_reasoning_streaming(
        self, previous_text: str, current_text: str, *_: Any, **__: Any
    ) -> Any:
        sent, self._streamed = self._streamed or Split(), self._split(current_text, finished=False)
        reasoning, answer = self._streamed
        return delta_message(
            reasoning[len(sent.reasoning) :], (answer or "")[len(sent.answer or "") :]
        )

    def get_streaming_fallback_content(self, text: str, request: Any) -> str | None:
        """Release a short answer that was held back as the possible beginning of a marker."""
        return self._split(text, finished=True).answer

    def _split(self, text: str, *, finished: bool) -> Split:
        start, end = self._format.start, self._format.end
        # Older releases of vLLM do not show a parser the prompt.
        opened = (end in text or not finished) if self._opened is None else self._opened
        return split(text, start, end, opened=opened, finished=finished, lead=self._format.lead)


@cache
def _markers(tokenizer: Any) -> Markers:
    reasoning = format_in_force()
    assert reasoning is not None
    return Vocabulary(tokenizer).markers(
        Family((reasoning.start,), reasoning.end), reasoning.header
    )


@cache
def _special(tokenizer: Any) -> frozenset[int]:
    added = getattr(tokenizer, "added_tokens_decoder", {})
    return frozenset(token for token, described in added.items() if described.special)
