"""An HTTP server's address, and the one way to talk to it: headers, TLS, root path and errors.

There are three transports. Probes use http.client, because importing httpx takes longer than all
the rest of `status`. Requests that generate use httpx. A relay brings its own, and builds it from
`key_header`, `path` and `tls_context`.
"""

import ipaddress
import json
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from modelctl.errors import NotReady
from modelctl.plugin.gate_files import TURNED_AWAY
from modelctl.wording import size

if TYPE_CHECKING:
    import socket
    import ssl

    import httpx

LOOPBACK = "127.0.0.1"
PROBE_SECONDS = 5.0
MAX_REPLY_BYTES = 8 * 2**20
PROBE_HEADER = "X-Modelctl-Probe"
"""Marks modelctl's own requests, which stay out of a server's records."""

HOP_BY_HOP = {
    *("connection", "keep-alive", "proxy-authenticate", "proxy-authorization"),
    *("te", "trailer", "transfer-encoding", "upgrade"),
}
"""The headers that concern one connection, which no relay passes on."""

_REACHED_AT = {"0.0.0.0": LOOPBACK, "": LOOPBACK, "::": "::1"}
_CHUNK_BYTES = 2**16
_T = TypeVar("_T")


class Endpoint(NamedTuple):
    """Where a server listens. launch.json stores it by position, so a new field goes last."""

    host: str
    port: int
    tls: bool = False
    socket_path: str | None = None

    @property
    def local_host(self) -> str:
        """The host to connect to, which is loopback for one that listens on every address."""
        return _REACHED_AT.get(self.host, self.host)

    @property
    def authority(self) -> str:
        """The host and port, as in a URL or a Host header."""
        host = self.local_host
        return f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"

    @property
    def http_url(self) -> str:
        return f"{'https' if self.tls else 'http'}://{self.authority}"

    @property
    def url(self) -> str:
        """The address that a user is shown."""
        return f"unix:{self.socket_path}" if self.socket_path else self.http_url

    def shares_socket(self, other: "Endpoint") -> bool:
        """Tell whether the two differ in TLS at most."""
        return self._replace(tls=other.tls) == other

    @property
    def exposed(self) -> bool:
        """Whether other machines can reach it."""
        try:
            return not (self.socket_path or ipaddress.ip_address(self.host).is_loopback)
        except ValueError:
            return self.host != "localhost"


class ProbeError(NotReady):
    """A request got no usable answer. The code is `timeout` if the server may only be slow."""

    code = "no-answer"
    status: int | None = None
    """The HTTP status, where that was what made the answer unusable."""


class Unreachable(ProbeError):
    """A session could not connect, so its request was not sent."""


class Refused(ProbeError):
    """The server gave an answer that waiting will not change."""


class Untrusted(Refused):
    """A remote server's certificate failed its check, so nothing was sent."""


class WrongModel(Refused):
    code = "wrong-model"


class ProbeReply(NamedTuple):
    status: int
    text: str


