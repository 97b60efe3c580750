"""The client's side of the evidence: the parts of a request that bear on how it ends."""

from dataclasses import dataclass
from typing import Any

from modelctl.endings.values import Json, array, integer, mapping, objects, text

# In order of precedence, where a request has several.
LIMIT_FIELDS = ("max_completion_tokens", "max_output_tokens", "max_tokens")


@dataclass(slots=True)
class Request:
    max_tokens: int | None
    limit_field: str
    has_stop_strings: bool
    stop_ids: tuple[int, ...]
    temperature: Any
    top_k: int | None
    thinking: bool | None
    """None when the request leaves it to the chat template."""
    effort: str | None
    budget: int | None
    hides_reasoning: bool
    required_arguments: dict[str, list[Any]] | None
    """By tool name."""
    several_prompts: bool


def read_request(body: Json) -> Request:
    """Takes the chat, completions, Responses and Anthropic shapes, and an SDK call's arguments."""
    if "extra_body" in body:
        body = body | mapping(body["extra_body"])
    limit_field = next((name for name in LIMIT_FIELDS if body.get(name) is not None), "max_tokens")
    effort, budget = _effort(body), _budget(body)
    stop_ids = map(integer, array(body.get("stop_token_ids")))
    return Request(
        max_tokens=integer(body.get(limit_field)),
        limit_field=limit_field,
        has_stop_strings=bool(body.get("stop") or body.get("stop_sequences")),
        stop_ids=tuple(each for each in stop_ids if each is not None),
        temperature=body.get("temperature"),
        top_k=integer(body.get("top_k")),
        thinking=_thinking(body, effort, budget),
        effort=effort,
        budget=budget,
        hides_reasoning=body.get("include_reasoning") is False,
        required_arguments=_required_arguments(objects(body.get("tools"))) or None,
        several_prompts=_is_batch(body.get("prompt")) or _is_batch(body.get("messages")),
    )


def _effort(body: Json) -> str | None:
    nested = mapping(body.get("reasoning") or body.get("output_config"))
    return text(body.get("reasoning_effort") or nested.get("effort")) or None


def _budget(body: Json) -> int | None:
    anthropic = mapping(body.get("thinking")).get("budget_tokens")
    return integer(body.get("thinking_token_budget", anthropic))


def _thinking(body: Json, effort: str | None, budget: int | None) -> bool | None:
    template = mapping(body.get("chat_template_kwargs"))
    switch = template.get("enable_thinking", template.get("thinking"))
    if switch is not None:
        return bool(switch)
    if effort == "none" or budget == 0 or mapping(body.get("thinking")).get("type") == "disabled":
        return False
    return True if effort or budget else None


def _required_arguments(tools: list[Json]) -> dict[str, list[Any]]:
    required = {}
    for tool in tools:
        function = mapping(tool.get("function")) or tool
        schema = mapping(function.get("parameters") or function.get("input_schema"))
        required[text(function.get("name"))] = array(schema.get("required"))
    return required


def _is_batch(prompt: Any) -> bool:
    return isinstance(prompt, list) and len(prompt) > 1 and isinstance(prompt[0], str | list)
