"""Name the cause when a source holds no launch, or one that vLLM could not have taken."""

import re
from collections.abc import Sequence

from modelctl.errors import BadInput
from modelctl.importing.calls import Call
from modelctl.importing.unknown import first_unknown

_STRAYS = {
    r".*\xa0--\w.*|--[\w-]+\xa0.*": (
        "The launch has a no-break space beside a flag, as text from a web page may.",
        "Type a plain space in its place.",
    ),
    r" +--\w.*": (
        "The launch has a \\ in the middle of a line, as when continued lines are joined.",
        "Remove each \\ that does not end a line.",
    ),
    r"#(--?\w.*|\w+)?": (
        "The launch has a # where no comment can be, so vLLM would be given it.",
        "Remove the comment from the command.",
    ),
    r"[12&]?>>?(&[12]|/\S+)?|\|\|?|&&?": (
        "The launch has a redirection, | or &, and no shell to read it.",
        "Remove it from the command: modelctl keeps the log itself.",
    ),
    r"--[\w-]+ .*": (
        "The launch has a flag and its value as one word.",
        "Give them as two items, or join them with =.",
    ),
    "[\u2013\u2014]-?\\w.*|[\u2018\u201c]\\S*": (
        "The launch has a curly quote or a long dash, as a word processor types them.",
        "Type plain quotes and hyphens in their place.",
    ),
}


def require_no_strays(words: Sequence[str]) -> None:
    if error := _stray(words):
        raise error


def _stray(words: Sequence[str]) -> BadInput | None:
    for pattern, (message, hint) in _STRAYS.items():
        if any(re.fullmatch(pattern, word) for word in words):
            return BadInput(message, hint)
    return None


def dead_end(call: Call) -> BadInput | None:
    """Explain a call that may well lead to vLLM, but could not be followed."""
    line = " ".join(call.words)
    if first_unknown(*call.words[:1], call.directory):
        return None
    if call.container and "vllm" in line and (error := _stray([call.container.image])):
        return error  # The engine took it for the image.
    if re.match(r"(\S*/)?(docker|podman)[ -]compose\b", line):
        message, hint = "It runs Compose.", "Import the Compose file."
    elif re.search(r"[ /]vllm serve | -m vllm\.entrypoints\.openai", line):
        message = f"It starts vLLM through {call.program}, which import cannot follow."
        hint = "Import a copy with just the launch."
    elif script := next((word for word in call.words[:2] if word.endswith(".sh")), None):
        path = call.host_path(script)
        if first_unknown(script) or (path and path.exists()):
            return None
        message, hint = f"It runs {script}, which is not on this machine.", "Import that script."
    elif call.container and "vllm" in call.container.image:
        message = f"It does not say how {call.container.image} starts vLLM."
        hint = "In a copy, give the container the whole command: vllm serve MODEL ..."
    else:
        return None
    return BadInput(message, hint, code="no-launch")
