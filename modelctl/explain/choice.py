"""What a saved response is read into, in the same terms whichever API or tool it came through."""

from dataclasses import dataclass, field
from typing import Any, Literal

from modelctl.explain.documents import Unreadable
from modelctl.explain.request import SentRequest

Api = Literal["chat", "completions", "responses", "anthropic"]

NOT_KEPT = "not-kept"
"""The `finish` of a choice from a format that keeps no finish reason."""
NOT_GIVEN = "not-given"
"""The `finish` of a response that the server brought to its end without saying why."""
SCORED = "scored"
"""The `finish` of a request that only scores its prompt."""


@dataclass(slots=True)
class ToolCall:
    name: str
    arguments: Any
    """JSON text, or the object itself where the API has already parsed it."""
    kind: Literal["function", "custom", "built-in"] = "function"
    """Only a function takes JSON: a custom tool takes free text, and a built-in one its own."""
    error: str | None = None
    """Why a harness could not parse the arguments."""


@dataclass(slots=True)
class Choice:
    """One generated sequence."""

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
    """The server's message or, for a response that never finished, the client's account."""
    may_be_cut: bool = False
    """Whether a limit may have ended it whatever `finish` says, so that the counts decide."""

    content: str = ""
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)

    prompt_tokens: int | None = None
    output_tokens: int | None = None
    reasoning_tokens: int | None = None
    withholds: bool = False
    """Whether `output_tokens` includes some that are not meant to be shown, and no count says how
    many. Thinking that is summarised or redacted is such."""
    missing_among_choices: int = 0
    """Tokens of a summed count that none of the choices can hold. One choice carries it for all."""
    temperature: Any = None
    """Only the Responses API repeats it."""
    required_call: str | None = None
    """Likewise, and as in `SentRequest`."""
    calls_answered: int = 0
    """Calls to built-in tools that the server ran itself, after which the model went on."""
    starts_thinking: bool = False
    """Whether its prompt ends inside a thought, so that the output has no start marker."""
    fix: str | None = None
    """What to change, where only the format's reader knows."""
    has_media: bool = False
    """Whether an image or audio came back, which is an answer too."""


@dataclass(slots=True)
class Exchange:
    """One response's choices, with its request where that was saved."""

    line: int
    choices: list[Choice]
    request: SentRequest | None = None
    custom_id: str | None = None
    identity: tuple[int, str] | None = None
    """The same number in another session's transcript marks a copy, which a fork made."""


@dataclass(frozen=True)
class Caveat:
    """Something that holds for a whole file."""

    text: str
    fails: bool = False
    if_empty: bool = False
    """Whether it holds only for a file with no response, and then excuses that."""


Found = Exchange | Unreadable | Caveat


def keeps_no_finish_reason(tool: str) -> Caveat:
    return Caveat(
        f"{tool} keeps no finish reason, so an answer that was cut part-way cannot be told from "
        "a whole one here. `modelctl exec -- COMMAND` can tell."
    )
