"""A request's way through the router: authenticate, resolve, admit, rewrite, relay."""

import time
from contextlib import suppress
from functools import partial

from aiohttp import web

from modelctl import paths
from modelctl.budget.vendor_fields import THINKING_FIELDS, on_sglang
from modelctl.records import record, run_log
from modelctl.router import api, lookups, prefixes, routes, stored_responses
from modelctl.router.api import Body, Refusal
from modelctl.router.backend import NotAdmitted, was_declined
from modelctl.router.callers import Caller
from modelctl.router.dispatcher import Dispatcher, Ticket
from modelctl.router.exchange import ClientExchange
from modelctl.router.lines import Place, without_priority
from modelctl.router.metering import Metered
from modelctl.router.routes import Route
from modelctl.router.watcher import Watcher

_NO_BODY = Body(b"", None)
_FRESH_SECONDS = 1.0
"""For this long a key is not looked up again, unless its request is held."""


def authenticate(exchange: ClientExchange, dispatcher: Dispatcher) -> Caller:
    """Find who is calling, and refuse one whose key opens nothing."""
    request, watcher = exchange.request, dispatcher.watcher
    caller = Caller(request.headers, request.remote, dispatcher.settings, dispatcher.keyring)
    if not (caller.key or caller.is_owner):
        try:
            caller.visible(watcher.entries.values())
        except Refusal:
            watcher.read_catalog()  # it may have the key of a new server
            caller.visible(watcher.entries.values())
    return caller


