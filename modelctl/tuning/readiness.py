"""Refusing, before the run, a server that cannot do budgets or a model that does not reason."""

from collections.abc import Sequence

from modelctl.errors import BadInput
from modelctl.tuning.api import Api, Rejected, RequestFailed
from modelctl.tuning.fields import Json
from modelctl.tuning.generation import Job
from modelctl.tuning.replay import split
from modelctl.tuning.store import Store, digest
from modelctl.tuning.target import Target

PROMPTS_TRIED = 8
_BUDGET = 4
_TO_OPEN = 12
_TO_ANSWER = 96


async def require_budgets(target: Target, api: Api, store: Store, jobs: Sequence[Job]) -> None:
    """The user's own prompts are tried, since it is they that switch thinking on or off."""
    tried = jobs[:: -(-len(jobs) // PROMPTS_TRIED)]
    key = digest("reasons", [job.key for job in tried])
    if store.get(key):
        return
    if not target.markers:
        await _require_the_field(target, api)
    answered = False
    for job in tried:
        try:
            if await _thinks(target, api, job.request):
                store.put(key, True)
                return
            answered = True
        except RequestFailed:
            continue  # The run reports it, with its line.
    if answered:
        what = "no thought" if target.markers else "no thought that a budget could end"
        message = f"{target.name} wrote {what} for the prompts tried: its model does not reason."
        hint = "If thinking has a switch, turn it on with chat_template_kwargs in the rows."
        raise BadInput(message, hint, code="does-not-reason")


async def _require_the_field(target: Target, api: Api) -> None:
    request = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
    try:
        await api.chat(request | {"thinking_token_budget": _BUDGET})
    except Rejected as refusal:
        message = (
            f"{target.name} cannot do thinking budgets: its model does not reason, or its "
            f"markers are unknown. {refusal}"
        )
        hint = f"If it does reason: modelctl restart {target.name} --reasoning-parser PARSER"
        raise BadInput(message, hint, code="no-budgets") from None
    except RequestFailed:
        return  # That says nothing about what it supports.


async def _thinks(target: Target, api: Api, request: Json) -> bool:
    limit = min(_TO_OPEN if target.markers else _TO_ANSWER, target.context)
    settings = {"thinking_token_budget": _BUDGET, "max_tokens": limit, "min_tokens": 0}
    reply = await api.chat(request | settings | {"include_reasoning": True})
    if target.markers:
        return split(target.markers, reply.prompt_ids, reply.output.ids).answer_start > 0
    return bool(reply.reasoning.strip() and reply.content)
