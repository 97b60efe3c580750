"""A request's way through the router: authenticate, resolve, admit, rewrite, relay."""

import asyncio
import time
from asyncio import Event
from contextlib import suppress
from functools import partial

from aiohttp import web

from modelctl import access, paths
from modelctl.client import HOP_BY_HOP
from modelctl.records import record, run_log
from modelctl.router import api, catalog
from modelctl.router.api import Body, Refusal
from modelctl.router.backend import BackendReply, NotAdmitted, ReplyCut, Route
from modelctl.router.callers import Caller, cors_headers
from modelctl.router.catalog import Entry
from modelctl.router.connections import ConnectionUse
from modelctl.router.dispatcher import Dispatcher, Ticket
from modelctl.router.keepalive import KeepAlive, require_stream
from modelctl.router.metering import Metered
from modelctl.router.state import State

_NO_BODY = Body(b"", None)
_LOOKUP_SECONDS = 10.0


class _Relayed(web.StreamResponse):
    _send_headers_immediately = False  # they share a packet with whatever came with them


class RoutedRequest:
    """One request, from its arrival to the end of its reply."""

    def __init__(
        self, request: web.BaseRequest, dispatcher: Dispatcher, draining: Event, use: ConnectionUse
    ) -> None:
        self.request, self.draining, self.use = request, draining, use
        self.dispatcher, self.watcher = dispatcher, dispatcher.watcher
        self.settings = dispatcher.settings
        self.run, self.path = run_log.split(request.rel_url.raw_path)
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
                return await self._infer()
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

    async def _infer(self) -> web.StreamResponse:
        """Take the five steps. A request that a server turns away goes back to be admitted."""
        caller = self.authenticate()  # before a stranger may upload
        self.unsent = True
        try:
            grown = partial(self.dispatcher.uploads.grow, self)
            self.body = await api.read_body(self.request, self.settings.max_body_bytes, grown)
            route = self.resolve(caller, self.body.model)
            self.server = self.use.server = route.backend.name
            ticket = Ticket(self.server, len(self.body.data))
            while True:
                await self.admit(ticket)
                try:
                    self.rewrite(caller, route)
                    self.unsent = False
                    with Metered(self.dispatcher.meter, caller, route.backend) as metered:
                        reply = await metered.send(self.request, self.body.data)
                        self._end_wait()
                        return await self.relay(reply)
                except NotAdmitted:
                    self.unsent = True
                    self.dispatcher.turned_away(ticket.server)
                finally:
                    self.dispatcher.finish(ticket.server)
        finally:
            self._end_wait()

    def authenticate(self) -> Caller:
        """Find who is calling, and refuse one whose key opens nothing."""
        caller = Caller(self.request.headers, self.settings)
        try:
            caller.visible(self.watcher.entries.values())
        except Refusal:
            self.watcher.read_catalog()  # its key may be new
            caller.visible(self.watcher.entries.values())
        return caller

    def resolve(self, caller: Caller, model: str | None) -> Route:
        """Find what a model name means to this caller.

        The files are read again before a request is refused, or is the first to be held.
        """
        with suppress(Refusal):
            route = self._route_to(caller, model)
            known = self.dispatcher.states[route.backend.name]
            is_watched = known.state is State.READY or known.waiting_since is not None
            if is_watched and self.watcher.is_current():
                return route
        self.watcher.read_catalog()
        return self._route_to(caller, model)

    async def admit(self, ticket: Ticket) -> None:
        """Wait until the request may be sent, while its server is woken or restarted."""
        await self.dispatcher.begin(ticket, self._keep_alive)

    def rewrite(self, caller: Caller, route: Route) -> None:
        """Make the body that the server gets.

        This follows admission, because a restart during the wait can change its names and keys.
        """
        serving = route.backend.serving
        if serving is None:
            raise NotAdmitted
        if not caller.may_use(serving):
            raise caller.refusal("that model")
        model = serving.models[0] if route.model == serving.name else route.model
        if model and model != self.body.model:
            self.body = self.body.naming(model)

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

    async def _contexts(self, entries: list[Entry]) -> dict[str, int | None]:
        asked = (self.watcher.backend(entry.name).context(entry) for entry in entries)
        return dict(zip([e.name for e in entries], await asyncio.gather(*asked), strict=True))

    def _route_to(self, caller: Caller, model: str | None) -> Route:
        entries = self.watcher.entries.values()
        visible = caller.visible(entries)
        found = catalog.serving(model, entries) if model else visible
        if found and not any(map(caller.may_use, found)):
            raise caller.refusal("that model")
        if len(found) == 1:
            return Route(self.watcher.backend(found[0].name), model)
        if found and model:
            sharers = ", ".join(entry.name for entry in found if entry in visible)
            message = f"Several servers serve {model[:200]}. Name one of them: {sharers}."
            raise Refusal(404, "model_not_found", message)
        known = ", ".join(entry.name for entry in visible) or "none yet"
        if model:
            message = f"There is no model named {model[:200]!r}. Models: {known}."
            raise Refusal(404, "model_not_found", message)
        raise Refusal(400, "bad-request", f"The request names no model. Models: {known}.")

    async def _answer_other(self) -> web.StreamResponse:
        """Answer a request that is not for inference. None of these is held or wakes a server."""
        method, path = self.request.method, self.path
        if method == "OPTIONS" or (method, path) == ("GET", api.HEALTH):
            return self._add_headers(web.Response())
        self.watcher.read_catalog()
        caller = self.authenticate()
        visible = caller.visible(self.watcher.entries.values())
        anthropic = access.api_of(path, self.request.headers) == "anthropic"
        if method == "GET" and path == api.MODELS:
            listed = api.model_list(await self._contexts(visible), anthropic=anthropic)
            return self._add_headers(web.json_response(listed))
        if method == "GET" and path.startswith(f"{api.MODELS}/"):
            route = self._route_to(caller, self.request.path.partition(f"{api.MODELS}/")[2])
            context = await route.backend.context(self.watcher.entries[route.backend.name])
            listed = api.model_item(route.backend.name, context, anthropic=anthropic)
            return self._add_headers(web.json_response(listed))
        if api.names_a_stored_response(method, path):
            return await self._find_stored(caller, visible)
        raise api.not_passed_on(path)

    async def _find_stored(self, caller: Caller, entries: list[Entry]) -> web.StreamResponse:
        """Ask each running server, since only the one that made a response keeps it."""
        for backend in [self.watcher.backend(e.name) for e in entries if caller.may_use(e)]:
            with suppress(NotAdmitted, TimeoutError):
                async with asyncio.timeout(_LOOKUP_SECONDS):
                    reply = await backend.send(self.request, b"", caller.headers)
                if reply.status != 404:
                    self.use.server = backend.name
                    return await self.relay(reply)
                reply.close()
        raise Refusal(404, "not-found", "No running server has that response.")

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
