"""Sending a request to a server, and the server's reply to the client."""

from collections.abc import Callable

from aiohttp import web

from modelctl.plugin import gate_files
from modelctl.router.admission import NotAdmitted
from modelctl.router.refusals import Refusal
from modelctl.router.target import Target
from modelctl.router.upstream import HOP_BY_HOP, ReplyCut, Upstream


class _Reply(web.StreamResponse):
    _send_headers_immediately = False  # they share a packet with whatever came with them


async def ask(request: web.BaseRequest, target: Target, body: bytes) -> Upstream:
    """Send the request, and return once the reply's headers have come. The caller closes it."""
    upstream = await target.connection()
    try:
        upstream.send(
            target.head(request.method, request.rel_url.raw_path_qs, request.headers, len(body)),
            body,
        )
        await upstream.read_head()
        if upstream.status == 503 and await _is_the_gates(upstream):
            raise NotAdmitted
    except BaseException as error:
        upstream.close()
        if isinstance(error, ReplyCut):
            message = f"{target.entry.name} hung up without a reply. It may have run the request."
            raise Refusal(502, "server-hung-up", message) from None
        raise
    return upstream


async def pass_reply(
    request: web.BaseRequest, upstream: Upstream, dress: Callable[[web.StreamResponse], None]
) -> web.StreamResponse:
    """Relay and close it. `dress` adds what the router puts on all of its replies."""
    headers = [(name, value) for name, value in upstream.headers if name.lower() not in HOP_BY_HOP]
    response = _Reply(status=upstream.status, headers=headers)
    dress(response)
    try:
        await response.prepare(request)
        await upstream.relay(request, response)
        await response.write_eof()
    except (ReplyCut, ConnectionError):
        # With no last chunk, the client cannot take half a reply for a whole one.
        request.protocol.force_close()
    finally:
        upstream.close()
    return response


async def _is_the_gates(upstream: Upstream) -> bool:
    """Only the gate's 503 proves that nothing ran."""
    is_json = any(n.lower() == "content-type" and "json" in v for n, v in upstream.headers)
    return is_json and gate_files.TURNED_AWAY.encode() in await upstream.read_body()
