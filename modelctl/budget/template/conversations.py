"""A chat template compiled as transformers does it, and the conversations that probe it."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from itertools import product
from typing import Any, NamedTuple, NoReturn

from jinja2 import TemplateError, meta, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from modelctl.budget.template import FUNCTION
from modelctl.budget.template.tags import ABOUT_THINKING

Message = dict[str, Any]
_UNLESS_GIVEN = {"bos_token": "", "eos_token": "", "tools": None, "documents": None}

Variables = Mapping[str, Any]
QUESTION, THOUGHT, ANSWER = "Question7f", "Thought7f", "Answer7f"
_FIELDS = ("reasoning", "reasoning_content", "thinking", "thought", "analysis")
_DECOY = "decoy7f"
_PARTS = [{"type": "thinking", "thinking": THOUGHT}, {"type": "text", "text": ANSWER}]
_BLOCKS = [{"type": "thoughts", "text": THOUGHT}, {"type": "response", "text": ANSWER}]
_CALL = {"id": "call7f123", "type": "function", "function": {"name": FUNCTION, "arguments": {}}}
_PRINTS_ANYTHING = re.compile(rf"""["']type["']: |{_DECOY}""")
"""A template that prints the parts or every field of a message shows nothing by it."""


class Template:
    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _Generation]
        )
        jinja.filters["tojson"] = _to_json
        jinja.globals |= {"raise_exception": _reject, "strftime_now": datetime.now().strftime}
        tree = jinja.parse(source)
        self.names = sorted({node.name for node in tree.find_all(nodes.Name) if node.ctx == "load"})
        """Every variable that it reads."""
        self.inputs = meta.find_undeclared_variables(tree)
        """Those that it does not set itself."""
        texts = (node.data for node in tree.find_all(nodes.TemplateData))
        attributes = (node.attr for node in tree.find_all(nodes.Getattr))
        self.literals = [*_strings(tree), *texts, *attributes, *special_tokens.values()]
        """Its strings, its plain text and the names of the fields that it reads."""
        self.compared: dict[str, list[str]] = {}
        """Each variable -> the strings that it is compared with."""
        for test in tree.find_all(nodes.Compare):
            for variable in test.find_all(nodes.Name):
                self.compared.setdefault(variable.name, []).extend(_strings(test))
        self._given = {**_UNLESS_GIVEN, **special_tokens}
        self._compiled = jinja.from_string(tree)

    def render(self, messages: Sequence[Message], **variables: Any) -> str:
        return self._compiled.render(self._given | variables, messages=messages)


class _Generation(Extension):
    """Accepts `{% generation %}`, which marks text for training and changes no output."""

    tags = {"generation"}  # noqa: RUF012 (as Jinja declares it)

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def _strings(tree: nodes.Node) -> list[str]:
    return [node.value for node in tree.find_all(nodes.Const) if isinstance(node.value, str)]


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _reject(message: str) -> NoReturn:
    raise TemplateError(message)


class Turn(NamedTuple):
    """What stands around the reasoning of a rendered turn."""

    before: str
    after: str


class Conversations:
    def __init__(self, template: Template, given: Variables | None = None) -> None:
        """Find a form of conversation that renders. Every rendering gets the `given` variables."""
        self.template, self._given = template, dict(given or {})
        own = filter(ABOUT_THINKING.search, filter(str.isidentifier, template.literals))
        self._fields = dict.fromkeys((*_FIELDS, *own), THOUGHT) | {_DECOY: _DECOY}
        for system, takes_parts in product((None, "Be brief."), (False, True)):
            self._system, self._takes_parts = system, takes_parts
            if QUESTION in self.prompt():
                return
        self._system, self._takes_parts = None, False
        template.render(self.asking(), add_generation_prompt=True, **self._given)  # For its error.

    def prompt(self, variables: Variables | None = None, *, system: str | None = None) -> str:
        """The prompt for one question. Empty if the template rejects it."""
        return self.render(self.asking(system), add_generation_prompt=True, **variables or {})

    def ending(self, variables: Variables | None = None, *, system: str | None = None) -> str:
        """What the prompt has after the question."""
        return _after_question(self.prompt(variables, system=system))

    def prints(self, variable: str) -> bool:
        """Whether any value of the variable comes back out after the question."""
        return _DECOY in self.ending({variable: _DECOY})

    def before_answer(self, variables: Variables, *, last: bool, text: str = ANSWER) -> str:
        """What stands before the answer of a turn that was given no reasoning."""
        text = self._turn(self.says("assistant", text), variables, last=last)
        return text.partition(ANSWER)[0] if ANSWER in text else ""

    def answered(self, variables: Variables) -> Iterator[Turn]:
        """A finished turn, for each way of giving reasoning that the template renders."""
        in_fields = self.says("assistant", ANSWER) | self._fields
        for message in (in_fields, {"content": _PARTS}, {"content": {"blocks": _BLOCKS}}):
            text = self._turn({"role": "assistant"} | message, variables)
            if not _PRINTS_ANYTHING.search(text):
                yield from _around_thought(text, ANSWER)

    def calling(self, variables: Variables) -> Iterator[Turn]:
        """A turn that reasons and then calls a tool, if the template renders one."""
        message = self.says("assistant", "") | self._fields | {"tool_calls": [_CALL]}
        if _DECOY not in (text := self._turn(message, variables)):
            yield from _around_thought(text, FUNCTION)

    def _turn(self, message: Message, variables: Variables, *, last: bool = True) -> str:
        messages = [*self.asking(), message]
        text = self.render(messages, add_generation_prompt=False, **variables) if last else ""
        if not text:  # Some templates insist that the user speaks last.
            messages.append(self.says("user", "And?"))
            text = self.render(messages, add_generation_prompt=True, **variables)
        return _after_question(text)

    def asking(self, system: str | None = None) -> list[Message]:
        system = system or self._system
        return [*([self.says("system", system)] if system else []), self.says("user", QUESTION)]

    def says(self, role: str, text: str) -> Message:
        parts = [{"type": "text", "text": text}]
        return {"role": role, "content": parts if self._takes_parts else text}

    def render(self, messages: list[Message], **variables: Any) -> str:
        try:
            return self.template.render(messages, **self._given | variables)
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
