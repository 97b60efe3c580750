"""Other vendors' ways of asking for thinking, rewritten as vLLM's own fields. Those win."""

import re
from typing import Any, NamedTuple

from modelctl.budget.format import Switch
from modelctl.budget.policy import UNLIMITED, Ask, Profile, is_budget, resolve
from modelctl.budget.requests import (
    BUDGET_KEYS,
    NO_CAP,
    OUTPUT_LIMITS,
    SWITCH_KEYS,
    UNASKED_KEY,
    is_cap,
)

Body = dict[str, Any]
THINKING_FIELDS = frozenset(
    {
        *(*BUDGET_KEYS, *SWITCH_KEYS, *OUTPUT_LIMITS, "reasoning", "reasoning_effort"),
        *("chat_template_kwargs", "custom_params", "output_config", "vllm_xargs"),
    }
)
"""The fields of a request that can bear on its budget."""
_ANTHROPIC_TYPES = {"enabled": True, "adaptive": True, "disabled": False}
_OWN = "thinking_token_budget"
_TRUE = ("true", "t", "yes", "y", "on", "1", "1.0")
"""What vLLM's request models read as true."""
_SOFT_SWITCH = re.compile(r"(?<!<)/think\b")
"""In a system message, this beats SmolLM3's switch."""


def on_chat(body: Body, switch: Switch | None) -> Body:
    """Read the fields of OpenRouter, Anthropic, DashScope and SGLang."""
    body, kwargs = _without_null(body), _table(body, "chat_template_kwargs")
    budget, effort, wanted = _in_other_fields(body)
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
    """Read vLLM's own budget and Anthropic's switch, which vLLM ignores on this route."""
    if body.get(_OWN) is not None:
        kwargs = _table(body, "chat_template_kwargs") | {_OWN: body[_OWN]}
        body = body | {"chat_template_kwargs": kwargs}
    wanted = _ANTHROPIC_TYPES.get(str(_table(body, "thinking").get("type")))
    return bounded(body if wanted is None else _switched(body, switch, wanted))


def on_cohere(body: Body, switch: Switch | None) -> Body:
    """Read Cohere's switch, and tell a missing budget from -1, both of which vLLM makes null."""
    thinking = _table(body, "thinking")
    wanted = _ANTHROPIC_TYPES.get(str(thinking.get("type")))
    if not wanted or thinking.get("token_budget") is None:
        kwargs = _table(body, "chat_template_kwargs") | {UNASKED_KEY: True}
        body = body | {"chat_template_kwargs": kwargs}
    return bounded(body if wanted is None else _switched(body, switch, wanted))


def on_responses(body: Body) -> Body:
    """Read chat's fields too, beside this route's own `reasoning.effort`."""
    body, kwargs = _without_null(body), _table(body, "chat_template_kwargs")
    budget, effort, wanted = _in_other_fields(body)
    if effort is None and body.get("reasoning_effort") is not None:
        reasoning = _table(body, "reasoning") | {"effort": body["reasoning_effort"]}
        body = body | {"reasoning": reasoning}
    budget = 0 if wanted is False and effort is None else budget
    is_unasked = _first(body.get(_OWN), *map(kwargs.get, BUDGET_KEYS)) is None
    return bounded(body | {_OWN: budget} if is_unasked and budget is not None else body)


def on_completions(body: Body, profile: Profile) -> Body:
    """Turn an effort into a budget, since no reasoning parser sees this route."""
    ask = _ask(body)
    if ask.budget is None and ask.effort is not None:
        return body | {_OWN: resolve(profile, ask, forced_tokens=0)}
    if ask.budget == UNLIMITED and profile.default is not None:
        return body | {_OWN: NO_CAP}  # vLLM would pass -1 on as nothing asked.
    is_unasked = body.get(_OWN) is None and ask.budget is not None
    return bounded(body | {_OWN: ask.budget} if is_unasked else body)


