"""Who may use which server: keys, and the origins of web pages."""

from collections.abc import Iterable, Mapping

from modelctl import access
from modelctl.router.api import Refusal
from modelctl.router.backend import OwnHeaders
from modelctl.router.catalog import Entry
from modelctl.router.settings import Settings


class Caller:
    """Whoever sent a request, known by the keys that it offers."""

    def __init__(self, headers: Mapping[str, str], settings: Settings) -> None:
        self._offered = access.offered_keys(headers)
        self._router_key = settings.api_key
        self.name = access.ANONYMOUS
        """A personal key's name, or one of the three in `access`."""
        self.is_owner = self._router_key is None or self._offers([self._router_key])
        """Whether it may see everything, as anyone may where the router asks for no key."""
        if self._router_key and self.is_owner:
            self.name = access.SHARED

    @property
    def headers(self) -> OwnHeaders:
        """Say who is calling, to the server."""
        return {access.CALLER_HEADER: self.name, access.PRIORITY_HEADER: None}

    def may_use(self, entry: Entry) -> bool:
        if self._offers(entry.keys):
            self.name = access.SHARED
            return True
        return self.is_owner and bool(self._router_key or not entry.keys)

    def visible(self, entries: Iterable[Entry]) -> list[Entry]:
        """List the servers that it may learn of. Raises if its key opens nothing at all."""
        if self.is_owner:
            return list(entries)
        if opened := [entry for entry in entries if self.may_use(entry)]:
            return opened
        raise self.refusal("this router")

    def refusal(self, what: str) -> Refusal:
        return Refusal(401, "invalid_api_key", access.key_refusal(self._offered, what))

    def _offers(self, keys: Iterable[str]) -> bool:
        return access.any_matches(self._offered, keys)


def cors_headers(method: str, headers: Mapping[str, str], settings: Settings) -> dict[str, str]:
    """Make the headers for the web page that asked, if one did. Raises for any not allowed.

    The router has no pages, so an origin that looks like its own is a rebound name, not a friend.
    """
    page = access.page_of(method, headers)
    if page is not None and not access.is_allowed(page, settings.allow_origins):
        message = "Web pages cannot use it until: modelctl router start --allow-origin ORIGIN"
        raise Refusal(403, "origin-not-allowed", message)
    if (origin := headers.get("Origin")) is None:
        return {}
    allowed = {"Access-Control-Allow-Origin": origin, "Vary": "Origin"}
    if "Access-Control-Request-Method" not in headers:
        return allowed | {"Access-Control-Expose-Headers": "*"}
    return allowed | {
        "Access-Control-Allow-Methods": "GET, POST",
        "Access-Control-Allow-Headers": headers.get("Access-Control-Request-Headers", ""),
        "Access-Control-Max-Age": "600",
    }
