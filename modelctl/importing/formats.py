"""Tell what kind of source a text is, and take off what a page or a terminal put around it."""

import re
from enum import Enum
from pathlib import Path

from modelctl.errors import BadInput
from modelctl.runtimes import runtime_named

_UNIT = re.compile(r"^[ \t]*\[(Service|Container)\][ \t]*$", re.M)
_KEY = re.compile(r"""^[{ \t]*["']?-{0,2}([\w.-]+)["']? *:(?!\S)""", re.M)
_YAML = re.compile(r"""(?:[ \t]*(?:#.*|---|\{)?\n)*[{ ]*["']?[\w.-]+["']? *:\s""")
_DOCKERFILE = re.compile(r"(?:[ \t]*(?:#.*|ARG .*)?\n)*[ \t]*FROM\s")
_EXPANDED_HEREDOC = re.compile(r"(?m)^[ \t]*(?:sudo )?(?:cat|tee)\b.*<<-? *\w")

_FENCE = re.compile(r"(?m)^[ \t]*```([\w-]*)[ \t]*$")
_NO_LAUNCH = ("python", "py", "json", "javascript", "js", "mermaid")
# As in `$ `, `(env) me@box:~/llm$ ` and `[root@box ~]# `. A bare # begins a comment.
_PROMPT = re.compile(
    r"(?m)^(?:\([\w.-]+\) )*(?:[ \t]*\$|(?:[\w.-]+@[\w.-]+:[^$#\n]*|\[\S+@[^]\n]+\])[$#]) "
)


class Format(Enum):
    SCRIPT = "a script"
    UNIT = "a unit"
    COMPOSE = "a Compose file"
    DOCKERFILE = "a Dockerfile"
    LLAMA_SWAP = "a llama-swap config"
    VLLM = "a config of vLLM"
    SGLANG = "a config of SGLang"


def format_of(text: str, path: Path | None) -> Format:
    if path and path.name.lower() == "makefile":
        hint = "Import what its target runs: make -n TARGET | modelctl import -"
        raise BadInput("It is a Makefile, which import does not read.", hint)
    if _DOCKERFILE.match(text):
        return Format.DOCKERFILE
    is_yaml = _YAML.match(text) or (text.strip() and _suffix(path) in (".yml", ".yaml"))
    if not is_yaml:
        unit = None if text.startswith("#!") else _UNIT.search(text)
        is_unit = unit and not _EXPANDED_HEREDOC.search(text, 0, unit.start())
        return Format.UNIT if is_unit else Format.SCRIPT
    keys = {key.replace("_", "-") for key in _KEY.findall(text)}
    if "models" in keys and "services" not in keys and re.search(r"""\bcmd["']? *:""", text):
        return Format.LLAMA_SWAP
    if {"apiVersion", "kind"} <= keys:
        hint = "Import its container as a line: docker run IMAGE ARGUMENT..."
        raise BadInput("It is a Kubernetes manifest, which import does not read.", hint)
    vllm, sglang = (keys & runtime_named(n).tested_flags.by_name.keys() for n in ("vllm", "sglang"))
    if keys & {"services", "include", "image"} or not vllm | sglang:
        return Format.COMPOSE
    return Format.SGLANG if "model-path" in keys or len(sglang) > len(vllm) else Format.VLLM


def unframed(text: str, path: Path | None) -> str:
    """Drop colours and code fences. The text around fences is blanked, so line numbers hold."""
    before, *rest = _FENCE.split(text := re.sub("\x1b\\[[0-9;]*m", "", text))
    if not rest or (before.strip() and _suffix(path) != ".md"):
        return text
    kept = "\n" * before.count("\n")
    for index, (language, part) in enumerate(zip(rest[::2], rest[1::2], strict=True)):
        is_code = index % 2 == 0 and language not in _NO_LAUNCH
        kept += part if is_code else "\n" * part.count("\n")
    return kept


def without_prompts(text: str) -> str:
    typed, prompts = _PROMPT.subn("", text)
    return typed.replace("\\\n> ", "\\\n") if prompts and not text.startswith("#!") else text


def _suffix(path: Path | None) -> str:
    return path.suffix.lower() if path else ""