class Inference:
    """A request that a server is to answer, from its arrival to the end of its reply."""

    def __init__(self, exchange: ClientExchange, dispatcher: Dispatcher) -> None:
        self._caller = authenticate(exchange, dispatcher)  # before a stranger may upload
        self._exchange, self._dispatcher, self._watcher = exchange, dispatcher, dispatcher.watcher
        self._arrived, self._body = time.monotonic(), _NO_BODY
        self._server: str | None = None
        self._was_held = self._was_sent = False

    async def answer(self) -> web.StreamResponse:
        """Take the other four steps. A request that a server turns away is admitted again."""
        status, limits, counted = 503, self._dispatcher.limits, None
        try:
            if key := self._caller.key:
                await limits.begin(key)
                counted = key
            route, ticket = await self.resolve()
            while True:
                place = await self.admit(ticket)
                try:
                    return await self.relay(self.rewrite(route, ticket), ticket, place)
                except NotAdmitted as error:
                    self._was_sent = False
                    if not isinstance(error, _Declined):
                        self._dispatcher.turned_away(ticket.server)
                finally:
                    self._leave(ticket, place)
        except Refusal as refusal:
            status = refusal.status
            raise
        finally:
            if counted:
                limits.end(counted)
            self._end_wait()
            if self._exchange.run and not self._was_sent:
                self._report_to_run(self._exchange.run, status)

    async def resolve(self) -> tuple[Route, Ticket]:
        """Read the body, find what its model means to this caller, and who may serve it."""
        request, path, caller = self._exchange.request, self._exchange.path, self._caller
        grown = partial(self._dispatcher.uploads.grow, self, caller.name)
        body = await api.read_body(request, self._dispatcher.settings.max_body_bytes, grown)
        route = self._known_route(body.model) or await self._fresh_route(body.model)
        body = self._body = route.with_presets(without_priority(body), path)
        may_wait = request.headers.get(api.PREFER) != api.NO_WAIT
        ticket = Ticket(route.servers, len(body.data), caller.identity, may_wait=may_wait)
        if route.alias and len(route.servers) > 1:
            ticket.marks, earlier = prefixes.thread_of(body, route.alias.name, path)
            if earlier:
                asked = (request, route.servers, self._dispatcher, caller.headers)
                ticket.servers = await lookups.keeping(earlier, *asked)
        return route, ticket

    async def admit(self, ticket: Ticket) -> Place:
        """Wait for a server to be up and for the caller's turn there, which lasts to `_leave`."""
        dispatcher, caller = self._dispatcher, self._caller
        try:
            await dispatcher.begin(ticket, self._hold)
        except Refusal as refusal:
            raise caller.fit_to_see(refusal, self._watcher.entries.values()) from None
        finally:
            self._server = self._exchange.use.server = ticket.server
        backend, line = self._watcher.backend(ticket.server), dispatcher.lines[ticket.server]
        place = line.join(caller, backend, self._exchange.path, was_held=self._was_held)
        if not place.called.is_set():
            try:
                self._hold()
                await place.called.wait()
            except BaseException:
                self._leave(ticket, place)
                raise
        return place

    def rewrite(self, route: Route, ticket: Ticket) -> Body:
        """Make the body that the server gets.

        This follows admission, because names, keys and limits can change during the wait.
        """
        caller, path = self._caller, self._exchange.path
        if (serving := self._watcher.backend(ticket.server).serving) is None:
            raise NotAdmitted
        if self._was_held or time.monotonic() - self._arrived > _FRESH_SECONDS:
            caller.identify()
            self._dispatcher.limits.require_tokens(caller.key)
        if not caller.may_use(serving):
            raise caller.refusal("that model")
        body = self._body = route.addressed_to(serving, self._body)
        if path == api.RESPONSES:
            body = stored_responses.marked(body, caller, is_stored=serving.stores_responses)
        if serving.profile and path in api.GENERATING:
            return body.edited(THINKING_FIELDS, partial(on_sglang, profile=serving.profile))
        return body

    async def relay(self, body: Body, ticket: Ticket, place: Place) -> web.StreamResponse:
        """Send the request, and pass the reply to the client as it arrives."""
        exchange, dispatcher = self._exchange, self._dispatcher
        headers = self._caller.headers | place.headers
        if dispatcher.has_other_way(ticket):
            headers[api.PREFER] = api.NO_WAIT
        self._was_sent = True
        with Metered(dispatcher.meter, self._caller, self._watcher.backend(ticket.server)) as meter:
            reply = await meter.send(exchange.request, body.data, headers)
            del body
            try:
                if reply.status != 200 and await was_declined(reply) and dispatcher.skip(ticket):
                    raise _Declined
                self._end_wait()
                return await exchange.pass_on(reply)
            finally:
                reply.close()
                place.served = reply.status == 200 and any(reply.excerpt())
                if exchange.path == api.RESPONSES and (made := lookups.response_made(reply)):
                    dispatcher.affinity.note_response(made, ticket.server)

    def _known_route(self, model: str | None) -> Route | None:
        """Go by the catalog as it is, unless the request would be refused or the first held."""
        with suppress(Refusal):
            route = route_for(model, self._caller, self._exchange, self._watcher)
            if self._dispatcher.watches_any(route.servers) and self._watcher.is_current():
                return route
        return None

    async def _fresh_route(self, model: str | None) -> Route:
        self._watcher.read_catalog()
        route = route_for(model, self._caller, self._exchange, self._watcher)
        if len(route.servers) > 1:  # lest one be woken while another turns out to be ready
            await self._watcher.catch_up(route.servers)
        return route

    def _hold(self) -> None:
        self._was_held = True
        if self._body.streams:
            self._exchange.begin_keep_alive()

    def _leave(self, ticket: Ticket, place: Place) -> None:
        self._dispatcher.lines[ticket.server].leave(place)
        self._dispatcher.finish(ticket.server)

    def _end_wait(self) -> None:
        self._body = _NO_BODY  # a long stream need not keep its prompt
        self._dispatcher.uploads.release(self)
        self._exchange.end_keep_alive()

    def _report_to_run(self, run: str, status: int) -> None:
        """Tell `exec` of a request that no server saw, since it counts what servers report."""
        for name in [self._server] if self._server else self._watcher.entries:
            path = run_log.path_of(paths.state_dir(name), run)
            run_log.begin(path)
            run_log.end(path, [record.Row(time.time(), record.REJECTED)], str(status))


class _Declined(NotAdmitted):
    """A member of a pool will not take this request, though it may take others."""


def route_for(
    model: str | None, caller: Caller, exchange: ClientExchange, watcher: Watcher
) -> Route:
    route = routes.route_to(model, caller, watcher.entries, watcher.aliases)
    if not exchange.has_come_back:
        return route
    if servers := [name for name in route.servers if not watcher.entries[name].remote]:
        return route._replace(servers=servers)
    message = "The request has come back to a router that it had passed: two name each other."
    raise Refusal(508, "loop", message)
