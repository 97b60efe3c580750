"""HTTP to a launched server. No reply can make a probe hang or fill the memory."""

import json
import threading
import time
from contextlib import closing
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, NamedTuple

from modelctl.errors import NotReady
from modelctl.plugin.gate_files import TURNED_AWAY
from modelctl.runtimes.metrics import Metrics
from modelctl.servers.definition.endpoint import Endpoint
from modelctl.servers.definition.launch import Launch
from modelctl.wording import size

if TYPE_CHECKING:
    from http.client import HTTPConnection

    import httpx

PROBE_SECONDS = 5.0
MAX_REPLY_BYTES = 8 * 2**20
PROBE_HEADER = "X-Modelctl-Probe"
_CHUNK_BYTES = 2**16


class ProbeError(NotReady):
    code = "no-answer"


class WrongModel(ProbeError):
    code = "wrong-model"


class Refused(ProbeError):
    """An answer that waiting will not change."""


class Reply(NamedTuple):
    status: int
    text: str


def http_client(launch: Launch, timeout: float) -> "httpx.Client":
    """For requests that generate, which a probe's limits do not suit."""
    import httpx

    endpoint = _endpoint(launch)
    return httpx.Client(
        base_url=endpoint.http_url,
        headers={name.encode(): value for name, value in _headers(launch).items()},
        timeout=timeout,
        trust_env=False,  # a proxy cannot reach this machine's loopback
        # The socket's owner proves who answers. Certificates load slowly, and name other hosts.
        transport=httpx.HTTPTransport(verify=False, uds=endpoint.socket_path),
    )


class Client:
    """Probes that share one deadline, `seconds` from the client's creation.

    They use http.client, because importing httpx takes longer than all the rest of `status`.
    """

    def __init__(self, launch: Launch, seconds: float = PROBE_SECONDS) -> None:
        self.launch = launch
        self.seconds = seconds
        self.deadline = time.monotonic() + seconds

    def send(self, method: str, path: str, headers: dict[str, str] | None = None) -> Reply:
        # A socket times each read, so a reply that trickles in would never time out by itself.
        results: SimpleQueue[Reply | Exception] = SimpleQueue()

        def fetch() -> None:
            try:
                results.put(self._exchange(method, path, headers or {}))
            except Exception as error:
                results.put(error)

        threading.Thread(target=fetch, daemon=True).start()
        try:
            result = results.get(timeout=max(0.0, self.deadline - time.monotonic()))
        except Empty:
            raise self._too_slow(path) from None
        if isinstance(result, Exception):
            raise result
        return result

    def get(self, path: str) -> str:
        reply = self.send("GET", path)
        if reply.status != 200:
            kind = Refused if reply.status in (401, 403, 404) else ProbeError
            raise kind(f"{path} answered HTTP {reply.status}")
        return reply.text

    def served_model(self) -> dict[str, Any]:
        """The expected model's entry in /v1/models."""
        try:
            models = {str(item["id"]): item for item in json.loads(self.get("/v1/models"))["data"]}
        except (ValueError, LookupError, TypeError, RecursionError):
            raise ProbeError("/v1/models did not answer with a list of models") from None
        expected = self.launch.served_name
        if expected not in models:
            served = ", ".join(models)[:200] or "no model"
            raise WrongModel(f"it serves {served}, not {expected}")
        return dict(models[expected])

    def metrics(self) -> Metrics:
        try:
            return Metrics(self.get("/metrics"))
        except (ValueError, LookupError):
            raise ProbeError("/metrics did not answer in Prometheus's format") from None

    def _exchange(self, method: str, path: str, headers: dict[str, str]) -> Reply:
        from http.client import HTTPException, IncompleteRead

        body = bytearray()
        try:
            with closing(_connect(_endpoint(self.launch), self.seconds)) as connection:
                connection.request(
                    method, _routed(path, self.launch), headers={**_headers(self.launch), **headers}
                )
                with connection.getresponse() as response:
                    while chunk := response.read1(_CHUNK_BYTES):
                        body += chunk
                        if len(body) > MAX_REPLY_BYTES:
                            raise ProbeError(f"{path} answered with over {size(MAX_REPLY_BYTES)}")
                        if time.monotonic() > self.deadline:
                            raise TimeoutError
                    if response.length:  # half a scrape could pass for an idle server
                        raise IncompleteRead(bytes(body))
        except TimeoutError:
            raise self._too_slow(path) from None
        except (OSError, HTTPException, ValueError) as error:
            # Only the kind: the error's text can quote the key.
            raise ProbeError(f"{path} could not be read ({type(error).__name__})") from None
        reply = Reply(response.status, body.decode(errors="replace"))
        if reply.status == 503 and TURNED_AWAY in reply.text:  # which says nothing of the engine
            raise ProbeError(f"{path} was turned away by the gate")
        return reply

    def _too_slow(self, path: str) -> ProbeError:
        return ProbeError(f"{path} did not answer within {self.seconds:g} s", code="timeout")


def _endpoint(launch: Launch) -> Endpoint:
    if launch.endpoint is None:
        raise NotReady(f"{launch.name} is a headless rank, so it serves no HTTP.", "Ask its head.")
    return launch.endpoint


def _routed(path: str, launch: Launch) -> str:
    """The path to ask for. A server strips its --root-path from any that begins with it."""
    root = str(launch.flags.get("root-path", ""))
    return root + path if path.startswith(root) else path


def _headers(launch: Launch) -> dict[str, bytes]:
    key = {"Authorization": f"Bearer {launch.api_key}".encode()} if launch.api_key else {}
    return {PROBE_HEADER: b"1", "Accept-Encoding": b"identity", **key}


def _connect(endpoint: Endpoint, seconds: float) -> "HTTPConnection":
    import socket
    import ssl
    from http.client import HTTPConnection

    connection = HTTPConnection(endpoint.local_host, endpoint.port, seconds)
    try:
        if endpoint.socket_path:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(seconds)
            connection.sock.connect(endpoint.socket_path)
        else:
            connection.connect()
        if endpoint.tls:
            unverified = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # as in http_client
            unverified.check_hostname, unverified.verify_mode = False, ssl.CERT_NONE
            connection.sock = unverified.wrap_socket(connection.sock)
    except OSError:
        connection.close()
        raise
    return connection
