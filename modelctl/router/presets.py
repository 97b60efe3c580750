"""Putting an alias's fields into a request, in the words of the request's own API.

A request can ask for thinking in some twenty spellings. So a field that is set also removes those
that would undo it, and a default gives way to any of them.
"""

from copy import deepcopy
from typing import Any

from modelctl.budget.requests import BUDGET_ARG, BUDGET_KEYS, OUTPUT_LIMITS, SWITCH_KEYS
from modelctl.budget.vendor_fields import THINKING_FIELDS
from modelctl.router.aliases import Alias

Fields = dict[str, Any]
_Path = tuple[str, ...]

_KWARGS = "chat_template_kwargs"
_MESSAGES, _RESPONSES, _COHERE = "/v1/messages", "/v1/responses", "/cohere/"
_EFFORTS: list[_Path] = [
    ("reasoning_effort",),
    ("reasoning", "effort"),
    ("output_config", "effort"),
]
_AMOUNTS: list[_Path] = [
    *_EFFORTS,
    *((key,) for key in BUDGET_KEYS),
    *((_KWARGS, key) for key in ("reasoning_effort", *BUDGET_KEYS)),
    *(("reasoning", "max_tokens"), ("custom_params", "thinking_budget")),
    ("vllm_xargs", BUDGET_ARG),
]
_SWITCHES: list[_Path] = [
    *(("enable_thinking",), ("reasoning", "enabled"), ("thinking",)),
    *((_KWARGS, key) for key in (*SWITCH_KEYS, "thinking_mode")),
]


def fields_read(alias: Alias) -> set[str]:
    """Name the fields of a request that `applied` may read or change."""
    return {*THINKING_FIELDS, "stop_sequences", *alias.set, *alias.default}


def applied(alias: Alias, route: str, asked: Fields) -> Fields:
    """Return a request's fields, with an alias's own set and its defaults filled in."""
    forced, defaults = _spelled_for(route, alias.set), _spelled_for(route, alias.default)
    fields = _merged(_yielding(asked, to=forced), forced)
    fields = _merged(_yielding(defaults, to=fields), fields)
    budget = _at(fields, ("thinking", "budget_tokens"))
    if route == _MESSAGES and "max_tokens" in forced and budget is not None:
        # Anthropic's own budget is refused unless it is under the limit, which has just moved.
        fields |= {"thinking": {"type": "adaptive"}, "thinking_token_budget": budget}
    return fields


def _spelled_for(route: str, preset: Fields) -> Fields:
    """Rewrite the effort, the output limit and the stop strings as a route names them."""
    fields = deepcopy(preset)
    if effort := next(filter(None, [_take(fields, path) for path in _EFFORTS]), None):
        fields = _merged(fields, _effort_for(route, effort))
    if limits := [fields.pop(name) for name in OUTPUT_LIMITS if name in fields]:
        fields["max_output_tokens" if route == _RESPONSES else "max_tokens"] = limits[0]
    if route.startswith((_MESSAGES, _COHERE)) and (stop := fields.pop("stop", None)):
        fields["stop_sequences"] = [stop] if isinstance(stop, str) else stop
    return fields


def _effort_for(route: str, effort: str) -> Fields:
    if route == _RESPONSES:
        return {"reasoning": {"effort": effort}}
    if not route.startswith((_MESSAGES, _COHERE)):
        return {"reasoning_effort": effort}
    if effort == "none":
        return {"thinking": {"type": "disabled"}}
    if effort == "minimal" or route.startswith(_COHERE):  # which these APIs cannot say
        return {_KWARGS: {"reasoning_effort": effort}}
    return {"output_config": {"effort": effort}}


def _yielding(fields: Fields, *, to: Fields) -> Fields:
    """Copy `fields`, less whatever says in another spelling what `to` has already settled."""
    kept, settled = deepcopy(fields), set(_on_thinking(to).values())
    for path, meaning in _on_thinking(fields).items():
        # Only "think" and "think this much" can both hold.
        if any({meaning, other} != {"on", "amount"} for other in settled):
            _take(kept, path)
    if any(to.get(name) is not None for name in OUTPUT_LIMITS):
        return {name: value for name, value in kept.items() if name not in OUTPUT_LIMITS}
    return kept


def _on_thinking(fields: Fields) -> dict[_Path, str]:
    """Find what each field says of thinking: on, off, or an amount."""
    said = {}
    for path in _AMOUNTS + _SWITCHES:
        value, is_amount = _at(fields, path), path in _AMOUNTS
        if isinstance(value, dict):  # Anthropic's and Cohere's
            is_amount = bool(value.get("budget_tokens") or value.get("token_budget"))
            value = value.get("type")
        if value in (False, "none", "off", "disabled", "between_tools"):
            said[path] = "off"
        elif value is not None:
            said[path] = "amount" if is_amount else "on"
    return said


def _merged(under: Fields, over: Fields) -> Fields:
    """Lay one table over another. A null gives way, and an object with a type is all one value."""
    merged = dict(under)
    for name, value in over.items():
        below = under.get(name)
        if isinstance(value, dict) and isinstance(below, dict) and "type" not in value:
            merged[name] = _merged(below, value)
        elif value is not None or name not in under:
            merged[name] = value
    return merged


def _at(fields: Fields, path: _Path) -> Any:
    table = fields.get(path[0]) if path[1:] else fields
    return table.get(path[-1]) if isinstance(table, dict) else None


def _take(fields: Fields, path: _Path) -> Any:
    """Remove a field, with the table that it leaves empty, and return its value."""
    if (value := _at(fields, path)) is not None:
        del (fields[path[0]] if path[1:] else fields)[path[-1]]
        if fields.get(path[0]) == {}:
            del fields[path[0]]
    return value
