"""The chat template that a launch will really use, looked for in the order that vLLM does."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from modelctl.budget.template import MAX_CHARACTERS, SpecialTokens
from modelctl.checkpoint import Checkpoint, open_checkpoint
from modelctl.errors import ModelctlError
from modelctl.runtimes.flags import Flags

_TOOL_USE_FILE = "additional_chat_templates/tool_use.jinja"


def chat_template(
    checkpoint: Checkpoint | None, flags: Flags, *, with_tools: bool = False
) -> tuple[str, SpecialTokens]:
    """Return the template's text, empty if there is none, and the tokens that it may name.

    A tokenizer may keep another template, named `tool_use`, for requests with tools.
    """
    files = _tokenizer_files(checkpoint, flags)
    config = tokenizer_config(files, {})
    special = _special_tokens(config)
    named = _by_name(config.get("chat_template"))
    if given := str(flags.get("chat-template") or ""):
        return named.get(given) or _file_or_text(given), special
    if files and with_tools and (text := files.read_text(_TOOL_USE_FILE)):
        return text, special
    if files and (text := files.read_text("chat_template.jinja")):
        return text, special
    if with_tools and "tool_use" in named:
        return named["tool_use"], special
    of_processor = (files and files.read_json("chat_template.json")) or {}
    return (named | _by_name(of_processor.get("chat_template"))).get("default", ""), special


def tokenizer_config(checkpoint: Checkpoint | None, flags: Flags) -> dict[str, Any]:
    files = _tokenizer_files(checkpoint, flags)
    return (files and files.read_json("tokenizer_config.json")) or {}


def added_tokens(checkpoint: Checkpoint | None, flags: Flags) -> set[str] | None:
    """List the tokens added to the vocabulary. None means that no file lists them."""
    files = _tokenizer_files(checkpoint, flags)
    listed = tokenizer_config(files, {}).get("added_tokens_decoder")
    if listed and isinstance(listed, dict):
        tokens: Any = list(listed.values())
    else:  # This file runs to megabytes, so it is the second choice.
        tokens = ((files and files.read_json("tokenizer.json")) or {}).get("added_tokens")
    return {str(_text(token)) for token in tokens} if isinstance(tokens, list) else None


def _tokenizer_files(checkpoint: Checkpoint | None, flags: Flags) -> Checkpoint | None:
    if name := flags.get("tokenizer") or flags.get("tokenizer-path"):  # vLLM's, or SGLang's
        with suppress(ModelctlError):  # The checks before a launch say what is wrong with it.
            return open_checkpoint(str(name), revision=flags.get("tokenizer-revision"))
    return checkpoint


def _by_name(stored: Any) -> dict[str, str]:
    if isinstance(stored, list):
        stored = {
            each.get("name"): each.get("template") for each in stored if isinstance(each, dict)
        }
    templates = stored if isinstance(stored, dict) else {"default": stored}
    return {name: text for name, text in templates.items() if isinstance(text, str)}


def _file_or_text(given: str) -> str:
    """Read the value of --chat-template, which is a file or the template itself."""
    try:
        with Path(given).open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(MAX_CHARACTERS + 1)
    except (OSError, ValueError):
        return given


def _special_tokens(config: dict[str, Any]) -> SpecialTokens:
    tokens = {key: value for key, value in config.items() if key.endswith("_token")}
    for key in ("extra_special_tokens", "model_specific_special_tokens"):
        tokens |= config[key] if isinstance(config.get(key), dict) else {}
    return tuple((key, _text(each)) for key, each in tokens.items() if isinstance(_text(each), str))


def _text(token: Any) -> Any:
    return token.get("content") if isinstance(token, dict) else token
