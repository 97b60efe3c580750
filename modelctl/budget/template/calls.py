"""What a template does with tools: whether it offers them, and how it writes a call."""

import json
from collections.abc import Iterator
from itertools import product

from modelctl.budget.template import ARGUMENT, FUNCTION, TOOL, VALUE, ToolUse
from modelctl.budget.template.conversations import QUESTION, Conversations
from modelctl.budget.template.sandbox import Template

_ID, _RESULT = "call7f123", "Result7f"
"""Mistral's templates insist on an id of nine characters."""
_LONGEST = 20_000


def read_tool_use(template: Template) -> ToolUse | None:
    """Render a tool and a call. None means that the model is never shown a request's tools."""
    try:
        talk = Conversations(template, {"tools": [TOOL]})
    except MemoryError:
        raise
    except Exception:  # It refuses tools, and may still render everything else.
        return None
    if FUNCTION not in (prompt := talk.prompt()):
        return None
    return ToolUse(prompt[-_LONGEST:], next(_calls(talk), "")[:_LONGEST])


def _calls(talk: Conversations) -> Iterator[str]:
    """Yield the assistant's turn with one call in it, for each way of giving it that renders."""
    arguments = {ARGUMENT: VALUE}
    result = talk.says("tool", _RESULT) | {"tool_call_id": _ID, "name": FUNCTION}
    for sequel, given in product(([], [result]), (arguments, json.dumps(arguments))):
        call = {"id": _ID, "type": "function", "function": {"name": FUNCTION, "arguments": given}}
        turn = talk.says("assistant", "") | {"tool_calls": [call], "reasoning_content": ""}
        text = talk.render([*talk.asking(), turn, *sequel])
        if VALUE in (written := text.rpartition(QUESTION)[2].partition(_RESULT)[0]):
            yield written
