"""The client's side of one request: what it asked, and how a reply or a refusal reaches it."""

from asyncio import Event

from aiohttp import web

from modelctl import access
from modelctl.client import HOP_BY_HOP
from modelctl.records import run_log
from modelctl.router import api
from modelctl.router.api import Refusal
from modelctl.router.backend import BackendReply, ReplyCut
from modelctl.router.connections import ConnectionUse
from modelctl.router.keepalive import KeepAlive, require_stream


class _Relayed(web.StreamResponse):
    _send_headers_immediately = False  # they share a packet with whatever came with them


class ClientExchange:
    """One request and its reply. `run` names the `exec` that it is part of, if any."""

    def __init__(self, request: web.BaseRequest, use: ConnectionUse, draining: Event) -> None:
        self.request, self.use, self._draining = api.with_one_v1(request), use, draining
        self.run, self.path = run_log.split(self.request.rel_url.raw_path)
        self.cors: dict[str, str] = {}
        self._keep_alive: KeepAlive | None = None

    @property
    def has_come_back(self) -> bool:
        """Whether this router has already sent it to another machine."""
        return api.VIA in "".join(self.request.headers.getall("Via", ()))

    def begin_keep_alive(self) -> None:
        if self._keep_alive is None:
            self._keep_alive = KeepAlive(self.request, self.path, self.with_headers)
            self._keep_alive.begin()

    def end_keep_alive(self) -> None:
        if self._keep_alive:
            self._keep_alive.end()

    async def pass_on(self, reply: BackendReply) -> web.StreamResponse:
        """Pass a server's reply to the client as it arrives."""
        begun = self._keep_alive.response if self._keep_alive else None
        if begun is None:
            headers = [each for each in reply.headers if each[0].lower() not in HOP_BY_HOP]
            response = self.with_headers(_Relayed(status=reply.status, headers=headers))
        else:
            response = begun
        try:
            if begun is not None:
                await require_stream(reply)
            await response.prepare(self.request)
            await reply.relay(self.request, response)
            await response.write_eof()
        except (ReplyCut, ConnectionError) as error:
            if begun is not None and isinstance(error, ReplyCut):
                await begun.write(b"\n\n")  # in case it was cut within an event
                raise Refusal(502, "server-hung-up", f"{self.use.server} hung up early.") from None
            # With no last chunk, the client cannot take half a reply for a whole one.
            self.request.protocol.force_close()
        return response

    async def refuse(self, refusal: Refusal, *, hang_up: bool) -> web.StreamResponse:
        """Answer with an error in the shape of the request's own API."""
        if self._keep_alive and self._keep_alive.response is not None:
            return await self._keep_alive.fail(refusal)
        shape = access.api_of(self.path, self.request.headers)
        body = access.error_body(shape, refusal.status, refusal.code, refusal.message)
        response = web.json_response(body, status=refusal.status, headers=refusal.headers)
        if hang_up:
            response.force_close()
        return self.with_headers(response)

    def with_headers(self, response: web.StreamResponse) -> web.StreamResponse:
        """Add what the router says in any reply: a page's permission, and that it is draining."""
        if self.cors:
            response.headers.update(self.cors)
        if self._draining.is_set():
            response.force_close()
        return response
