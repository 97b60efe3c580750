"""Who may use which server: keys, and the origins of web pages."""

import hmac
from collections.abc import Iterable, Mapping

from modelctl.router.catalog import Entry
from modelctl.router.refusals import Refusal
from modelctl.router.settings import Settings


class Visitor:
    """One request's credentials."""

    def __init__(self, headers: Mapping[str, str], settings: Settings) -> None:
        scheme, _, token = headers.get("Authorization", "").partition(" ")
        bearer = token.strip() if scheme.lower() == "bearer" else ""
        self._offered = [_bytes(key) for key in (bearer, headers.get("X-Api-Key", "")) if key]
        self._router_key = settings.api_key

    def opens(self, entry: Entry) -> bool:
        if self._router_key is None:
            return not entry.keys or self._offers(entry.keys)
        return self._offers([self._router_key, *entry.keys])

    def visible(self, entries: Iterable[Entry]) -> list[Entry]:
        """The servers that it may learn of. Raises if its key opens nothing at all."""
        if self._router_key is None or self._offers([self._router_key]):
            return list(entries)
        if opened := [entry for entry in entries if self.opens(entry)]:
            return opened
        raise self.refusal("this router")

    def refusal(self, what: str) -> Refusal:
        if self._offered:
            return Refusal(401, "invalid_api_key", f"That key does not open {what}.")
        message = f"A key is needed for {what}. Send it as a bearer token, or in x-api-key."
        return Refusal(401, "invalid_api_key", message)

    def _offers(self, keys: Iterable[str]) -> bool:
        return any(hmac.compare_digest(_bytes(key), each) for key in keys for each in self._offered)


def cors_headers(headers: Mapping[str, str], settings: Settings) -> dict[str, str]:
    """What a reply needs for the page that asked, if one did. Raises for any not allowed.

    The router has no pages, so an origin that looks like its own is a rebound name, not a friend.
    """
    origin = headers.get("Origin")
    # An image or a script tag sends no Origin.
    if origin is None and headers.get("Sec-Fetch-Site", "none") == "none":
        return {}
    if origin is None or not {origin.lower(), "*"} & set(settings.allow_origins):
        message = "Web pages cannot use it until: modelctl router start --allow-origin ORIGIN"
        raise Refusal(403, "origin-not-allowed", message)
    allowed = {"Access-Control-Allow-Origin": origin, "Vary": "Origin"}
    if "Access-Control-Request-Method" not in headers:
        return allowed | {"Access-Control-Expose-Headers": "*"}
    return allowed | {
        "Access-Control-Allow-Methods": "GET, POST",
        "Access-Control-Allow-Headers": headers.get("Access-Control-Request-Headers", ""),
        "Access-Control-Max-Age": "600",
    }


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
