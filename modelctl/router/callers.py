"""Who may use which server: keys, and the origins of web pages."""

import logging
import os
import re
import time
from collections.abc import Callable, Iterable, Mapping
from functools import cache

from modelctl import access
from modelctl.client import PROBE_HEADER, Endpoint
from modelctl.errors import BadInput
from modelctl.router.api import Refusal
from modelctl.router.catalog import Entry
from modelctl.router.settings import Settings
from modelctl.servers.definition import personal_keys
from modelctl.servers.definition.personal_keys import PersonalKey, digest

log = logging.getLogger(__name__)


class Keyring:
    """The personal keys and the owner's, read again whenever their files change."""

    def __init__(self, members: Callable[[], Mapping[str, list[str]]]) -> None:
        self.members = members
        """Gives the servers that each alias opens now."""
        self.in_force = False
        self.owner: list[str] = []
        self._by_hash: dict[str, PersonalKey] = {}
        self._found: dict[str, PersonalKey] = {}
        """Those that have been offered, so that each is hashed only once."""
        self._files = str(personal_keys.path()), str(personal_keys.owner_key_path())
        self._stamps: list[object] = []

    def find(self, offered: Iterable[str]) -> PersonalKey | None:
        for text in offered:
            if key := self._found.get(text) or self._by_hash.get(digest(text)):
                return self._found.setdefault(text, key)
        return None

    def refresh(self) -> None:
        if (stamps := [*map(_stamp, self._files)]) == self._stamps:
            return
        try:
            keys = personal_keys.load()
        except BadInput as error:
            log.error("%s", error.message)
            keys = []
        self._stamps, self._by_hash = stamps, {key.sha256: key for key in keys or ()}
        self._found.clear()
        self.owner = list(filter(None, [personal_keys.owner_key()]))
        has_vanished = self.in_force and stamps[0] is None  # `keys reset` leaves a file
        self.in_force = keys is not None or has_vanished


class Caller:
    """Whoever sent a request, known by the keys that it offers."""

    def __init__(
        self, headers: Mapping[str, str], address: str | None, settings: Settings, keyring: Keyring
    ) -> None:
        self._offered, self._address = access.offered_keys(headers), address
        self._settings, self._keyring = settings, keyring
        self.identify()

    def identify(self) -> None:
        """Look its key up, as the keys stand now. Raises if that has expired."""
        settings, keyring = self._settings, self._keyring
        keyring.refresh()
        self.key = keyring.find(self._offered)
        self.name = access.ANONYMOUS
        """A personal key's name, or one of the three in `access`."""
        if self.key:
            self.name = self.key.name
        elif self._offers(keyring.owner):
            self.name = access.OWNER
        elif settings.api_key and self._offers([settings.api_key]):
            self.name = access.SHARED
        self._opens_keyed_servers = self.name != access.ANONYMOUS
        is_open = not (keyring.in_force or _asks_for_a_key(settings))
        self.is_owner = is_open or self.name in (access.OWNER, access.SHARED)
        """Whether it may see everything, as anyone may where the router asks for no key."""
        if self.key and self.key.has_expired(time.time()):
            raise Refusal(401, "invalid_api_key", f"The key of {self.name} has expired.")

    @property
    def is_confined(self) -> bool:
        """Whether it has a personal key for some servers only, and may not learn of the others."""
        return self.key is not None and self.key.servers is not None

    @property
    def is_among_others(self) -> bool:
        return self._keyring.in_force

    @property
    def identity(self) -> str:
        """Tell it from others who take turns. Those with no name of their own go by address."""
        is_named = self.key or self.name == access.OWNER
        return self.name if is_named else f"{self.name} {self._address}"

    @property
    def headers(self) -> dict[str, str | None]:
        """Say who is calling, to the server. No probe is counted, so no personal key sends one."""
        said = {access.CALLER_HEADER: self.name, access.TURN_HEADER: self.identity}
        return said | {access.PRIORITY_HEADER: None} | ({PROBE_HEADER: None} if self.key else {})

    def may_use(self, entry: Entry) -> bool:
        if self.key:
            return self.key.opens(entry.name, self._keyring.members())
        if self._opens_keyed_servers:
            return True
        if self._offers(entry.keys):
            self.name = access.SHARED
            return True
        return self.is_owner and not entry.keys

    def visible(self, entries: Iterable[Entry]) -> list[Entry]:
        """List the servers that it may learn of. Raises if its key opens nothing at all."""
        if self.is_owner:
            return list(entries)
        if (opened := [entry for entry in entries if self.may_use(entry)]) or self.key:
            return opened
        raise self.refusal("this router")

    def fit_to_see(self, refusal: Refusal, entries: Iterable[Entry]) -> Refusal:
        """Withhold a cause that names a server of which it may not learn."""
        hidden = (entry.name for entry in entries if self.is_confined and not self.may_use(entry))
        if not any(re.search(rf"\b{re.escape(name)}(?!\w)", refusal.message) for name in hidden):
            return refusal
        message = "That model cannot be served now. Its owner can see why: modelctl router logs"
        return Refusal(refusal.status, refusal.code, message, refusal.retry_after)

    def refusal(self, what: str) -> Refusal:
        return Refusal(401, "invalid_api_key", access.key_refusal(self._offered, what))

    def _offers(self, keys: Iterable[str]) -> bool:
        return access.any_matches(self._offered, keys)


def _asks_for_a_key(settings: Settings) -> bool:
    """One that only personal keys let listen beyond loopback does not open when they go."""
    return bool(settings.api_key) or (_is_exposed(settings.host) and not settings.no_api_key)


@cache
def _is_exposed(host: str) -> bool:
    return Endpoint(host, 0).exposed


def _stamp(file: str) -> object:
    try:
        stat = os.stat(file)  # noqa: PTH116 (on every request)
    except OSError:
        return None
    return stat.st_ino, stat.st_size, stat.st_ctime_ns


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
