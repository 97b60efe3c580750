"""The probe conversations, and the stretches of their rendering that say something."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from modelctl.budget.template.sandbox import Message, Template

Variables = Mapping[str, Any]
QUESTION, THOUGHT, ANSWER, FUNCTION = "Question7f", "Thought7f", "Answer7f", "function7f"
_FIELDS = dict.fromkeys(("reasoning", "reasoning_content", "thinking", "thought"), THOUGHT)
_PARTS = [{"type": "thinking", "thinking": THOUGHT}, {"type": "text", "text": ANSWER}]
_BLOCKS = [{"type": "thoughts", "text": THOUGHT}, {"type": "response", "text": ANSWER}]
_CALL = {"id": "call7f123", "type": "function", "function": {"name": FUNCTION, "arguments": {}}}
_PRINTED_PARTS = re.compile(r"""["']type["']: """)


class Turn(NamedTuple):
    """What stands around the reasoning of a rendered turn."""

    before: str
    after: str


class Conversations:
    def __init__(self, template: Template) -> None:
        self.template, self._takes_parts = template, False
        if QUESTION not in self.prompt():
            self._takes_parts = True
            if QUESTION not in self.prompt():
                self._takes_parts = False
                template.render([self._says("user", QUESTION)], add_generation_prompt=True)

    def prompt(self, variables: Variables | None = None, *, system: str | None = None) -> str:
        """The prompt for one question. Empty if the template rejects it."""
        first = [self._says("system", system)] if system else []
        messages = [*first, self._says("user", QUESTION)]
        return self._render(messages, add_generation_prompt=True, **variables or {})

    def ending(self, variables: Variables | None = None, *, system: str | None = None) -> str:
        """What the prompt has after the question."""
        return _after_question(self.prompt(variables, system=system))

    def before_answer(self, variables: Variables, *, last: bool, text: str = ANSWER) -> str:
        """What stands before the answer of a turn that was given no reasoning."""
        later = [] if last else [self._says("user", "And?")]
        text = self._turn(self._says("assistant", text), variables, *later)
        return text.partition(ANSWER)[0] if ANSWER in text else ""

    def answered(self, variables: Variables) -> Iterator[Turn]:
        """A finished turn, for each way of giving reasoning that the template renders."""
        in_fields = self._says("assistant", ANSWER) | _FIELDS
        for message in (in_fields, {"content": _PARTS}, {"content": {"blocks": _BLOCKS}}):
            text = self._turn({"role": "assistant"} | message, variables)
            # A template that copies content through prints the parts, which shows nothing.
            if not _PRINTED_PARTS.search(text):
                yield from _around_thought(text, ANSWER)

    def calling(self, variables: Variables) -> Iterator[Turn]:
        """A turn that reasons and then calls a tool, if the template renders one."""
        message = self._says("assistant", "") | _FIELDS | {"tool_calls": [_CALL]}
        yield from _around_thought(self._turn(message, variables), FUNCTION)

    def _turn(self, message: Message, variables: Variables, *later: Message) -> str:
        messages = [self._says("user", QUESTION), message, *later]
        return _after_question(self._render(messages, add_generation_prompt=False, **variables))

    def _says(self, role: str, text: str) -> Message:
        parts = [{"type": "text", "text": text}]
        return {"role": role, "content": parts if self._takes_parts else text}

    def _render(self, messages: list[Message], **variables: Any) -> str:
        try:
            return self.template.render(messages, **variables)
        except MemoryError:
            raise
        except Exception:
            return ""


def _after_question(text: str) -> str:
    return text.rpartition(QUESTION)[2]


def _around_thought(text: str, sequel: str) -> Iterator[Turn]:
    before, _, rest = text.partition(THOUGHT)
    if sequel in rest:
        yield Turn(before, rest.partition(sequel)[0])
