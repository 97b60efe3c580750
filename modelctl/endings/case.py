"""All that is known about one choice, with its reasoning told apart from its answer."""

from dataclasses import dataclass, field

from modelctl.endings import markup
from modelctl.endings.choice import Choice
from modelctl.endings.in_effect import InEffect
from modelctl.endings.names import Ending
from modelctl.endings.request import Request


@dataclass(slots=True)
class Case:
    choice: Choice
    ending: Ending
    request: Request | None
    server: InEffect
    budget: int | None
    reasoning: str = field(init=False)
    answer: str = field(init=False)
    thought: bool = field(init=False)
    called: bool = field(init=False)
    only_thought: bool = field(init=False)

    def __post_init__(self) -> None:
        choice = self.choice
        self.reasoning, self.answer = choice.reasoning, choice.content
        if not self.reasoning and self.ending is not Ending.SCORED:
            self.reasoning, self.answer = markup.split_raw(choice.content)
            opened = choice.starts_thinking or (self.request and self.request.opens_thinking)
            if opened and self.answer == choice.content:
                self.reasoning, self.answer = _split_at_a_call(choice.content)
        self.thought = bool(self.reasoning.strip() or choice.reasoning_tokens)
        self.called = bool(choice.tool_calls)
        self.only_thought = self.thought and not (self.called or self.answer.strip())


def _split_at_a_call(text: str) -> tuple[str, str]:
    """Some families go from thinking straight to a call, with no end marker."""
    call = markup.tool_call_start(text)
    at = text.index(call) if call else len(text)
    return text[:at], text[at:]
