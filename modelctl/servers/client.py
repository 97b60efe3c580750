"""HTTP to a launched server. No reply can make a probe hang or fill the memory."""

import json
import threading
import time
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, NamedTuple

from modelctl.errors import NotReady
from modelctl.runtimes.metrics import Metrics
from modelctl.servers.record import Launch
from modelctl.wording import size

if TYPE_CHECKING:
    import httpx

PROBE_SECONDS = 5.0
MAX_REPLY_BYTES = 8 * 2**20
PROBE_HEADER = "X-Modelctl-Probe"


class Unanswered(NotReady):
    code = "no-answer"


class WrongModel(Unanswered):
    code = "wrong-model"


class Reply(NamedTuple):
    status: int
    text: str


def http_client(launch: Launch, timeout: float) -> "httpx.Client":
    import httpx

    if launch.endpoint is None:
        raise NotReady(f"{launch.name} is a headless rank, so it serves no HTTP.", "Ask its head.")
    headers = {PROBE_HEADER.encode(): b"1", b"Accept-Encoding": b"identity"}
    if launch.api_key:
        headers[b"Authorization"] = f"Bearer {launch.api_key}".encode()
    return httpx.Client(
        base_url=launch.endpoint.http_url,
        headers=headers,
        timeout=timeout,
        trust_env=False,  # a proxy cannot reach this machine's loopback
        # The socket's owner proves who answers. Certificates load slowly, and name other hosts.
        transport=httpx.HTTPTransport(verify=False, uds=launch.endpoint.socket_path),
    )


class Client:
    """Probes that share one deadline, `seconds` from the client's creation."""

    def __init__(self, launch: Launch, seconds: float = PROBE_SECONDS) -> None:
        self.launch = launch
        self.seconds = seconds
        import httpx  # noqa: F401 (before the clock starts)

        self.deadline = time.monotonic() + seconds

    def send(self, method: str, path: str, headers: dict[str, str] | None = None) -> Reply:
        # httpx times each read, so a reply that trickles in would never time out by itself.
        reply: Future[Reply] = Future()
        threading.Thread(
            target=self._fetch, args=(reply, method, path, headers), daemon=True
        ).start()
        try:
            return reply.result(max(0.0, self.deadline - time.monotonic()))
        except TimeoutError:
            raise self._too_slow(path) from None

    def get(self, path: str) -> str:
        reply = self.send("GET", path)
        if reply.status != 200:
            raise Unanswered(f"{path} answered HTTP {reply.status}")
        return reply.text

    def served_model(self) -> dict[str, Any]:
        """The expected model's entry in /v1/models."""
        try:
            models = {str(item["id"]): item for item in json.loads(self.get("/v1/models"))["data"]}
        except (ValueError, LookupError, TypeError, RecursionError):
            raise Unanswered("/v1/models did not answer with a list of models") from None
        expected = self.launch.served_name
        if expected not in models:
            served = ", ".join(models)[:200] or "no model"
            raise WrongModel(f"it serves {served}, not {expected}")
        return dict(models[expected])

    def metrics(self) -> Metrics:
        try:
            return Metrics(self.get("/metrics"))
        except (ValueError, LookupError):
            raise Unanswered("/metrics did not answer in Prometheus's format") from None

    def _fetch(
        self, reply: "Future[Reply]", method: str, path: str, headers: dict[str, str] | None
    ) -> None:
        try:
            reply.set_result(self._read(method, path, headers))
        except Exception as error:
            reply.set_exception(error)

    def _read(self, method: str, path: str, headers: dict[str, str] | None) -> Reply:
        import httpx

        body = bytearray()
        try:
            with (
                http_client(self.launch, self.seconds) as http,
                http.stream(method, path, headers=headers) as response,
            ):
                for chunk in response.iter_raw():
                    body += chunk
                    if len(body) > MAX_REPLY_BYTES:
                        raise Unanswered(f"{path} answered with over {size(MAX_REPLY_BYTES)}")
                    if time.monotonic() > self.deadline:
                        raise self._too_slow(path)
        except httpx.TimeoutException:
            raise self._too_slow(path) from None
        except httpx.HTTPError as error:
            # Only the kind: a protocol error's text can quote the key.
            raise Unanswered(f"{path} could not be read ({type(error).__name__})") from None
        return Reply(response.status_code, body.decode(errors="replace"))

    def _too_slow(self, path: str) -> Unanswered:
        return Unanswered(f"{path} did not answer within {self.seconds:g} s", code="timeout")
