"""One request: from its route and model to a server, and back."""

import time
from asyncio import Event
from contextlib import closing, suppress

from aiohttp import web

from modelctl import access, paths
from modelctl.records import record, run_log
from modelctl.router import bodies, catalog, forwarding, listing, routes
from modelctl.router.access import Visitor, cors_headers
from modelctl.router.admission import NotAdmitted, admitted
from modelctl.router.backend import State
from modelctl.router.bodies import Body
from modelctl.router.catalog import Entry
from modelctl.router.dispatcher import Dispatcher
from modelctl.router.queues import Ticket
from modelctl.router.refusals import Refusal
from modelctl.wording import size


class Call:
    def __init__(self, request: web.BaseRequest, dispatcher: Dispatcher, draining: Event) -> None:
        self.request, self.draining = request, draining
        self.dispatcher, self.watcher = dispatcher, dispatcher.watcher
        self.settings = dispatcher.settings
        self.run, self.route = run_log.split(request.rel_url.raw_path)
        self.visitor = Visitor(request.headers, self.settings)
        self.cors: dict[str, str] = {}
        self.server: str | None = None
        self.unsent = False
        """It is a request for inference that no server has seen."""

    @property
    def anthropic(self) -> bool:
        return access.api_of(self.route, self.request.headers) == "anthropic"

    async def answer(self) -> web.StreamResponse:
        status = 503
        try:
            return await self._answer()
        except Refusal as refusal:
            status = refusal.status
            api = access.api_of(self.route, self.request.headers)
            body = access.error_body(api, status, refusal.code, refusal.message)
            return self._own(
                web.json_response(body, status=refusal.status, headers=refusal.headers)
            )
        finally:
            if self.run and self.unsent:
                self._report_to_run(self.run, status)

    async def _answer(self) -> web.StreamResponse:
        method, route = self.request.method, self.route
        self.cors = cors_headers(method, self.request.headers, self.settings)
        if method == "OPTIONS" or (method, route) == ("GET", routes.HEALTH):
            return self._own(web.Response())
        if method == "POST" and route in routes.INFERENCE:
            return await self._infer()
        self.watcher.read_catalog()
        visible = self.visitor.visible(self.watcher.entries.values())
        if method == "GET" and route == routes.MODELS:
            return self._own(web.json_response(listing.models(visible, anthropic=self.anthropic)))
        if method == "GET" and route.startswith(f"{routes.MODELS}/"):
            entry = self._named(self.request.path.partition(f"{routes.MODELS}/")[2])
            return self._own(web.json_response(listing.model(entry, anthropic=self.anthropic)))
        if routes.names_a_stored_response(method, route):
            return await self._stored(visible)
        if route in routes.INFERENCE:
            raise Refusal(405, "method-not-allowed", f"{route} takes a POST.")
        message = f"The router passes on only inference routes, and {route[:200]} is not one."
        raise Refusal(404, "route-not-found", message)

    async def _infer(self) -> web.StreamResponse:
        try:
            self.visitor.visible(self.watcher.entries.values())  # before a stranger may upload
        except Refusal:
            self.watcher.read_catalog()
            self.visitor.visible(self.watcher.entries.values())
        self.unsent = True
        body = await self._read_body()
        self.server = self._server_for(body.model).name
        ticket = Ticket(self.server, len(body.data))
        while True:
            target = await self.dispatcher.begin(ticket)
            try:
                if target is None:
                    raise NotAdmitted
                data = self._as_launched(body, target.entry)
                with admitted(target.instance.launch):
                    self.unsent = False
                    upstream = await forwarding.ask(self.request, target, data)
            except NotAdmitted:
                self.unsent = True
                self.dispatcher.turned_away(ticket.server)
            else:
                del body, data  # a long stream need not keep its prompt
                response = await forwarding.pass_reply(self.request, upstream, self._dress)
                target.prepare_next()
                return response
            finally:
                self.dispatcher.finish(ticket.server)

    async def _read_body(self) -> Body:
        request, limit = self.request, self.settings.max_body_bytes
        data, content = bytearray(), request.content
        if (request.content_length or 0) <= limit:
            if request.headers.get("Expect", "").lower() == "100-continue":
                await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            try:
                while len(data) <= limit and not content.at_eof():
                    data += await content.readany()
            except web.RequestPayloadError:
                raise Refusal(400, "bad-request", "The body's encoding is damaged.") from None
            if len(data) <= limit:
                return bodies.parse(bytes(data), request.headers.get("Content-Type", ""))
        raise Refusal(413, "too-large", f"The body is over {size(limit)}, the router's limit.")

    def _server_for(self, model: str | None) -> Entry:
        """The files are read again before a request is refused, or is the first to be held."""
        with suppress(Refusal):
            entry = self._named(model)
            backend = self.dispatcher.backends[entry.name]
            is_watched = backend.state is State.READY or backend.waiting_since is not None
            if is_watched and self.watcher.is_current():
                return entry
        self.watcher.read_catalog()
        return self._named(model)

    def _named(self, model: str | None) -> Entry:
        entries = self.watcher.entries.values()
        visible = self.visitor.visible(entries)
        found = catalog.serving(model, entries) if model else visible
        if found and not any(map(self.visitor.opens, found)):
            raise self.visitor.refusal("that model")
        if len(found) == 1:
            return found[0]
        if found and model:
            sharers = ", ".join(entry.name for entry in found if entry in visible)
            message = f"Several servers serve {model[:200]}. Name one of them: {sharers}."
            raise Refusal(404, "model_not_found", message)
        known = ", ".join(entry.name for entry in visible) or "none yet"
        if model:
            message = f"There is no model named {model[:200]!r}. Models: {known}."
            raise Refusal(404, "model_not_found", message)
        raise Refusal(400, "bad-request", f"The request names no model. Models: {known}.")

    def _as_launched(self, body: Body, launched: Entry) -> bytes:
        """The server may have been restarted with other keys and names while the request waited."""
        if not self.visitor.opens(launched):
            raise self.visitor.refusal("that model")
        served = launched.models[0]
        return body.naming(served) if body.model == launched.name != served else body.data

    async def _stored(self, visible: list[Entry]) -> web.StreamResponse:
        """Such a request names no model, and a response is kept only by the server that made it."""
        for entry in filter(self.visitor.opens, visible):
            if target := self.watcher.target(entry.name):
                asking = forwarding.ask(self.request, target, b"")
                with suppress(NotAdmitted), closing(await asking) as reply:
                    if reply.status != 404:
                        return await forwarding.pass_reply(self.request, reply, self._dress)
        raise Refusal(404, "not-found", "No running server has that response.")

    def _own(self, response: web.Response) -> web.Response:
        self._dress(response)
        return response

    def _dress(self, response: web.StreamResponse) -> None:
        response.headers.update(self.cors)
        if self.draining.is_set():
            response.force_close()

    def _report_to_run(self, run: str, status: int) -> None:
        """`exec` counts what its servers report, and none of them saw this request."""
        for name in [self.server] if self.server else self.watcher.entries:
            path = run_log.path_of(paths.state_dir(name), run)
            run_log.begin(path)
            run_log.end(path, [record.Row(time.time(), record.REJECTED)], str(status))
