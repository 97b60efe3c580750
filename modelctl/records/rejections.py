"""Why a request was rejected, as one of a fixed set of words, so that nothing of it is quoted."""

import json
import re

BAD_PARAMETER = "bad-parameter"
CONTEXT = "context-too-long"
TOOLS_OFF = "tools-off"
WRONG_KEY = "wrong-key"

# A row stores a position in `REASONS`, so a new reason or parameter goes last in its own list.
_EXPLAINED = {
    TOOLS_OFF: (
        "Tools are off in this server",
        "modelctl restart {name} --enable-auto-tool-choice --tool-call-parser PARSER",
    ),
    CONTEXT: (
        "The prompt or max_tokens was too long for the context",
        "Send less, or: modelctl restart {name} --max-model-len N",
    ),
    "unknown-model": (
        "The model that was asked for is not served here",
        "Give the client a name that the server's /v1/models lists.",
    ),
    WRONG_KEY: ("The API key was wrong or missing", "Give the client this server's key."),
    "origin-not-allowed": (
        "It came from a web page that is not allowed",
        "If you trust the page, name it in --allowed-origins.",
    ),
    BAD_PARAMETER: ("A parameter was invalid", "Change it as the error sent to the client says."),
    "bad-json": ("The body was not JSON", "Send JSON, with Content-Type: application/json."),
    "no-chat-template": (
        "The model has no chat template",
        "Use /v1/completions, or: modelctl restart {name} --chat-template FILE",
    ),
    "media-not-accepted": (
        "The server does not take so many images, sounds or videos, or takes none",
        "Send fewer, or raise --limit-mm-per-prompt if the model can read them.",
    ),
    "no-reasoning-parser": (
        "A thinking budget was asked of a server with no reasoning parser",
        "Leave it out, or: modelctl restart {name} --reasoning-parser PARSER",
    ),
    "not-found": (
        "The route or the stored response does not exist",
        "Check the client's base URL. A restart forgets stored responses.",
    ),
    "overloaded": ("The server was too busy", "Try again later, or send fewer at once."),
    "other": ("The server refused it for another reason", "The client was told which."),
}
_PARAMETERS = (
    *("messages", "prompt", "input", "model", "max_tokens", "max_completion_tokens"),
    *("max_output_tokens", "min_tokens", "temperature", "top_p", "top_k", "min_p", "n", "seed"),
    *("stop", "stop_token_ids", "presence_penalty", "frequency_penalty", "repetition_penalty"),
    *("logprobs", "top_logprobs", "prompt_logprobs", "logit_bias", "stream", "stream_options"),
    *("tools", "tool_choice", "response_format", "structured_outputs", "reasoning"),
    *("reasoning_effort", "thinking", "thinking_token_budget", "chat_template"),
    *("chat_template_kwargs", "system", "store", "background", "priority"),
)
REASONS = dict(enumerate(_EXPLAINED, 1)) | {
    code: f"{BAD_PARAMETER}:{name}" for code, name in enumerate(_PARAMETERS, 64)
}
CODES = {reason: code for code, reason in REASONS.items()}

_BY_STATUS = {401: WRONG_KEY, 403: "origin-not-allowed", 429: "overloaded", 503: "overloaded"}
# The first that matches counts. A failed validation quotes the request, which may say anything.
_BY_MESSAGE = {
    "bad-json": r"^\d+ validation error.{0,20}json_invalid|^Unsupported Media Type",
    BAD_PARAMETER: r"^\d+ validation error",
    TOOLS_OFF: r"--tool-call-parser",
    CONTEXT: r"context length|max_model_len|maximum model length",
    "no-chat-template": r"must provide a chat template",
    "media-not-accepted": r"is not a multimodal model|may be provided in one prompt",
    "no-reasoning-parser": r"--reasoning-parser",
}
_LONGEST_BODY = 2**20
_READ_CHARACTERS = 1000


def reason_for(status: int, body: bytes = b"") -> str:
    """Tell why a request was rejected from its reply, in OpenAI's shape or Anthropic's."""
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    message, parameter = _error_in(body)
    if status == 404:
        return "unknown-model" if message.startswith("The model ") else "not-found"
    matches = (each for each, text in _BY_MESSAGE.items() if re.search(text, message, re.DOTALL))
    reason = next(matches, BAD_PARAMETER if status in (400, 422) else "other")
    # vLLM names the parameter in a field, in a validation's `loc`, or in its first word.
    named = re.search(r"'loc': \W+body\W+(\w+)", message) or re.match(r"\W?(\w+)", message)
    words = [*re.findall(r"\w+", parameter), *(named.groups() if named else ())]
    known = [word for word in words if word in _PARAMETERS]
    return f"{reason}:{known[0]}" if known and reason == BAD_PARAMETER else reason


def explained(reason: str | None, server: str) -> tuple[str, str]:
    """Put a reason in words, with what mends it."""
    if reason is None:
        return "The reason was not kept", "A server keeps it once this modelctl has launched it."
    kind, _, parameter = reason.partition(":")
    cause, fix = _EXPLAINED[kind]
    return f"The parameter {parameter} was invalid" if parameter else cause, fix.format(name=server)


def _error_in(body: bytes) -> tuple[str, str]:
    try:
        reply = json.loads(body[:_LONGEST_BODY])
        error = reply.get("error", reply)
        message = error.get("message") or error.get("detail")
        return str(message)[:_READ_CHARACTERS], str(error.get("param"))[:_READ_CHARACTERS]
    except (ValueError, AttributeError, RecursionError):
        return "", ""
