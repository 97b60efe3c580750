"""What the router needs of anything that answers requests, whether it runs here or not."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Protocol

from aiohttp import web

from modelctl.errors import ModelctlError
from modelctl.router.api import NOT_RUN
from modelctl.router.catalog import Entry
from modelctl.router.state import State
from modelctl.runtimes.metrics import Load

OwnHeaders = Mapping[str, str | None]
"""What the router says of a request, in place of the client's copies. None only drops those."""

_QUEUE_IS_FULL = (b"Please try again later or on a different instance", b"request queue is full")
"""What vLLM and SGLang say in a 503 for a request that they have not taken."""


class NotAdmitted(Exception):
    """The server provably did not run the request, which may therefore be sent again."""


class ReplyCut(Exception):
    """The server hung up early. It may have run the request."""


class BackendReply(Protocol):
    """A reply whose headers have come."""

    status: int
    headers: list[tuple[str, str]]
    length: int
    events: int
    """The bytes of its body so far, and the events among them if it is a stream."""

    async def read_body(self) -> bytes:
        """Read the whole of a short body, or the beginning of a long one."""

    async def relay(self, request: web.BaseRequest, response: web.StreamResponse) -> None:
        """Write its body to the client as it arrives. Raises `ReplyCut` if it ends early."""

    def excerpt(self) -> tuple[bytes, bytes]:
        """Give the beginning and the end of the body so far. A short one is all beginning."""

    def close(self) -> None:
        """Let go of it, and abort the request if that still runs."""


async def was_declined(reply: BackendReply) -> bool:
    """Tell whether a reply proves that its request did not run. A gateway's 503 proves nothing."""
    if reply.status != 503:
        return reply.status in (401, 429)
    if any(name.lower() == NOT_RUN.lower() for name, _ in reply.headers):
        return True
    with suppress(ReplyCut):
        body = await reply.read_body()
        return any(words in body for words in _QUEUE_IS_FULL)
    return False


class Backend(Protocol):
    """One server. It only looks and acts: the dispatcher keeps its `BackendState`, and decides."""

    name: str
    serving: Entry | None
    """The names and keys that it was last seen to serve with. A restart gives a new one."""

    hang: str | None
    """A sentence that says so, while its engine seems hung or is restarted for that."""

    @property
    def reported(self) -> str | None:
        """Its state in a client's words, where that tells more than a look's `State`."""

    async def look(self) -> tuple[State, ModelctlError | None]:
        """Find its state, with the cause if it has failed, and bring `serving` up to date."""

    async def load(self) -> Load | None:
        """Count its requests, those that bypass the router too. None means unknown, never idle."""

    async def context(self, entry: Entry) -> int | None:
        """Tell its longest context without waking it. None means unknown."""

    async def adapters(self) -> list[str]:
        """List the names that it has come to serve since it started."""

    async def send(
        self, request: web.BaseRequest, body: bytes | bytearray, headers: OwnHeaders
    ) -> BackendReply:
        """Send a request with this body. Raises `NotAdmitted` only if it cannot have run."""


class ManagedBackend(Backend, Protocol):
    """A server that the router can start and stop, as one that is on demand must be."""

    async def scrape(self) -> str | None:
        """Fetch its Prometheus metrics without using it. None means that none came in time."""

    async def lacks_weights(self) -> bool:
        """Tell whether it has a download to make before it can wake."""

    async def download(self) -> None:
        """Make that download, and raise unless its weights are there afterwards."""

    async def victims(self, candidates: Sequence[str]) -> list[str]:
        """Choose which of `candidates` must stop before it can wake."""

    def require_space(self) -> None:
        """Raise if the disk is too full for it to start."""

    async def wake(self) -> None:
        """Start it, and return once it serves."""

    async def stop(self, *, drain: bool) -> None:
        """Stop it. Without `drain`, raise if any request is there."""
