"""One generated sequence, in the same terms whichever API it came through."""

from dataclasses import dataclass, field
from typing import Any, Literal

Api = Literal["chat", "completions", "responses", "anthropic"]


@dataclass(slots=True)
class ToolCall:
    name: str
    arguments: Any
    """JSON text, or the object itself where the API has already parsed it."""


@dataclass(slots=True)
class Choice:
    api: Api = "chat"
    index: int = 0
    model: str = ""

    finish: str | None = None
    """In the chat API's words. None when the response never finished."""
    signal: str = ""
    """The same in the response's own words, to quote as evidence."""
    stop: str | int | None = None
    reports_stop: bool = False
    """Whether this API would have said that a stop string matched."""
    error: str | None = None

    content: str = ""
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)

    prompt_tokens: int | None = None
    output_tokens: int | None = None
    reasoning_tokens: int | None = None
    temperature: Any = None
    """Only the Responses API repeats it."""