@dataclass(frozen=True)
class Client:
    """Sends modelctl's requests to one server. No reply can make a probe hang or fill memory."""

    endpoint: Endpoint
    key: str | None = field(default=None, repr=False)
    root_path: str = ""
    seconds: float | None = None
    deadline: float | None = None
    """Set by `within`. Without it, each probe has `PROBE_SECONDS` of its own."""

    later_key: Callable[[], str | None] | None = field(default=None, repr=False, compare=False)
    """Asked at each request while there is no `key`, since a server can come to need one."""

    def within(self, seconds: float) -> "Client":
        """Return a client whose probes must all be answered in `seconds` from now."""
        return replace(self, seconds=seconds, deadline=time.monotonic() + seconds)

    @property
    def key_header(self) -> dict[str, str]:
        key = self.key or (self.later_key and self.later_key())
        return {"Authorization": f"Bearer {key}"} if key else {}

    def path(self, route: str) -> str:
        """Return the path that reaches a route. A server strips its root path from any path."""
        return self.root_path + route if route.startswith(self.root_path) else route

    def tls_context(self) -> "ssl.SSLContext":
        """Return the TLS settings of every transport.

        They verify nothing. On this machine the socket's owner proves who answers, and the
        certificate names other hosts. A `RemoteClient`'s do.
        """
        return _unverified_tls()

    def accepts(self) -> bool | None:
        """Find whether anything listens, by connecting. None means that it could not be told."""
        try:
            self._connect().close()
        except (ConnectionRefusedError, FileNotFoundError):
            return False
        except OSError:
            return None
        return True

    def send(self, method: str, route: str, headers: Mapping[str, str] | None = None) -> ProbeReply:
        """Send a probe, and return its reply whatever the status."""
        if self.deadline is None:
            return self.within(PROBE_SECONDS).send(method, route, headers)
        # A socket times each read, so a reply that trickles in would never time out by itself.
        deadline = self.deadline
        reply = in_background(lambda: self._exchange(method, route, headers or {}, deadline))
        try:
            return reply(max(0.0, deadline - time.monotonic()))
        except Empty:
            raise self._too_slow(route) from None

    def get(self, route: str, headers: Mapping[str, str] | None = None) -> str:
        """Send a probe that must be answered with HTTP 200, and return the body."""
        reply = self.send("GET", route, headers)
        if reply.status == 200:
            return reply.text
        kind = Refused if reply.status in (401, 403, 404) else ProbeError
        error = kind(f"{route} answered HTTP {reply.status}")
        error.status = reply.status
        raise error

    def models(self) -> dict[str, dict[str, Any]]:
        """List what it serves now, by name. Adapters loaded since its start are included."""
        try:
            return {str(item["id"]): item for item in json.loads(self.get("/v1/models"))["data"]}
        except (ValueError, LookupError, TypeError, RecursionError):
            raise ProbeError("/v1/models did not answer with a list of models") from None

    def model(self, name: str) -> dict[str, Any] | None:
        """Ask for one model, which a router may answer to without listing it."""
        from urllib.parse import quote

        try:
            return dict(json.loads(self.get(f"/v1/models/{quote(name)}")))
        except (ProbeError, ValueError, TypeError, RecursionError):
            return None

    def context_of(self, model: str) -> int | None:
        """Check that it serves this model, and return the context length if it gives one."""
        models = self.models()
        if model not in models:
            raise WrongModel(f"it serves {', '.join(models)[:200] or 'no model'}, not {model}")
        context = models[model].get("max_model_len")
        return context if isinstance(context, int) else None

    def http(self, timeout: float) -> "httpx.Client":
        """Open a session for requests that generate, which a probe's limits do not suit."""
        import httpx

        transport = httpx.HTTPTransport(self.tls_context(), uds=self.endpoint.socket_path)
        return httpx.Client(transport=transport, timeout=timeout, **self._session_settings())

    def async_http(self, timeout: float) -> "httpx.AsyncClient":
        """Open a session like `http`'s, for any number of requests that can be cancelled."""
        import httpx

        transport = httpx.AsyncHTTPTransport(
            verify=self.tls_context(),
            uds=self.endpoint.socket_path,
            limits=httpx.Limits(max_connections=None, keepalive_expiry=1),
        )
        return httpx.AsyncClient(transport=transport, timeout=timeout, **self._session_settings())

    def _session_settings(self) -> dict[str, Any]:
        def routed(request: "httpx.Request") -> "httpx.Request":
            request.url = request.url.copy_with(path=self.path(request.url.path))
            if not self.key:
                request.headers.update(self.key_header)
            return request

        return {
            "base_url": self.endpoint.http_url,
            "headers": self._headers(),
            "auth": routed,  # the one hook that both kinds of session call alike
            "trust_env": False,  # a proxy cannot reach this machine's loopback
        }

    def _headers(self) -> dict[str, bytes]:
        headers = {PROBE_HEADER: "1", "Accept-Encoding": "identity", **self.key_header}
        return {name: value.encode() for name, value in headers.items()}

    def _connect(self) -> "socket.socket":
        import socket

        endpoint, seconds = self.endpoint, self.seconds or PROBE_SECONDS
        if not endpoint.socket_path:
            return socket.create_connection((endpoint.local_host, endpoint.port), seconds)
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(seconds)
            connection.connect(endpoint.socket_path)
            return connection.dup()

    def _exchange(
        self, method: str, route: str, headers: Mapping[str, str], deadline: float
    ) -> ProbeReply:
        from http.client import HTTPConnection, HTTPException, IncompleteRead

        host, body = self.endpoint.local_host, bytearray()
        try:
            with closing(HTTPConnection(host, self.endpoint.port)) as http:
                http.sock = self._connect()
                if self.endpoint.tls:
                    http.sock = self.tls_context().wrap_socket(http.sock, server_hostname=host)
                http.request(method, self.path(route), headers={**self._headers(), **headers})
                with http.getresponse() as response:
                    while chunk := response.read1(_CHUNK_BYTES):
                        body += chunk
                        if len(body) > MAX_REPLY_BYTES:
                            raise ProbeError(f"{route} answered with over {size(MAX_REPLY_BYTES)}")
                        if time.monotonic() > deadline:
                            raise TimeoutError
                    if response.length:  # half a scrape could pass for an idle server
                        raise IncompleteRead(bytes(body))
        except TimeoutError:
            raise self._too_slow(route) from None
        except (OSError, HTTPException, ValueError) as error:
            if why := getattr(error, "verify_message", None):
                raise Untrusted(why.rstrip(".")) from None
            # Only the kind, or the system's own words: the error's text can quote the key.
            why = getattr(error, "strerror", None) or type(error).__name__
            raise ProbeError(f"{route} could not be read ({why})") from None
        reply = ProbeReply(response.status, body.decode(errors="replace"))
        if reply.status == 503 and TURNED_AWAY in reply.text:  # which says nothing of the engine
            raise ProbeError(f"{route} was turned away by the gate", code="draining")
        return reply

    def _too_slow(self, route: str) -> ProbeError:
        return ProbeError(f"{route} did not answer within {self.seconds:g} s", code="timeout")


