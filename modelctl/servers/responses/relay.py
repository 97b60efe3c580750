"""The loopback address that a harness talks to while its run lasts.

A request for the model under test goes on to the server, with the server's key in place of the
harness's. A grader's request goes where it would have gone without `exec`, with the key that it
came with. A grader grades answers, so nothing goes to one until the server has given some: an
evaluation of a mistyped model never leaves the machine. Nothing that passes is logged or kept.
"""

import asyncio
import hmac
import json
import resource
import signal
import socket
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from threading import Thread
from urllib.request import getproxies, proxy_bypass

import aiohttp
from aiohttp import web
from yarl import URL

from modelctl import access
from modelctl.client import HOP_BY_HOP, ProbeError
from modelctl.records import run_log
from modelctl.records.endings import Ending
from modelctl.records.record import Row
from modelctl.servers.responses.harness import Grader, Harness
from modelctl.servers.responses.runs import BUSY_SERVER_SECONDS, HarnessRun

_KEY_HEADERS = {"authorization", "x-api-key"}
# The request's body has been read and decoded.
_NOT_SENT = HOP_BY_HOP | {"host", "content-length", "content-encoding", "expect"}
_BACKLOG = 4096


@contextmanager
def relaying(run: HarnessRun, harness: Harness) -> Iterator[str]:
    """Serve the harness from a thread, and yield the run's address."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # A request takes two sockets.
    finished, loop = asyncio.Event(), asyncio.new_event_loop()

    def serve() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(_serve(run, harness, listener, finished))

    with socket.create_server(("127.0.0.1", 0), backlog=_BACKLOG) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}{run_log.prefix(run.id)}"
        thread = Thread(target=serve, name="modelctl-relay", daemon=True)
        # The thread inherits this mask, which leaves every signal for the harness's parent to take.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        thread.start()
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        try:
            yield url
        finally:
            loop.call_soon_threadsafe(finished.set)
            thread.join()


async def _serve(
    run: HarnessRun, harness: Harness, listener: socket.socket, finished: asyncio.Event
) -> None:
    async with aiohttp.ClientSession(
        # A connection that is used again could cross the server's idle timeout, and lose a request.
        connector=aiohttp.TCPConnector(limit=0, force_close=True),
        timeout=aiohttp.ClientTimeout(total=None),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=("Accept-Encoding", "Content-Type"),
    ) as session:
        # When the harness hangs up, so does the relay, and the server records the response as lost.
        relay = _Relay(run, harness, session)
        server = web.Server(relay.answer, handler_cancellation=True, access_log=None)
        runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await runner.setup()
        await web.SockSite(runner, listener, backlog=_BACKLOG).start()
        await finished.wait()
        await runner.cleanup()


class _Relay:
    def __init__(self, run: HarnessRun, harness: Harness, session: aiohttp.ClientSession) -> None:
        self._run, self._harness, self._session = run, harness, session
        self._server = run.destination
        self._listed: dict[str, bool] = {}
        self._server_has_answered = False

    async def answer(self, request: web.BaseRequest) -> web.StreamResponse:
        run_id, route = run_log.split(request.raw_path)
        if not hmac.compare_digest(run_id or "", self._run.id):
            return _error(404, "This address serves one run of `modelctl exec`, under its prefix.")
        first = route.split("/")[1]
        if grader := self._harness.graders.get(first):
            route = route.removeprefix(f"/{first}")
        if request.headers.get("Expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = await request.content.read()
        model = _model_in(body) if grader else None
        if grader and model and await self._is_for(grader, model):
            return await self._to_grader(request, body, grader, route, model)
        return await self._to_server(request, body, route, model)

    async def _is_for(self, grader: Grader, model: str) -> bool:
        if not (self._server_has_answered and grader.takes(model, self._server.models)):
            return False
        if model not in self._listed:  # The server's flags do not show an adapter loaded later.
            client = self._server.client.within(BUSY_SERVER_SECONDS)
            try:
                self._listed[model] = model in await asyncio.to_thread(client.models)
            except ProbeError:  # In doubt, prompts stay on the machine.
                return False
        return not self._listed[model]

    async def _to_server(
        self, request: web.BaseRequest, body: bytes, route: str, model: str | None
    ) -> web.StreamResponse:
        client, headers = self._server.client, _without(request.headers, _NOT_SENT | _KEY_HEADERS)
        # Other users can read `{url}` off the command line, so the address alone opens nothing.
        if _presents(request, {*self._harness.keys, *self._server.lasting_keys}):
            headers += client.key_header.items()
        path = client.path(run_log.prefix(self._run.id) + route)
        url, tls = URL(client.endpoint.http_url + path, encoded=True), client.tls_context()
        try:
            reply = await self._session.request(
                request.method, url, headers=headers, data=body, allow_redirects=False, ssl=tls
            )
        except aiohttp.ClientError as error:
            if isinstance(error, aiohttp.ClientConnectorError):  # So no one else will count it.
                run_log.begin(self._run.path)
                run_log.end(self._run.path, [Row(time.time(), Ending.ERROR)])
            return _error(502, f"{self._run.name} did not answer: {type(error).__name__}.")
        self._server_has_answered |= request.method == "POST" and reply.ok
        if model and reply.ok:  # The router lists no name that only fits an alias's pattern.
            self._listed[model] = True
        return await _pass_reply(request, reply)

    async def _to_grader(
        self, request: web.BaseRequest, body: bytes, grader: Grader, route: str, model: str
    ) -> web.StreamResponse:
        is_ours = _presents(request, {self._harness.run_key, *self._server.lasting_keys})
        headers = _without(request.headers, _NOT_SENT | _KEY_HEADERS if is_ours else _NOT_SENT)
        host, proxies = "?", getproxies()
        try:
            url = URL(grader.url_of(route))
            host = url.host_port_subcomponent or host
            proxy = None if proxy_bypass(host) else proxies.get(url.scheme, proxies.get("all"))
            reply = await self._session.request(
                request.method, url, headers=headers, data=body, allow_redirects=False, proxy=proxy
            )
        except (aiohttp.ClientError, ValueError) as error:  # Its text may hold a password.
            return _error(502, f"The grader at {host} did not answer: {type(error).__name__}.")
        finally:
            self._run.sent_elsewhere[model, host] += 1
        if reply.ok:
            self._run.answered_elsewhere.add(model)
        return await _pass_reply(request, reply)


async def _pass_reply(
    request: web.BaseRequest, reply: aiohttp.ClientResponse
) -> web.StreamResponse:
    headers = _without(reply.headers, HOP_BY_HOP)
    response = web.StreamResponse(status=reply.status, headers=headers)
    async with reply:
        try:
            await response.prepare(request)
            async for chunk in reply.content.iter_any():
                await response.write(chunk)
        except (aiohttp.ClientError, ConnectionError):
            if request.transport:  # A reply that broke off must not look whole.
                request.transport.close()
    return response


def _model_in(body: bytes) -> str | None:
    with suppress(ValueError, RecursionError):
        match json.loads(body):
            case {"model": str(model)}:
                return model
    return None


def _presents(request: web.BaseRequest, keys: Collection[str]) -> bool:
    return access.any_matches(access.offered_keys(request.headers), keys)


def _without(headers: Mapping[str, str], names: Collection[str]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers.items() if name.lower() not in names]


def _error(status: int, message: str) -> web.Response:
    return web.json_response({"error": {"message": message, "code": status}}, status=status)
