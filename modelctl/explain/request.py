"""Read the parts of a request that bear on how its response ends."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from modelctl.explain import markup
from modelctl.explain.values import Json, array, integer, mapping, objects, text

# In order of precedence, where a request has several.
LIMIT_FIELDS = ("max_completion_tokens", "max_output_tokens", "max_tokens")


class ContinuedPrompt(NamedTuple):
    """Text that the model continues: a completion's prompt, or a chat's unfinished message."""

    text: str = ""
    opens_thinking: bool = False


@dataclass(slots=True)
class SentRequest:
    max_tokens: int | None
    limit_field: str
    stop_ids: tuple[int, ...]
    temperature: Any
    top_k: int | None
    thinking: bool | None
    """None when the request leaves it to the chat template."""
    effort: str | None
    budget: int | None
    hides_reasoning: bool
    required_arguments: dict[str, list[Any]]
    """By tool name."""
    several_prompts: bool
    stop_strings: tuple[str, ...]
    prompts: tuple[ContinuedPrompt, ...]
    choices_per_prompt: int
    echoes: bool
    answer_tags: tuple[str, ...]
    """Those of `markup.ANSWER_TAGS` that the prompt itself speaks of."""
    tool_names: frozenset[str]
    """The tools that it may call. Empty if there are none, or some are not listed by name."""
    required_call: str | None
    """The tool that must be called, or "" if any will do."""
    only_scores: bool

    def prompt_of(self, index: int) -> ContinuedPrompt:
        """Find a choice's prompt. A batch's choices are numbered prompt by prompt."""
        place = index // self.choices_per_prompt if len(self.prompts) > 1 else 0
        return self.prompts[place] if 0 <= place < len(self.prompts) else ContinuedPrompt()


def read_request(body: Json) -> SentRequest:
    """Read a chat, completions, Responses or Anthropic request, or an SDK call's arguments."""
    if "extra_body" in body:
        body = body | mapping(body["extra_body"])
    limit_field = next((name for name in LIMIT_FIELDS if body.get(name) is not None), "max_tokens")
    effort, budget = _effort(body), _budget(body)
    stop_ids = map(integer, array(body.get("stop_token_ids")))
    stop, limit = body.get("stop") or body.get("stop_sequences"), integer(body.get(limit_field))
    tools = _tools(body)
    return SentRequest(
        max_tokens=limit,
        limit_field=limit_field,
        stop_ids=tuple(each for each in stop_ids if each is not None),
        temperature=body.get("temperature"),
        top_k=integer(body.get("top_k")),
        thinking=_thinking(body, effort, budget),
        effort=effort,
        budget=budget,
        hides_reasoning=_hides_reasoning(body),
        required_arguments=_required_arguments(tools),
        several_prompts=_is_batch(body.get("prompt")) or _is_batch(body.get("messages")),
        stop_strings=_strings(stop),
        prompts=_prompts(body),
        choices_per_prompt=integer(body.get("n")) or 1,
        echoes=body.get("echo") is True,
        answer_tags=_answer_tags(body),
        tool_names=_tool_names(tools) if body.get("tool_choice") != "none" else frozenset(),
        required_call=required_call(body),
        only_scores=limit in (0, 1) and _asks_for_scores(body),
    )


class RequestReader:
    """Reads a batch's requests, which mostly differ in their messages and ids alone."""

    def __init__(self) -> None:
        self._settings: Json = {}
        self._request = read_request({})

    def read(self, body: Json) -> SentRequest:
        if body.get("continue_final_message") or _is_batch(body.get("messages")):
            return read_request(body)
        settings = body | {"messages": None, "input": None, "extra_headers": None}
        settings["answer_tags"] = _answer_tags(body)
        if settings != self._settings:
            self._settings, self._request = settings, read_request(body)
        return self._request


def required_call(body: Json) -> str | None:
    """Name the tool that `tool_choice` demands. It is "" for any tool, and None for no demand."""
    choice = body.get("tool_choice") or body.get("function_call")
    if not isinstance(choice, dict):
        return "" if choice in ("required", "any") else None
    if choice.get("type") == "allowed_tools":
        allowed = mapping(choice.get("allowed_tools", choice))
        return "" if allowed.get("mode") == "required" else None
    return None if choice.get("type") in ("auto", "none") else text(_unnested(choice).get("name"))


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


def _hides_reasoning(body: Json) -> bool:
    return (
        body.get("include_reasoning") is False
        or mapping(body.get("reasoning")).get("exclude") is True  # OpenRouter
        or mapping(body.get("thinking")).get("display") in ("omitted", "summarized")  # Anthropic
    )


def _strings(value: Any) -> tuple[str, ...]:
    if isinstance(value, list):
        return tuple(each for each in value if isinstance(each, str))
    return (value,) if isinstance(value, str) else ()


def _prompts(body: Json) -> tuple[ContinuedPrompt, ...]:
    prompts = _strings(body.get("prompt"))
    if body.get("continue_final_message") and (messages := objects(body.get("messages"))):
        prompts = (text(messages[-1].get("content")),)
    return tuple(ContinuedPrompt(each, bool(markup.left_open(each))) for each in prompts)


def _answer_tags(body: Json) -> tuple[str, ...]:
    said = str([body.get(name) for name in ("messages", "input", "system", "instructions")])
    return tuple(tag for tag in markup.ANSWER_TAGS if f"{tag}>" in said) if ">" in said else ()


def _asks_for_scores(body: Json) -> bool:
    asked = (body.get("logprobs"), body.get("prompt_logprobs"))
    return any(each is not None and each is not False for each in asked)


def _tools(body: Json) -> list[Json]:
    offered = body.get("tools") or body.get("functions")
    return [_unnested(tool) for tool in objects(offered or None)]


def _unnested(tool: Json) -> Json:
    return mapping(tool.get("function") or tool.get("custom")) or tool


def _tool_names(tools: list[Json]) -> frozenset[str]:
    names = frozenset(text(tool.get("name")) for tool in tools)
    return frozenset() if "" in names or any("tools" in tool for tool in tools) else names


def _required_arguments(tools: list[Json]) -> dict[str, list[Any]]:
    required = {}
    for function in tools:
        schema = mapping(function.get("parameters") or function.get("input_schema"))
        required[text(function.get("name"))] = array(schema.get("required"))
    return required


def _is_batch(prompt: Any) -> bool:
    return isinstance(prompt, list) and len(prompt) > 1 and isinstance(prompt[0], str | list)
