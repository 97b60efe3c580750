"""Text copied from a page or a terminal, without what the page or terminal added."""

import re

_FENCE = re.compile(r"(?m)^[ \t]*```[\w-]*[ \t]*$")
# As in `$ `, `(env) me@box:~/llm$ ` and `[root@box ~]# `. A bare # begins a comment.
_PROMPT = re.compile(
    r"(?m)^(?:\([\w.-]+\) )*(?:[ \t]*\$|(?:[\w.-]+@[\w.-]+:[^$#\n]*|\[\S+@[^]\n]+\])[$#]) "
)


def without_fences(text: str) -> str:
    """What lies outside the fences becomes empty lines, so that line numbers hold."""
    parts = _FENCE.split(text)
    if parts[0].strip():
        return text
    return "".join(part if i % 2 else "\n" * part.count("\n") for i, part in enumerate(parts))


def without_prompts(text: str) -> str:
    typed, prompts = _PROMPT.subn("", text)
    return typed.replace("\\\n> ", "\\\n") if prompts else text
