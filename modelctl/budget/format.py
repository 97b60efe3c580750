"""How one model writes its reasoning, as `start` works it out and hands it to the server."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any, NamedTuple

from modelctl import schema

FORMAT_VARIABLE = "MODELCTL_REASONING"
_CLOSING_TAG = re.compile(r"</[^<>\s]+>|\[/[^][\s]+\]")


@dataclass(frozen=True)
class Switch:
    """The template's variable that turns thinking on and off."""

    name: str
    on: Any
    off: Any
    on_by_default: bool

    def is_off(self, template_kwargs: Mapping[str, Any]) -> bool | None:
        """Whether a request turns thinking off. None where it leaves the switch alone."""
        value = template_kwargs.get(self.name)
        return None if value is None else bool(value == self.off)


@dataclass(frozen=True)
class ReasoningFormat:
    start: str
    end: str
    forced: str
    parser: str | None = None
    header: str = ""
    """What the template writes before the model's turn."""
    switch: Switch | None = None
    lead: str = ""
    """Markup between the end marker and the answer."""
    trained: str | None = None
    """What the model was trained to end a thought with, where the user forces something else."""

    def lets_model_think(self, template_kwargs: Mapping[str, Any]) -> bool:
        """Whether the template leaves thinking on. One with no switch always does."""
        if self.switch is None:
            return True
        is_off = self.switch.is_off(template_kwargs)
        return self.switch.on_by_default if is_off is None else not is_off

    def as_json(self) -> dict[str, str | None]:
        start, end = self.start.strip(), self.end.strip()
        return {"start": start, "end": end, "forced": self.forced, "parser": self.parser}

    def __str__(self) -> str:
        start, end = self.start.strip(), self.end.strip()
        forced = json.dumps(self.forced, ensure_ascii=False)
        return f"Reasoning: {start} to {end}, forced text {forced}, parser {self.parser or 'none'}."

    def as_environment(self) -> dict[str, str]:
        return {FORMAT_VARIABLE: json.dumps(asdict(self), separators=(",", ":"))}


@cache
def format_in_force() -> ReasoningFormat | None:
    """The format that modelctl handed to this server. A hand-run `vllm serve` has none."""
    return format_in(os.environ)


def format_in(environment: Mapping[str, str]) -> ReasoningFormat | None:
    content = environment.get(FORMAT_VARIABLE)
    return schema.restore(ReasoningFormat, json.loads(content)) if content else None


def natural_end(configured: str) -> str:
    """Guess the end marker: the closing tag in the forced text, or else all of it."""
    tag = _CLOSING_TAG.search(configured)
    return tag[0] if tag else configured


class Split(NamedTuple):
    reasoning: str = ""
    answer: str | None = None
    """None until reasoning has ended."""


def split(
    text: str, start: str, end: str, *, opened: bool, finished: bool, lead: str = ""
) -> Split:
    """Part reasoning from answer, as far as is certain. As `text` grows, each part only grows.

    Unless the prompt has `opened` reasoning, it counts only if the text begins with it. `lead` is
    markup that may stand before the answer, and is dropped.
    """
    bare = text.lstrip()
    if bare.startswith(start):
        text = bare.removeprefix(start)
    elif not finished and (start.startswith(bare) or end.startswith(bare)):
        return Split()
    elif not opened:
        return Split("", bare.removeprefix(end) if bare.startswith(end) else text)
    reasoning, has_ended, answer = text.partition(end)
    if has_ended:
        if lead and not finished and lead.startswith(answer.lstrip()):
            return Split(reasoning)
        has_lead = lead and answer.lstrip().startswith(lead)
        return Split(reasoning, answer.lstrip().removeprefix(lead) if has_lead else answer)
    begun = (length for length in range(len(end) - 1, 0, -1) if text.endswith(end[:length]))
    return Split(text if finished else text[: len(text) - next(begun, 0)])
