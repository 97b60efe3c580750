"""Sending an admitted request to a server, with the headers that each side should see."""

from collections.abc import Callable

from aiohttp import web

from modelctl.endings import run_log
from modelctl.plugin import gate_files
from modelctl.router.admission import NotAdmitted, admitted
from modelctl.router.refusals import Refusal
from modelctl.router.upstream import Headers, ReplyCut, Upstream
from modelctl.servers.live.record import Launch

_HOP_BY_HOP = {
    *("connection", "keep-alive", "proxy-authenticate", "proxy-authorization"),
    *("te", "trailer", "transfer-encoding", "upgrade"),
}
# The body has been read and decoded, and keys and origins have been checked.
_NOT_SENT = _HOP_BY_HOP | {
    *("host", "content-length", "content-encoding", "expect"),
    *("authorization", "x-api-key", "origin", gate_files.TOKEN_HEADER.lower()),
}
_FOLLOWS_RUNS = "modelctl.plugin.recorder_runs.FollowRuns"


async def ask(request: web.BaseRequest, launch: Launch, body: bytes) -> Upstream:
    """Send the request, and return once the reply's headers have come. The caller closes it."""
    assert launch.endpoint
    with admitted(launch):
        upstream = await Upstream.connect(launch.endpoint)
        try:
            upstream.send(request.method, _target(request, launch), _sent(request, launch), body)
            await upstream.read_head()
            if upstream.status == 503 and await _is_the_gates(upstream):
                raise NotAdmitted
        except BaseException as error:
            upstream.close()
            if isinstance(error, ReplyCut):
                message = f"{launch.name} hung up without a reply. It may have run the request."
                raise Refusal(502, "server-hung-up", message) from None
            raise
    return upstream


async def pass_reply(
    request: web.BaseRequest, upstream: Upstream, dress: Callable[[web.StreamResponse], None]
) -> web.StreamResponse:
    """`dress` adds what the router puts on all of its replies."""
    headers = [(name, value) for name, value in upstream.headers if name.lower() not in _HOP_BY_HOP]
    if upstream.complete:
        whole = web.Response(
            status=upstream.status, headers=headers, body=await upstream.read_body()
        )
        dress(whole)
        return whole
    response = web.StreamResponse(status=upstream.status, headers=headers)
    dress(response)
    try:
        await response.prepare(request)
        await upstream.relay(request, response)
    except (ReplyCut, ConnectionError):
        # With no last chunk, the client cannot take half a reply for a whole one.
        request.protocol.force_close()
    return response


def _target(request: web.BaseRequest, launch: Launch) -> str:
    target = request.rel_url.raw_path_qs
    follows_runs = _FOLLOWS_RUNS in launch.flags.get("middleware", ())
    return target if follows_runs else run_log.split(target)[1]


def _sent(request: web.BaseRequest, launch: Launch) -> Headers:
    assert launch.endpoint
    return [
        ("Host", launch.endpoint.http_url.partition("//")[2]),
        ("X-Modelctl-Retries", "1"),
        *([("Authorization", f"Bearer {launch.api_key}")] if launch.api_key else []),
        *(header for header in request.headers.items() if header[0].lower() not in _NOT_SENT),
    ]


async def _is_the_gates(upstream: Upstream) -> bool:
    """Only the gate's 503 proves that nothing ran."""
    is_json = any(n.lower() == "content-type" and "json" in v for n, v in upstream.headers)
    return is_json and gate_files.TURNED_AWAY.encode() in await upstream.read_body()
