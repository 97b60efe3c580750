"""Requests that are not for inference. None of these is held, or wakes a server."""

from aiohttp import web

from modelctl import access
from modelctl.router import api, lookups, monitoring, routes, stored_responses
from modelctl.router.callers import Caller
from modelctl.router.dispatcher import Dispatcher
from modelctl.router.exchange import ClientExchange
from modelctl.router.steps import authenticate, route_for


async def answer(exchange: ClientExchange, dispatcher: Dispatcher) -> web.StreamResponse:
    method, path = exchange.request.method, exchange.path
    if method == "OPTIONS" or (method, path) == ("GET", api.HEALTH):
        return exchange.with_headers(web.Response())
    dispatcher.watcher.read_catalog()
    caller = authenticate(exchange, dispatcher)
    if method == "GET" and path == monitoring.PATH:
        return exchange.with_headers(await monitoring.metrics(dispatcher, caller))
    if method == "GET" and f"{path}/".startswith(f"{api.MODELS}/"):
        return exchange.with_headers(await _models(exchange, dispatcher, caller))
    if api.names_a_stored_response(method, path):
        return await _stored_response(exchange, dispatcher, caller)
    raise api.not_passed_on(path)


async def _models(exchange: ClientExchange, dispatcher: Dispatcher, caller: Caller) -> web.Response:
    """List the models, or describe the one that the path names."""
    request, watcher = exchange.request, dispatcher.watcher
    anthropic = access.api_of(exchange.path, request.headers) == "anthropic"
    if model := request.path.partition(f"{api.MODELS}/")[2]:
        route = route_for(model, caller, exchange, watcher)
        known = {model if route.alias else route.servers[0]: route}
        [item] = await lookups.models(known, dispatcher, anthropic=anthropic)
        return web.json_response(item)
    known = routes.names_of(caller.visible(watcher.entries.values()), watcher.aliases)
    items = await lookups.models(known, dispatcher, anthropic=anthropic)
    return web.json_response(lookups.model_list(items, anthropic=anthropic))


async def _stored_response(
    exchange: ClientExchange, dispatcher: Dispatcher, caller: Caller
) -> web.StreamResponse:
    stored_responses.require_own(caller, exchange.path.split("/")[3])
    usable = filter(caller.may_use, dispatcher.watcher.entries.values())
    servers = [entry.name for entry in usable if not (entry.remote and exchange.has_come_back)]
    asking = lookups.stored_response(exchange.request, servers, dispatcher, caller.headers)
    async with asking as found:
        if found is None:
            raise stored_responses.not_found()
        exchange.use.server, reply = found
        return await exchange.pass_on(reply)
