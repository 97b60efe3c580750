"""The router's settings. They are kept in router.toml, and its key with the servers' secrets."""

import ipaddress
import json
import re
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from modelctl import paths, schema
from modelctl.client import LOOPBACK, Endpoint
from modelctl.errors import BadInput
from modelctl.files import read_settings, write_atomically
from modelctl.router import discovery
from modelctl.servers.definition import keys, personal_keys, store
from modelctl.wording import seconds_in

_MIB = 2**20
_ORIGIN = re.compile(r"\*|[a-z][a-z0-9+.-]*://[^/\s?#]+")
_DEFAULT_PORT = re.compile(r"(http://.+):80|(https://.+):443")


@dataclass(frozen=True)
class Settings:
    host: str = LOOPBACK
    port: int = 8080
    allow_origins: list[str] = field(default_factory=list)
    max_wait: schema.Duration = "10m"
    max_held: int = 1024
    max_held_mib: int = 256
    max_body_mib: int = 64
    tls_cert: str | None = None
    tls_key: str | None = None
    no_api_key: bool = False
    api_key: str | None = field(default=None, repr=False)
    key_is_lost: bool = False
    """Whether router.toml speaks of a key that is nowhere to be found."""

    def __post_init__(self) -> None:
        origins = [_as_a_browser_writes(origin) for origin in self.allow_origins]
        object.__setattr__(self, "allow_origins", origins)
        object.__setattr__(self, "host", LOOPBACK if self.host == "localhost" else self.host)
        try:
            ipaddress.ip_address(self.host)
        except ValueError:
            hint = "Give one of this machine's addresses, or 0.0.0.0 for all of them."
            raise BadInput(f"The host must be an IP address, not {self.host!r}.", hint) from None
        if not 1 <= self.port <= 65535:
            raise BadInput(f"The port must be between 1 and 65535, not {self.port}.")
        if min(self.max_held, self.max_held_mib, self.max_body_mib) < 1:
            raise BadInput("The router's limits must be at least 1.")
        if wrong := [origin for origin in origins if not _ORIGIN.fullmatch(origin)]:
            raise _not_an_origin(wrong[0])
        if self.tls_key and not self.tls_cert:
            raise BadInput("A TLS key needs its certificate.", "Add --tls-cert FILE")
        for name in ("tls_cert", "tls_key"):
            if file := getattr(self, name):  # the router runs in no folder of the user's
                object.__setattr__(self, name, str(path().parent / Path(file).expanduser()))
        if self.api_key == "":
            message = "The API key is empty, as it is when a shell variable is not set."
            raise BadInput(message, "Give a key, or --new-api-key to have one made.")
        if self.api_key and not re.fullmatch(r"[!-~]+", self.api_key):
            raise BadInput("The key must be printable ASCII with no spaces, to fit in a header.")
        seconds_in(self.max_wait, "max_wait")

    @property
    def endpoint(self) -> Endpoint:
        return Endpoint(self.host, self.port, tls=bool(self.tls_cert))

    @property
    def max_wait_seconds(self) -> float:
        return seconds_in(self.max_wait, "max_wait")

    @property
    def max_held_bytes(self) -> int:
        return self.max_held_mib * _MIB

    @property
    def max_body_bytes(self) -> int:
        return self.max_body_mib * _MIB

    @property
    def is_open(self) -> bool:
        """Whether other machines can reach it with no key."""
        return self.endpoint.exposed and not (self.api_key or personal_keys.in_force())

    def require_key(self) -> None:
        """Refuse to go without a key that is lost, or beyond loopback without its owner's leave."""
        if self.key_is_lost:
            raise keys.lost_refusal("The router", secrets_path(), None)
        if self.is_open and not self.no_api_key:
            raise keys.open_refusal("The router", self.host, None)


def path() -> Path:
    return paths.servers_dir().with_name("router.toml")


def secrets_path() -> Path:
    return store.secrets_path("_router")  # no server's name begins so


def load() -> Settings:
    types = schema.types_of(Settings, without=("api_key", "key_is_lost"))
    table = _table(path(), types) | _table(secrets_path(), {"api_key": str})
    if not table.get("api_key"):
        is_marked = keys.is_marked(_text()) or "api_key" in table
        # An earlier release marked nothing, and left an empty secrets file where it had no key.
        may_be_lost = is_marked or not (secrets_path().exists() or table.get("no_api_key"))
        last = discovery.last() if may_be_lost else None
        table["api_key"] = last.settings["api_key"] if last else None
        table["key_is_lost"] = is_marked and not table["api_key"]
    with schema.blaming(path(), "bad-router-file"):
        return Settings(**table)


def save(settings: Settings) -> None:
    """Write the settings and the key, keeping the file's comments."""
    import tomlkit

    values, defaults = asdict(settings), asdict(Settings())
    store.make_secrets_dir()
    if key := values.pop("api_key"):
        write_atomically(secrets_path(), tomlkit.dumps({"api_key": key}))
    document = tomlkit.parse(_text())
    for name, value in values.items():
        if value is None:
            document.pop(name, None)
        elif document.get(name, defaults[name]) != value:
            document[name] = value
    write_atomically(path(), keys.marked(tomlkit.dumps(document), has_key=bool(key)))
    if not key:
        write_atomically(secrets_path(), "")


def put_in_force(settings: Settings) -> None:
    """Record what a supervisor is to run, so that no unfinished edit meets a restart or a boot."""
    write_atomically(_in_force_file(), json.dumps(asdict(settings)))


def in_force() -> Settings:
    """Read what `router start` or `enable` last approved. An earlier release recorded nothing."""
    with suppress(OSError, ValueError):
        return schema.restore(Settings, json.loads(_in_force_file().read_bytes()))
    try:
        return load()
    except BadInput:
        if last := discovery.last():
            return schema.restore(Settings, last.settings)
        raise


def refuse_wildcards(origins: list[str]) -> None:
    """Refuse a typed pattern, which no browser sends. One that is already saved matches nothing."""
    if patterns := [origin for origin in origins if "*" in origin and origin.strip() != "*"]:
        raise _not_an_origin(patterns[0])


def mark_key() -> None:
    """Mark a router.toml whose key an earlier release saved."""
    with suppress(BadInput):
        if load().api_key and not keys.is_marked(_text()):
            write_atomically(path(), keys.marked(_text(), has_key=True))


def _in_force_file() -> Path:
    return discovery.folder() / "settings.json"


def _not_an_origin(text: str) -> BadInput:
    hint = "Give a scheme and a whole host with no path, such as http://localhost:3000"
    return BadInput(f"{text!r} is not an origin.", hint)


def _as_a_browser_writes(origin: str) -> str:
    origin = origin.strip().lower().rstrip("/")
    return found.expand(r"\1\2") if (found := _DEFAULT_PORT.fullmatch(origin)) else origin


def _text() -> str:
    return read_settings(path()) if path().exists() else ""


def _table(file: Path, types: dict[str, Any]) -> schema.Table:
    text = read_settings(file) if file.exists() else ""
    with schema.blaming(file, "bad-router-file"):
        table = schema.parse_toml(text)
        if "api_key" in table and "api_key" not in types:
            raise BadInput("The key is not kept here.", "Delete it, and give it with --api-key.")
        schema.check(table, types)
    return table
