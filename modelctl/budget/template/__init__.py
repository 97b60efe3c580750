"""What a chat template shows about a model's reasoning and tools, learnt by rendering it.

A template is a program from the model's publisher. It runs in Jinja's sandbox, in a child process
that is held to the limits below.
"""

import json
import subprocess
import sys
from dataclasses import dataclass, field
from functools import cache

from modelctl import schema
from modelctl.budget.format import Switch

MAX_CHARACTERS = 2**20
MAX_CPU_SECONDS = 3
MAX_MEMORY_BYTES = 2**30

SpecialTokens = tuple[tuple[str, str], ...]
"""The variables that a tokenizer gives its template, such as `eos_token`, with their text."""

FUNCTION, ARGUMENT, VALUE = "function7f", "argument7f", "Value7f"
"""The words of the call that a template is given to render."""
TOOL = {
    "type": "function",
    "function": {
        "name": FUNCTION,
        "description": "Look something up.",
        "parameters": {
            "type": "object",
            "properties": {ARGUMENT: {"type": "string", "description": "What to look up."}},
            "required": [ARGUMENT],
        },
    },
}


@dataclass(frozen=True)
class ToolUse:
    prompt: str
    """A prompt that offers a tool, which often describes how to call it."""
    call: str
    """The assistant's turn with one call in it. Empty if the template shows no call."""


@dataclass(frozen=True)
class TemplateFacts:
    start: str | None = None
    end: str | None = None
    forced: str | None = None
    """What the template writes between reasoning and answer, if it shows that."""
    header: str = ""
    """From the end of the user's message to where the model's turn, or its reasoning, begins."""
    lead: str = ""
    """Markup between the end marker and the answer, which is no part of either."""
    switch: Switch | None = None
    prompted: bool = False
    """Whether a prompt shows the markers or a switch. Otherwise only finished turns do."""
    efforts: dict[str, str] = field(default_factory=dict)
    """Each effort that the template rejects -> the nearest value that it accepts."""
    other_markers: dict[str, str] = field(default_factory=dict)
    """Each effort that opens reasoning with markers of its own -> the nearest that does not."""
    tools: ToolUse | None = None
    """None if the template does not show the model a request's tools."""
    error: str | None = None
    """Why nothing could be read, as the end of a sentence about the template."""


@cache
def read_template(template: str, special_tokens: SpecialTokens = ()) -> TemplateFacts:
    if not template:
        return TemplateFacts()
    if len(template) > MAX_CHARACTERS:
        return TemplateFacts(error=f"is longer than {MAX_CHARACTERS:,} characters")
    child = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input=json.dumps([template, dict(special_tokens)]).encode(),
        capture_output=True,
    )
    if child.returncode < 0:
        return TemplateFacts(error=f"takes more than {MAX_CPU_SECONDS} seconds to render")
    if child.returncode:
        cause = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        return TemplateFacts(error=f"could not be rendered ({cause})")
    return schema.restore(TemplateFacts, json.loads(child.stdout))