def on_sglang(body: Body, profile: Profile) -> Body:
    """Apply a profile, and write the budget in the one field that SGLang reads."""
    limits = (body.get(name) for name in OUTPUT_LIMITS)
    limit = next((each for each in limits if type(each) is int and each > 0), None)
    ask = _ask(body)
    budget = resolve(profile, Ask(ask.budget, ask.effort, limit), forced_tokens=1)
    # With these private keys a client could tell SGLang that its reasoning is not reasoning.
    own = {k: v for k, v in _table(body, "custom_params").items() if not k.startswith("__sglang")}
    if budget is None and profile.default is None and "thinking_budget" not in own:
        return body
    own["thinking_budget"] = UNLIMITED if budget is None else min(budget, NO_CAP)
    return body | {"custom_params": own}


class UncappableField(NamedTuple):
    param: str
    message: str


def refusal(body: Body, profile: Profile, switch: Switch | None) -> UncappableField | None:
    """Refuse a request that has a cap and would escape it.

    Beam search picks its tokens outside the sampler, and embeddings hide a start marker.
    """
    is_off = "messages" in body and switch and _has_template_off(body, switch)
    if str(body.get("use_beam_search")).lower() in _TRUE and not is_off:
        param, what = "use_beam_search", "Beam search"
    elif body.get("prompt_embeds") and "messages" not in body:
        param, what = "prompt_embeds", "A prompt of embeddings"
    else:
        return None
    budget = resolve(profile, _ask(body), forced_tokens=0)
    if not is_cap(budget):
        return None
    if profile.ceiling is not None:
        way_out = f"use a server with no ceiling: this one has the profile {profile.name}"
    else:
        way_out = "ask for no limit with thinking_token_budget -1"
    return UncappableField(
        param,
        f"{what} cannot keep to a thinking budget, and this request has one of {budget} "
        f"tokens. Leave out {param}, or {way_out}.",
    )


def _has_template_off(body: Body, switch: Switch) -> bool:
    """Whether the switch is off, and nothing else in the request can open reasoning."""
    writes_own_turn = body.get("continue_final_message") or body.get("chat_template")
    if writes_own_turn or _SOFT_SWITCH.search(str(body["messages"])):
        return False
    is_off = switch.is_off(_table(body, "chat_template_kwargs"))
    if is_off is None and switch.name == "enable_thinking":
        return body.get("reasoning_effort") == "none"  # vLLM sets that switch from the effort.
    return bool(is_off)


def _ask(body: Body) -> Ask:
    """The budget and the effort that a body asks for, in whichever fields."""
    kwargs = _table(body, "chat_template_kwargs")
    budget, effort, wanted = _in_other_fields(body)
    is_off = wanted is False or any(kwargs.get(key) is False for key in SWITCH_KEYS)
    budget = _first(body.get(_OWN), *map(kwargs.get, BUDGET_KEYS), 0 if is_off else budget)
    effort = _first(body.get("reasoning_effort"), kwargs.get("reasoning_effort"), effort)
    if isinstance(budget, float) and budget.is_integer():
        budget = int(budget)
    return Ask(budget if is_budget(budget) else None, effort if isinstance(effort, str) else None)


def _in_other_fields(body: Body) -> tuple[Any, Any, Any]:
    """The budget, the effort, and whether thinking is wanted."""
    openrouter, anthropic = _table(body, "reasoning"), _table(body, "thinking")
    effort = openrouter.get("effort")
    budget = _first(
        openrouter.get("max_tokens"),
        anthropic.get("budget_tokens"),
        body.get("thinking_budget"),
        _table(body, "custom_params").get("thinking_budget"),
    )
    wanted = _first(
        openrouter.get("enabled"),
        _ANTHROPIC_TYPES.get(str(anthropic.get("type"))),
        body.get("enable_thinking"),
        None if effort is None else effort != "none",
        None if budget is None else budget != 0,
    )
    return budget, effort, wanted


def _without_null(body: Body) -> Body:
    """Drop a null budget, which clients send for unset and a parser could not tell from -1."""
    if body.get(_OWN, 0) is not None:
        return body
    return {key: value for key, value in body.items() if key != _OWN}


def bounded(body: Body) -> Body:
    """Lower huge budgets to no limit, since one beyond 64 bits could not reach the engine."""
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
