"""How a budget travels: from the request, through the sampling parameters, to the worker."""

import secrets
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from modelctl.budget.format import format_in_force
from modelctl.budget.policy import UNLIMITED, Ask, Profile, is_budget, resolve

BUDGET_ARG = "modelctl_thinking_budget"
EXEMPT_ARG = "modelctl_grammar_first"
TEMPLATED_ARG = "modelctl_templated"
UNASKED_KEY = "modelctl_no_budget_asked"
"""In `chat_template_kwargs`, marks a request whose null budget is vLLM's, and not the client's."""
BUDGET_KEYS = ("thinking_token_budget", "thinking_budget")
SWITCH_KEYS = ("enable_thinking", "thinking")
"""In `chat_template_kwargs`, the usual names for a budget, and for thinking on or off."""
OUTPUT_LIMITS = ("max_completion_tokens", "max_output_tokens", "max_tokens")
NO_CAP = 2**31 - 1
SMALLEST_PENALTY = 1e-6
"""A smaller `repetition_penalty` can lift a logit above that of a forced token."""

GRAMMAR_FIRST = 2**30 + secrets.randbelow(2**29)
"""The parser's budget for a request whose grammar applies from the first token.

vLLM's own kernel never reaches it, and ours takes it as no budget. Unlike a fixed number, a
client cannot send it to get past the ceiling.
"""


def budget_in_parser(
    request: Any, template_kwargs: Mapping[str, Any], profile: Profile, *, forced_tokens: int
) -> int | None:
    """Work out a chat or Responses request's budget. Its fields beat `chat_template_kwargs`."""
    asked, effort = _asked_budget(request, template_kwargs), _asked_effort(request, template_kwargs)
    # The request's own arguments too, or a switch among the server's defaults would hide them.
    own_kwargs = getattr(request, "chat_template_kwargs", None) or {}
    is_off = _is_switched_off(own_kwargs, None) or _is_switched_off(template_kwargs, effort)
    ask = Ask(
        budget=0 if is_off else _bounded(asked),
        effort=effort,
        max_tokens=_output_limit(request),
    )
    budget = resolve(profile, ask, forced_tokens=forced_tokens)
    # The worker reads None as "nothing was asked", and would apply the default.
    return NO_CAP if budget is None and profile.default is not None else budget


def can_outrun_budget(request: Any, template_kwargs: Mapping[str, Any], profile: Profile) -> bool:
    """Whether the request may generate more tokens than it may think, an answer's reserve aside."""
    unshrunk = replace(profile, answer_reserve=None)
    budget = budget_in_parser(request, template_kwargs, unshrunk, forced_tokens=0)
    return budget is not None and budget < min(_output_limit(request) or NO_CAP, NO_CAP)


def is_cap(budget: int | None) -> bool:
    return budget is not None and budget < NO_CAP


def mark_templated(request: Any) -> None:
    request.vllm_xargs = (request.vllm_xargs or {}) | {TEMPLATED_ARG: 1}


def has_raw_prompt(params: Any) -> bool:
    """Whether no chat template wrote the prompt, so that its markers need not be this turn's."""
    return TEMPLATED_ARG not in (params.extra_args or {})


def set_aside_for_grammar(request: Any) -> None:
    request.vllm_xargs = (request.vllm_xargs or {}) | {BUDGET_ARG: request.thinking_token_budget}
    request.thinking_token_budget = GRAMMAR_FIRST


def take_over(params: Any) -> None:
    """Move the budget out of reach of vLLM's own kernel. Doing so twice changes nothing."""
    extra_args = params.extra_args or {}
    asked = params.thinking_token_budget
    # Some tool parsers install no grammar after all, and then the budget that was set aside holds.
    if asked is None or (asked == GRAMMAR_FIRST and params.structured_outputs is None):
        asked = extra_args.get(BUDGET_ARG)
    exempt = asked == GRAMMAR_FIRST and params.structured_outputs is not None
    # A copy, because the prompts of one completions request share the original.
    params.extra_args = extra_args | {BUDGET_ARG: _bounded(asked), EXEMPT_ARG: exempt}
    params.thinking_token_budget = None


def budget_in_worker(params: Any, profile: Profile, *, forced_tokens: int) -> int | None:
    """Settle the budget. Clients can write to `extra_args`, so the profile is applied again."""
    extra_args = params.extra_args or {}
    if params.thinking_token_budget is not None:
        return None  # vLLM's own kernel has this request, and the two must never both act.
    if extra_args.get(EXEMPT_ARG) is True:
        return None
    asked = extra_args.get(BUDGET_ARG)
    ask = Ask(budget=asked if is_budget(asked) else None, max_tokens=params.max_tokens)
    return resolve(profile, ask, forced_tokens=forced_tokens)


def _output_limit(request: Any) -> int | None:
    return next(filter(None, (getattr(request, name, None) for name in OUTPUT_LIMITS)), None)


def _bounded(budget: Any) -> Any:
    """Lower a huge budget, since one beyond 64 bits could not be sent to the engine."""
    return min(budget, NO_CAP) if is_budget(budget) else budget


def _is_switched_off(template_kwargs: Mapping[str, Any], effort: str | None) -> bool:
    """Whether thinking is turned off in any spelling. The template's own switch comes first."""
    reasoning = format_in_force()
    own = reasoning.switch.is_off(template_kwargs) if reasoning and reasoning.switch else None
    if own is not None:
        return own
    is_off = any(template_kwargs.get(key) is False for key in SWITCH_KEYS)
    return is_off or effort in ("none", "off") or template_kwargs.get("thinking_mode") == "disabled"


def _asked_budget(request: Any, template_kwargs: Mapping[str, Any]) -> int | None:
    if "thinking_token_budget" in request.model_fields_set and UNASKED_KEY not in template_kwargs:
        # vLLM has turned -1 into None. That the field was sent is the only trace of it.
        own: int | None = request.thinking_token_budget
        return UNLIMITED if own is None else own
    for key in BUDGET_KEYS:
        if (value := template_kwargs.get(key)) is None:
            continue
        if not is_budget(value):
            wanted = "a whole number of tokens, or -1 for as many as the server allows"
            raise ValueError(f"chat_template_kwargs.{key} must be {wanted}, not {value!r}.")
        return int(value)
    return None


def _asked_effort(request: Any, template_kwargs: Mapping[str, Any]) -> str | None:
    # The request comes first: --reasoning-effort-map renames only the template's copy.
    efforts = (
        getattr(request, "reasoning_effort", None),
        getattr(getattr(request, "reasoning", None), "effort", None),
        template_kwargs.get("reasoning_effort"),
    )
    return next((effort for effort in efforts if isinstance(effort, str)), None)
