"""A server on another machine: its address, its file, and its key, which is kept apart."""

import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from modelctl import schema
from modelctl.client import Endpoint, RemoteClient
from modelctl.errors import BadInput
from modelctl.files import read_settings, write_atomically
from modelctl.servers.definition import keys, store

_EXAMPLE = "Give its base URL, such as http://gpu2:8080/v1"
_PRINTABLE = re.compile(r"[!-~]+")


@dataclass(frozen=True)
class Remote:
    name: str
    url: str
    """Its base URL as OpenAI's clients take it. One with no path is given /v1."""
    model: str | None = None
    """What it calls the model. None is the only one that it lists."""
    ca_file: str | None = None
    """The certificates to trust, in place of the system's."""
    api_key: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "url", _base_url(self.url))
        if self.api_key is not None and not _PRINTABLE.fullmatch(self.api_key):
            raise BadInput("The key must be printable ASCII with no spaces, and not empty.")
        if self.ca_file and not self.endpoint.tls:
            raise BadInput("A CA file goes with an https address, and this one has no TLS.")

    @property
    def endpoint(self) -> Endpoint:
        parts = urlsplit(self.url)
        tls = parts.scheme == "https"
        return Endpoint(parts.hostname or "", parts.port or (443 if tls else 80), tls)

    @property
    def client(self) -> RemoteClient:
        path = urlsplit(self.url).path
        return RemoteClient(self.endpoint, self.api_key, path, ca_file=self.ca_file)


def find(name: str | None) -> Remote | None:
    return load(name) if name and name in store.remote_names() else None


def load(name: str) -> Remote:
    path, secrets = store.remote_path(name), store.secrets_path(name)
    text, hidden = read_settings(path), read_settings(secrets) if secrets.exists() else ""
    with schema.blaming(secrets, "bad-server-file"):
        schema.check(secret := schema.parse_toml(hidden), {"api_key": str})
    with schema.blaming(path, "bad-server-file"):
        table = schema.parse_toml(text)
        if "api_key" in table:
            raise BadInput("The key is not kept here.", f"Move that line to {secrets}")
        schema.check(table, schema.types_of(Remote, without=("name", "api_key")))
        if "url" not in table:
            raise BadInput("It has no url.", _EXAMPLE)
        if keys.is_marked(text) and not secret:
            hint = f"modelctl add --remote {_base_url(table['url'])} --name {name} --api-key KEY"
            raise BadInput(f"It has a key, which is no longer in {secrets}.", hint)
        return Remote(name, **table, **secret)


def save(remote: Remote) -> None:
    import tomlkit

    settings = {"url": remote.url, "model": remote.model, "ca_file": remote.ca_file}
    text = tomlkit.dumps({key: value for key, value in settings.items() if value})
    # The key goes last, so that no moment pairs a new key with an old address or the reverse.
    store.secrets_path(remote.name).unlink(missing_ok=True)
    has_key = remote.api_key is not None
    write_atomically(store.remote_path(remote.name), keys.marked(text, has_key=has_key))
    if has_key:
        store.make_secrets_dir()
        secret = tomlkit.dumps({"api_key": remote.api_key})
        write_atomically(store.secrets_path(remote.name), secret)


def delete(name: str) -> None:
    store.remote_path(name).unlink(missing_ok=True)
    store.secrets_path(name).unlink(missing_ok=True)


def _base_url(typed: str) -> str:
    """Check an address. No message quotes it, since it may hold a password."""
    try:
        parts = urlsplit(typed.strip())
        host = (parts.hostname or "").encode("idna")  # which refuses a label that is too long
        is_sound = bool(host) and parts.scheme in ("http", "https") and parts.port != 0
    except ValueError:
        is_sound = False
    if not (is_sound and _PRINTABLE.fullmatch(typed.strip())):
        raise BadInput("The remote server's address is not an http or https URL.", _EXAMPLE)
    if "@" in parts.netloc or parts.query or parts.fragment:
        message = "The remote server's address cannot hold a password, a query or a fragment."
        raise BadInput(message, "Give its key with --api-key.")
    path = parts.path.rstrip("/").removesuffix("/chat/completions")
    return f"{parts.scheme}://{parts.netloc}{path or '/v1'}"