@dataclass(frozen=True)
class RemoteClient(Client):
    """A client of another machine. Its `root_path` is that of the base URL, any /v1 included."""

    ca_file: str | None = None

    def path(self, route: str) -> str:
        if route.startswith("/v1/"):
            return self.root_path + route.removeprefix("/v1")
        return self.root_path.removesuffix("/v1") + route

    def tls_context(self) -> "ssl.SSLContext":
        """Return settings that verify the certificate, and the host's name in it."""
        try:
            written = self.ca_file and Path(self.ca_file).expanduser().stat().st_mtime_ns
            return _verified_tls(self.ca_file, written)
        except OSError as error:
            why = "it holds no PEM certificate" if hasattr(error, "library") else error.strerror
            raise Untrusted(f"the CA file {self.ca_file} cannot be used: {why}") from None

    def _headers(self) -> dict[str, bytes]:
        return {name: value for name, value in super()._headers().items() if name != PROBE_HEADER}


def in_background(work: Callable[[], _T]) -> Callable[[float | None], _T]:
    """Begin `work` in a thread that, unlike an executor's, cannot delay this program's exit.

    The function returned gives its result once, or raises `Empty` after so many seconds.
    """
    results: SimpleQueue[_T | Exception] = SimpleQueue()

    def run() -> None:
        try:
            results.put(work())
        except Exception as error:
            results.put(error)

    def wait(seconds: float | None) -> _T:
        if isinstance(result := results.get(timeout=seconds), Exception):
            raise result
        return result

    threading.Thread(target=run, daemon=True).start()
    return wait


@contextmanager
def session_errors(route: str) -> Iterator[None]:
    """Turn the failure of a session's request into a `ProbeError`."""
    import httpx

    try:
        yield
    except httpx.TimeoutException:
        raise ProbeError(f"{route} did not answer in time", code="timeout") from None
    except httpx.HTTPError as error:
        kind = Unreachable if isinstance(error, httpx.ConnectError) else ProbeError
        # Only the kind: a protocol error's text can quote the key.
        raise kind(f"{route} failed ({type(error).__name__})") from None


@cache
def _verified_tls(ca_file: str | None, _written: object) -> "ssl.SSLContext":
    import ssl

    return ssl.create_default_context(cafile=ca_file and Path(ca_file).expanduser())


@cache
def _unverified_tls() -> "ssl.SSLContext":
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
