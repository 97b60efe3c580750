"""A request's way through the router: authenticate, resolve, admit, rewrite, relay."""

import time
from asyncio import Event
from contextlib import suppress
from functools import partial

from aiohttp import web

from modelctl import access, paths
from modelctl.budget.vendor_fields import THINKING_FIELDS, on_sglang
from modelctl.client import HOP_BY_HOP
from modelctl.records import record, run_log
from modelctl.router import api, lookups, monitoring, prefixes, routes, stored_responses
from modelctl.router.api import Body, Refusal
from modelctl.router.backend import BackendReply, NotAdmitted, OwnHeaders, ReplyCut
from modelctl.router.callers import Caller, cors_headers
from modelctl.router.catalog import Entry
from modelctl.router.connections import ConnectionUse
from modelctl.router.dispatcher import Dispatcher, Ticket
from modelctl.router.keepalive import KeepAlive, require_stream
from modelctl.router.lines import without_priority
from modelctl.router.metering import Metered
from modelctl.router.routes import Route
from modelctl.router.state import State

_NO_BODY = Body(b"", None)


class _Relayed(web.StreamResponse):
    _send_headers_immediately = False  # they share a packet with whatever came with them


class RoutedRequest:
    """One request, from its arrival to the end of its reply."""

    def __init__(
        self, request: web.BaseRequest, dispatcher: Dispatcher, draining: Event, use: ConnectionUse
    ) -> None:
        self.request, self.draining, self.use = api.with_one_v1(request), draining, use
        self.dispatcher, self.watcher = dispatcher, dispatcher.watcher
        self.settings = dispatcher.settings
        self.run, self.path = run_log.split(self.request.rel_url.raw_path)
        self.cors: dict[str, str] = {}
        self.server: str | None = None
        self.keep_alive: KeepAlive | None = None
        self.body = _NO_BODY
        self.unsent = False
        """It is a request for inference that no server has seen."""

    async def answer(self, *, overloaded: bool) -> web.StreamResponse:
        request, status = self.request, 503
        try:
            self.cors = cors_headers(request.method, request.headers, self.settings)
            if overloaded and self.path != api.HEALTH:
                message = "The router has as many requests as its limit of open files allows."
                raise Refusal(503, "too-many-open", message, api.RETRY_AFTER_SECONDS)
            if request.method == "POST" and self.path in api.INFERENCE:
                caller = self.authenticate()  # before a stranger may upload
                self.unsent = True
                async with self.dispatcher.limits.counting(caller.key):
                    return await self._infer(caller)
            return await self._answer_other()
        except Refusal as refusal:
            status, shape = refusal.status, access.api_of(self.path, request.headers)
            if self.keep_alive and self.keep_alive.response is not None:
                return await self.keep_alive.fail(refusal)
            body = access.error_body(shape, status, refusal.code, refusal.message)
            response = web.json_response(body, status=status, headers=refusal.headers)
            if overloaded or status == 408:
                response.force_close()
            return self._add_headers(response)
        finally:
            if self.run and self.unsent:
                self._report_to_run(self.run, status)

    async def _infer(self, caller: Caller) -> web.StreamResponse:
        """Take the other four steps. A request that a server turns away is admitted again."""
        try:
            grown = partial(self.dispatcher.uploads.grow, self, caller.name)
            self.body = await api.read_body(self.request, self.settings.max_body_bytes, grown)
            route = await self.resolve(caller, self.body.model)
            self.body = route.with_presets(without_priority(self.body), self.path)
            ticket = await self._ticket(caller, route)
            while True:
                await self.admit(caller, ticket)
                try:
                    return await self._try(caller, route, ticket)
                except NotAdmitted:
                    self.unsent = True
                    self.dispatcher.turned_away(ticket.server)
                finally:
                    self.dispatcher.finish(ticket.server)
        finally:
            self._end_wait()

    async def _try(self, caller: Caller, route: Route, ticket: Ticket) -> web.StreamResponse:
        """Wait for the caller's turn at a server that is up, and send the request there."""
        backend, line = self.watcher.backend(ticket.server), self.dispatcher.lines[ticket.server]
        async with line.turn(caller, backend, self.path, self._keep_alive) as place:
            body = self.rewrite(caller, route, backend.serving)
            headers = {**self._headers(caller, ticket), **place.headers}
            self.unsent = False
            with Metered(self.dispatcher.meter, caller, backend) as metered:
                reply = await metered.send(self.request, body.data, headers)
                del body
                self._end_wait()
                try:
                    return await self.relay(reply)
                finally:
                    place.served = reply.status == 200 and any(reply.excerpt())
                    if self.path == api.RESPONSES and (made := lookups.response_made(reply)):
                        self.dispatcher.affinity.note_response(made, ticket.server)

    def authenticate(self) -> Caller:
        """Find who is calling, and refuse one whose key opens nothing."""
        request = self.request
        caller = Caller(request.headers, request.remote, self.settings, self.dispatcher.keyring)
        try:
            caller.visible(self.watcher.entries.values())
        except Refusal:
            self.watcher.read_catalog()  # its key may be new
            caller.visible(self.watcher.entries.values())
        return caller

    async def resolve(self, caller: Caller, model: str | None) -> Route:
        """Find what a model name means to this caller.

        The files are read again before a request is refused, or is the first to be held.
        """
        with suppress(Refusal):
            route = self._route_to(caller, model)
            known = (self.dispatcher.states[name] for name in route.servers)
            is_watched = any(s.state is State.READY or s.waiting_since is not None for s in known)
            if is_watched and self.watcher.is_current():
                return route
        self.watcher.read_catalog()
        route = self._route_to(caller, model)
        if len(route.servers) > 1:  # lest one be woken while another turns out to be ready
            await self.watcher.catch_up(route.servers)
        return route

    async def admit(self, caller: Caller, ticket: Ticket) -> None:
        """Wait until the request may be sent, while its server is woken or restarted."""
        try:
            await self.dispatcher.begin(ticket, self._keep_alive)
        except Refusal as refusal:
            raise caller.fit_to_see(refusal, self.watcher.entries.values()) from None
        finally:
            self.server = self.use.server = ticket.server

    def rewrite(self, caller: Caller, route: Route, serving: Entry | None) -> Body:
        """Make the body that the server gets.

        This follows admission, because names, keys and limits can change during the wait.
        """
        if serving is None:
            raise NotAdmitted
        caller.identify()
        if not caller.may_use(serving):
            raise caller.refusal("that model")
        self.dispatcher.limits.require_tokens(caller.key)
        body = self.body = route.addressed_to(serving, self.body)
        if self.path == api.RESPONSES:
            body = stored_responses.marked(body, caller, is_stored=serving.stores_responses)
        if serving.profile and self.path in api.GENERATING:
            return body.edited(THINKING_FIELDS, partial(on_sglang, profile=serving.profile))
        return body

    async def relay(self, reply: BackendReply) -> web.StreamResponse:
        """Pass a reply to the client as it arrives, and close it."""
        begun = self.keep_alive.response if self.keep_alive else None
        response = self._response_for(reply) if begun is None else begun
        try:
            if begun is not None:
                await require_stream(reply)
            await response.prepare(self.request)
            await reply.relay(self.request, response)
            await response.write_eof()
        except (ReplyCut, ConnectionError) as error:
            if begun is not None and isinstance(error, ReplyCut):
                await begun.write(b"\n\n")  # in case it was cut within an event
                raise Refusal(502, "server-hung-up", f"{self.server} hung up early.") from None
            # With no last chunk, the client cannot take half a reply for a whole one.
            self.request.protocol.force_close()
        finally:
            reply.close()
        return response

    def _response_for(self, reply: BackendReply) -> web.StreamResponse:
        headers = [(name, value) for name, value in reply.headers if name.lower() not in HOP_BY_HOP]
        return self._add_headers(_Relayed(status=reply.status, headers=headers))

    def _keep_alive(self) -> None:
        if self.body.streams and self.keep_alive is None:
            self.keep_alive = KeepAlive(self.request, self.path, self._add_headers)
            self.keep_alive.begin()

    def _end_wait(self) -> None:
        self.body = _NO_BODY  # a long stream need not keep its prompt
        self.dispatcher.uploads.release(self)
        if self.keep_alive:
            self.keep_alive.end()

    def _route_to(self, caller: Caller, model: str | None) -> Route:
        route = routes.route_to(model, caller, self.watcher.entries, self.watcher.aliases)
        if servers := self._onward(route.servers):
            return route._replace(servers=servers)
        message = "The request has come back to a router that it had passed: two name each other."
        raise Refusal(508, "loop", message)

    def _onward(self, servers: list[str]) -> list[str]:
        """Leave out other machines, if this router has already sent the request to one."""
        if any(api.VIA in hops for hops in self.request.headers.getall("Via", ())):
            return [name for name in servers if not self.watcher.entries[name].remote]
        return servers

    async def _ticket(self, caller: Caller, route: Route) -> Ticket:
        may_wait = self.request.headers.get(api.PREFER) != api.NO_WAIT
        ticket = Ticket(route.servers, len(self.body.data), caller.identity, may_wait=may_wait)
        if route.alias and len(route.servers) > 1:
            ticket.marks, earlier = prefixes.thread_of(self.body, route.alias.name, self.path)
            if earlier:
                asked = (self.request, route.servers, self.dispatcher, caller.headers)
                ticket.servers = await lookups.keeping(earlier, *asked)
        return ticket

    def _headers(self, caller: Caller, ticket: Ticket) -> OwnHeaders:
        impatient = {api.PREFER: api.NO_WAIT} if self.dispatcher.has_other_way(ticket) else {}
        return {**caller.headers, **impatient}

    async def _answer_other(self) -> web.StreamResponse:
        """Answer a request that is not for inference. None of these is held or wakes a server."""
        method, path = self.request.method, self.path
        if method == "OPTIONS" or (method, path) == ("GET", api.HEALTH):
            return self._add_headers(web.Response())
        self.watcher.read_catalog()
        caller = self.authenticate()
        if method == "GET" and path == monitoring.PATH:
            return self._add_headers(await monitoring.metrics(self.dispatcher, caller))
        visible = caller.visible(self.watcher.entries.values())
        anthropic = access.api_of(path, self.request.headers) == "anthropic"
        if method == "GET" and path == api.MODELS:
            known = routes.names_of(visible, self.watcher.aliases)
            items = await lookups.models(known, self.dispatcher, anthropic=anthropic)
            listed = lookups.model_list(items, anthropic=anthropic)
            return self._add_headers(web.json_response(listed))
        if method == "GET" and path.startswith(f"{api.MODELS}/"):
            model = self.request.path.partition(f"{api.MODELS}/")[2]
            route = self._route_to(caller, model)
            known = {model if route.alias else route.servers[0]: route}
            [item] = await lookups.models(known, self.dispatcher, anthropic=anthropic)
            return self._add_headers(web.json_response(item))
        if api.names_a_stored_response(method, path):
            return await self._find_stored(caller, visible)
        raise api.not_passed_on(path)

    async def _find_stored(self, caller: Caller, entries: list[Entry]) -> web.StreamResponse:
        stored_responses.require_own(caller, self.path.split("/")[3])
        servers = self._onward([entry.name for entry in entries if caller.may_use(entry)])
        asked = (self.request, servers, self.dispatcher, caller.headers)
        async with lookups.stored_response(*asked) as found:
            if found is None:
                raise stored_responses.not_found()
            self.use.server, reply = found
            return await self.relay(reply)

    def _add_headers(self, response: web.StreamResponse) -> web.StreamResponse:
        response.headers.update(self.cors)
        if self.draining.is_set():
            response.force_close()
        return response

    def _report_to_run(self, run: str, status: int) -> None:
        """Tell `exec` of a request that no server saw, since it counts what servers report."""
        for name in [self.server] if self.server else self.watcher.entries:
            path = run_log.path_of(paths.state_dir(name), run)
            run_log.begin(path)
            run_log.end(path, [record.Row(time.time(), record.REJECTED)], str(status))
