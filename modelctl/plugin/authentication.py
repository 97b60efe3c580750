"""Ask every request for the server's key or, if there is none, keep web pages out.

vLLM's own check covers a list of path prefixes, and /invocations, for one, runs the model from
outside it. This one lists what is open instead, so a route that a release adds is closed.

The owner's key opens it too. That one is watched for, so the first personal key closes a server
that is already running.
"""

import json
import os
import shlex
from contextlib import suppress
from pathlib import Path

from starlette._utils import get_route_path
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from modelctl import access
from modelctl.plugin import gate_files

_FORWARDING_HEADERS = ("forwarded", "via", "x-forwarded-", "x-real-ip", "cf-connecting-ip")


class Authenticate:
    """ASGI middleware that checks a request's key and origin."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app
        others = json.loads(os.environ.get(gate_files.OTHER_KEYS_VARIABLE, "[]"))
        self.keys = [key for key in (os.environ.get("VLLM_API_KEY"), *others) if key]
        # Not from vLLM's arguments: in older releases they allow every origin by default.
        self.origins = json.loads(os.environ.get(gate_files.ORIGINS_VARIABLE, "[]"))
        self.owner = _OwnersSecrets(os.environ.get(gate_files.FOLDER_VARIABLE))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        headers = Headers(scope=scope)
        offered = access.offered_keys(headers)
        keys = [*self.keys, *self.owner.keys()]
        if access.any_matches(headers.getlist(gate_files.TOKEN_HEADER), self.owner.tokens):
            return await self.app(self._with_first_key(scope), receive, send)  # it is the router
        _drop(scope, access.CALLER_HEADER)  # or one could spend in another's name
        _drop(scope, access.TURN_HEADER)
        if access.any_matches(offered, keys):
            return await self.app(self._with_first_key(scope), receive, send)
        page = access.page_of(scope.get("method", "GET"), headers)
        allowed = page is not None and access.is_allowed(page, self.origins)
        stranger = page is not None and not (allowed or access.is_own_page(page, headers))
        if keys and not _needs_no_key(scope, headers):
            reply_headers = {"WWW-Authenticate": "Bearer"}
            if allowed and "origin" in headers:  # or the page could not read why
                reply_headers["Access-Control-Allow-Origin"] = headers["origin"]
            message = access.key_refusal(offered, "this server")
            answer = _refusal(scope, 401, "invalid_api_key", message, reply_headers)
        elif stranger:
            answer = _refusal(scope, 403, "origin-not-allowed", _how_to_allow(str(page)), {})
        else:
            answer = self.app
        return await answer(scope, receive, send)

    def _with_first_key(self, scope: Scope) -> Scope:
        """Present the first key as a bearer token, which is all that vLLM's later check knows."""
        _drop(scope, "Authorization")
        scope["headers"] += [(b"authorization", f"Bearer {key}".encode()) for key in self.keys[:1]]
        return scope


class _OwnersSecrets:
    """What the gate's folder holds to prove that a request is the owner's or the router's."""

    def __init__(self, folder: str | None) -> None:
        self.tokens = Path(folder, gate_files.TOKEN).read_text().split() if folder else []
        self._file = Path(folder, gate_files.OWNER_KEY) if folder else None
        self._keys: list[str] = []

    def keys(self) -> list[str]:
        with suppress(OSError, ValueError):
            self._keys = self._file.read_text().split() if self._file else []
        return self._keys


def _drop(scope: Scope, header: str) -> None:
    # In place, since FollowRuns reads what the recorder leaves in this very scope.
    name = header.lower().encode()
    scope["headers"] = [each for each in scope["headers"] if each[0] != name]


def _needs_no_key(scope: Scope, headers: Headers) -> bool:
    method, route = scope.get("method"), get_route_path(scope)
    if method == "OPTIONS":  # a preflight has no key, and vLLM answers it before any route
        return "origin" in headers and "access-control-request-method" in headers
    if method not in ("GET", "HEAD"):
        return False
    return route == "/health" or (route in ("/metrics", "/metrics/") and _is_local(scope, headers))


def _is_local(scope: Scope, headers: Headers) -> bool:
    """Whether the client is on this machine, and no proxy that speaks for another.

    A forwarding header is never believed, only held against the request: uvicorn has already put
    its value in `client`. nginx adds none unless told to, but by default speaks HTTP/1.0.
    """
    peer, _ = scope.get("client") or ("", 0)
    forwarded = any(name.startswith(_FORWARDING_HEADERS) for name in headers)
    direct = not forwarded and scope.get("http_version") != "1.0"
    return direct and access.is_loopback(peer) and access.is_loopback(headers.get("host", ""))


def _how_to_allow(page: str) -> str:
    origin = "ORIGIN" if page == access.HIDDEN_ORIGIN else page[:200]
    return (
        "Web pages cannot use this server unless they are allowed. If you trust this one: "
        f"modelctl restart NAME --allowed-origins {shlex.quote(json.dumps([origin]))}"
    )


def _refusal(
    scope: Scope, status: int, code: str, message: str, headers: dict[str, str]
) -> ASGIApp:
    if scope["type"] == "websocket":
        return _refuse_handshake
    api = access.api_of(get_route_path(scope), Headers(scope=scope))
    return JSONResponse(access.error_body(api, status, code, message), status, headers)


async def _refuse_handshake(scope: Scope, receive: Receive, send: Send) -> None:
    await send({"type": "websocket.close", "code": 1008})
