"""What the router finds out from several servers at once: its models, and who keeps a response."""

import asyncio
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

from aiohttp import web

from modelctl.router import pools
from modelctl.router.api import Refusal
from modelctl.router.backend import Backend, BackendReply, NotAdmitted, OwnHeaders
from modelctl.router.dispatcher import Dispatcher
from modelctl.router.routes import Route

_LOOKUP_SECONDS = 10.0
_RESPONSE_ID = re.compile(rb'"id"\s*:\s*"([\w-]+)"')


async def models(
    routes: Mapping[str, Route], dispatcher: Dispatcher, *, anthropic: bool
) -> list[dict[str, Any]]:
    """Describe each name. A pool has its shortest context, and its readiest member's state."""
    watcher = dispatcher.watcher
    wanted = {name for route in routes.values() for name in route.servers}
    await watcher.catch_up(wanted)
    entries = [watcher.entries[name] for name in wanted if name in watcher.entries]
    states = dispatcher.states_of(entry.name for entry in entries)
    asked = (watcher.backend(entry.name).context(entry) for entry in entries)
    contexts = dict(zip(states, await asyncio.gather(*asked), strict=True))

    def item(name: str, route: Route) -> dict[str, Any]:
        context = min(filter(None, map(contexts.get, route.servers)), default=None)
        state = min((states.get(each, "stopped") for each in route.servers), key=pools.rank)
        members = {"servers": route.servers} if route.alias else {}
        return _item(name, context, anthropic=anthropic) | {"state": state} | members

    return [item(name, route) for name, route in routes.items()]


def model_list(items: list[dict[str, Any]], *, anthropic: bool) -> dict[str, Any]:
    if not anthropic:
        return {"object": "list", "data": items}
    first, last = (items[0]["id"], items[-1]["id"]) if items else (None, None)
    return {"data": items, "has_more": False, "first_id": first, "last_id": last}


def _item(name: str, context: int | None, *, anthropic: bool) -> dict[str, Any]:
    # OpenAI's list has no field for it, so its clients read vLLM's, OpenRouter's or Anthropic's.
    lengths = ("max_model_len", "context_length", "max_input_tokens")
    item: dict[str, Any] = {"id": name, **dict.fromkeys(lengths, context)}
    # Both APIs require a date of release, and Anthropic's names the epoch for one that is unknown.
    if anthropic:
        item |= {"type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z"}
        return item | {"lifecycle": "active", "max_tokens": context}
    return item | {"object": "model", "created": 0, "owned_by": "modelctl"}


@asynccontextmanager
async def stored_response(
    request: web.BaseRequest, servers: list[str], dispatcher: Dispatcher, headers: OwnHeaders
) -> AsyncIterator[tuple[str, BackendReply] | None]:
    """Ask every running server, since only the one that made a response keeps it.

    It yields that server's name and reply, or failing that any answer but a 404 from this machine.
    """
    replies: dict[str, BackendReply] = {}

    async def has_it(backend: Backend) -> bool:
        with suppress(NotAdmitted, Refusal):
            reply = replies[backend.name] = await backend.send(request, b"", headers)
            return reply.status == 200
        return False

    awake = [name for name, state in dispatcher.states_of(servers).items() if state != "hung"]
    asking = [asyncio.create_task(has_it(dispatcher.watcher.backend(name))) for name in awake]
    try:
        with suppress(TimeoutError):
            for answer in asyncio.as_completed(asking, timeout=_LOOKUP_SECONDS):
                if await answer:
                    break
        entries = dispatcher.watcher.entries
        known = [
            (name, reply)
            for name, reply in replies.items()
            if reply.status == 200
            or (reply.status != 404 and name in entries and not entries[name].remote)
        ]
        yield min(known, key=lambda each: each[1].status, default=None)
    finally:
        for task in asking:
            task.cancel()
        for reply in replies.values():
            reply.close()


async def keeping(
    response: str,
    request: web.BaseRequest,
    servers: list[str],
    dispatcher: Dispatcher,
    headers: OwnHeaders,
) -> list[str]:
    """Narrow a pool to the member that keeps a response, from memory or else by asking."""
    if (remembered := dispatcher.affinity.keeper(response)) and remembered in servers:
        return [remembered]
    asking = request.clone(method="GET", rel_url=f"/v1/responses/{response}")
    async with stored_response(asking, servers, dispatcher, headers) as found:
        return [found[0]] if found and found[1].status == 200 else servers


def response_made(reply: BackendReply) -> str | None:
    """Read the id that begins a reply of the Responses API, streamed or not."""
    found = _RESPONSE_ID.search(reply.excerpt()[0]) if reply.status == 200 else None
    return found[1].decode() if found else None
