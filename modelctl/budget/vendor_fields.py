"""Other vendors' ways of asking for thinking, rewritten as vLLM's own fields. Those win."""

from typing import Any

from modelctl.budget.format import Switch
from modelctl.budget.requests import BUDGET_KEYS, NO_CAP, SWITCH_KEYS

Body = dict[str, Any]
_ANTHROPIC_TYPES = {"enabled": True, "adaptive": True, "disabled": False}


def on_chat(body: Body, switch: Switch | None) -> Body:
    """Read OpenRouter's `reasoning`, Anthropic's `thinking` and DashScope's top-level fields."""
    openrouter, anthropic = _table(body, "reasoning"), _table(body, "thinking")
    kwargs = _table(body, "chat_template_kwargs")
    effort = openrouter.get("effort")
    budget = _first(
        openrouter.get("max_tokens"), anthropic.get("budget_tokens"), body.get("thinking_budget")
    )
    wanted = _first(
        openrouter.get("enabled"),
        _ANTHROPIC_TYPES.get(str(anthropic.get("type"))),
        body.get("enable_thinking"),
        None if effort is None else effort != "none",
        None if budget is None else budget != 0,
    )
    amounts = ("reasoning_effort", *BUDGET_KEYS)
    own = _first(*map(kwargs.get, amounts), body.get("thinking_token_budget"))
    if _first(body.get("reasoning_effort"), own) is not None:
        says_none = "none" in (body.get("reasoning_effort"), kwargs.get("reasoning_effort"))
        return bounded(_switched(body, switch, True) if wanted is True and not says_none else body)
    if wanted is not False:
        asked = {"reasoning_effort": effort, "thinking_token_budget": budget}
        body = body | {key: value for key, value in asked.items() if value is not None}
    return bounded(_switched(body, switch, wanted) if isinstance(wanted, bool) else body)


def on_messages(body: Body, switch: Switch | None) -> Body:
    """vLLM reads Anthropic's budget there itself, but not whether thinking is wanted."""
    wanted = _ANTHROPIC_TYPES.get(str(_table(body, "thinking").get("type")))
    return bounded(body if wanted is None else _switched(body, switch, wanted))


def bounded(body: Body) -> Body:
    """A budget beyond 64 bits could not be sent to the engine. It is as good as no limit."""
    lowered = _lowered(body)
    if in_kwargs := _lowered(kwargs := _table(body, "chat_template_kwargs")):
        lowered["chat_template_kwargs"] = kwargs | in_kwargs
    return body | lowered if lowered else body


def _lowered(table: Body) -> Body:
    numbers = {key: table[key] for key in BUDGET_KEYS if isinstance(table.get(key), int | float)}
    return {key: NO_CAP for key, number in numbers.items() if number > NO_CAP}


def _switched(body: Body, switch: Switch | None, on: bool) -> Body:
    kwargs = _table(body, "chat_template_kwargs")
    names = (*SWITCH_KEYS, *([switch.name] if switch else []))
    if _first(*map(kwargs.get, names)) is not None:
        return body
    setting: dict[str, Any] = {"enable_thinking": on}
    # A switch that is also an effort or a budget sets an amount, so it moves only if it must.
    if switch and (switch.name in SWITCH_KEYS or switch.on_by_default != on):
        is_the_effort = switch.name == "reasoning_effort" and body.get(switch.name)
        setting |= {} if is_the_effort else {switch.name: switch.on if on else switch.off}
    return body | {"chat_template_kwargs": kwargs | setting}


def _table(body: Body, key: str) -> Body:
    value = body.get(key)
    return value if isinstance(value, dict) else {}


def _first(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)
