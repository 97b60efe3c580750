"""Who may call a server or the router: the rules for keys and web pages, and the shape of a no.

The router and the plugin both apply them. Headers are looked up by their lower-case names.
"""

import hmac
import ipaddress
import json
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal

Api = Literal["openai", "anthropic", "cohere"]

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}
_ORIGIN = re.compile(r"[a-z][\w+.-]*://[^/?#]*")
_PORT = re.compile(r":\d*$")
# Monitors and PowerShell begin their names as browsers do.
_BROWSER = re.compile(r"Mozilla/(?!.*(compatible;|PowerShell))")
HIDDEN_ORIGIN = "null"

OWNER, SHARED, ANONYMOUS = "(owner)", "(shared)", "(anonymous)"
"""Who calls with the owner's key, a server's or the router's, and none. No personal key's name."""

CALLER_HEADER = "X-Modelctl-Caller"
TURN_HEADER = "X-Modelctl-Turn-Of"
"""Whose turn a request takes: a personal key's, or else that of its client's address."""

PRIORITY_HEADER = "X-Vllm-Priority"


def offered_keys(headers: Mapping[str, str]) -> list[str]:
    """The keys in a request: OpenAI's clients send a bearer token, and Anthropic's x-api-key."""
    scheme, _, token = headers.get("authorization", "").partition(" ")
    bearer = token if scheme.lower() == "bearer" else ""
    return [key.strip() for key in (bearer, headers.get("x-api-key", "")) if key.strip()]


def any_matches(offered: Collection[str], keys: Iterable[str]) -> bool:
    """Whether one of the offered keys is among `keys`. Its timing gives none of them away."""
    return any(hmac.compare_digest(_bytes(key), _bytes(each)) for key in keys for each in offered)


def key_refusal(offered: Collection[str], what: str) -> str:
    if offered:
        return f"That key does not open {what}."
    return f"A key is needed for {what}. Send it as a bearer token, or in x-api-key."


def page_of(method: str, headers: Mapping[str, str]) -> str | None:
    """The origin of the web page that may have sent a request. None for a program or a person.

    A browser sends Origin with every POST and WebSocket, and with a script's GET to another
    origin. Other GETs have Sec-Fetch-Site only on the way to HTTPS or localhost, and a Referer
    only if the page wishes. So a page whose own name was rebound to this machine shows no more
    than a browser that asks for a name. Host alone says nothing: containers and proxies send any.
    """
    if (origin := headers.get("origin")) is not None:
        return origin.lower()
    site, host = headers.get("sec-fetch-site"), headers.get("host", "").lower()
    if site == "none" or (site is None and method not in ("GET", "HEAD")):
        return None
    if referrer := _ORIGIN.match(headers.get("referer", "").lower()):
        return referrer[0]
    if site not in (None, "same-origin"):
        return HIDDEN_ORIGIN
    if site or (_BROWSER.match(headers.get("user-agent", "")) and _can_be_rebound(host)):
        return f"{'https' if site and _can_be_rebound(host) else 'http'}://{host}"
    return None


def is_allowed(page: str, origins: Iterable[str]) -> bool:
    return any(origin.lower() in (page, "*") for origin in origins)


def is_own_page(page: str, headers: Mapping[str, str]) -> bool:
    """Whether the page came from the very server that it calls, as /docs does."""
    host = headers.get("host", "").lower()
    return page.partition("://")[2] == host and not _can_be_rebound(host)


def is_loopback(host: str) -> bool:
    """Whether an address, or the value of a Host header, can only mean this machine."""
    address = _address(host)
    if address is None:
        return _PORT.sub("", host).lower().rpartition(".")[2] == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def api_of(route: str, headers: Mapping[str, str]) -> Api:
    if route.startswith("/v1/messages") or "anthropic-version" in headers:
        return "anthropic"
    return "cohere" if route.startswith(("/cohere/", "/v2/")) else "openai"


def error_body(api: Api, status: int, code: str, message: str) -> dict[str, Any]:
    """An error as the clients of that API expect to read it."""
    kind = _ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
    error = {"type": kind, "message": message}
    if api == "anthropic":
        return {"type": "error", "error": error}
    if api == "cohere":
        return {"message": message}
    return {"error": error | {"param": None, "code": code}}


def error_event(api: Api, route: str, status: int, code: str, message: str) -> bytes:
    """An error as the last event of a stream, whose status has already been sent."""
    body, name = error_body(api, status, code, message), ""
    if route.startswith("/v1/responses"):
        # The format has these at the top, but the official client raises only for `error`.
        body |= {"type": "error", "code": code, "message": message, "param": None}
        body["sequence_number"] = 0
    if body.get("type") == "error":
        name = "event: error\n"
    return f"{name}data: {json.dumps(body)}\n\n".encode()


def _can_be_rebound(host: str) -> bool:
    """Whoever owns a name chooses its address. Nobody owns localhost, and an address is fixed."""
    return not (_address(host) or is_loopback(host))


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    for text in (host, _PORT.sub("", host).strip("[]")):
        try:
            return ipaddress.ip_address(text)
        except ValueError:
            continue
    return None


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
