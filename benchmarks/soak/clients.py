"""The soak's clients, which never try again, and the judgement of what became of their requests."""

import json
import re
import select
import socket
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from math import inf

import httpx

from tests.router.fleet import CHAT

MESSAGES = "/v1/messages"
TOKENS = 8
PATIENCE_SECONDS = 120

_LAST_EVENTS = {CHAT: "data: [DONE]\n\n", MESSAGES: "event: message_stop\ndata: {}\n\n"}
_ERROR_EVENTS = {
    CHAT: re.compile(r'^data: \{"error"', re.MULTILINE),
    MESSAGES: re.compile(r"^event: error$", re.MULTILINE),
}


class Outcome(Enum):
    WHOLE = auto()
    ERROR = auto()
    """An error in the API's shape, with its status or as an event."""

    NO_REPLY = auto()
    """Silence, a broken connection, or anything else that is neither of those."""


@dataclass
class Request:
    client: str
    number: int
    server: str
    route: str = CHAT
    streamed: bool = False
    began: float = field(default_factory=time.monotonic)
    ended: float = inf
    outcome: Outcome = Outcome.NO_REPLY
    reply: str = "nothing"

    @property
    def id(self) -> str:
        return f"{self.client}-{self.number}"

    def body(self, **changes: int) -> dict[str, object]:
        messages = [{"role": "user", "content": self.id}]
        asked = {"model": self.server, "messages": messages, "stream": self.streamed}
        return asked | {"max_tokens": TOKENS} | changes

    def send(self, http: httpx.Client) -> None:
        try:
            reply = http.post(self.route, json=self.body(), timeout=PATIENCE_SECONDS)
        except httpx.TransportError as error:
            self.reply = repr(error)
        else:
            self.outcome = self.outcome_of(reply.status_code, reply.text)
            self.reply = f"HTTP {reply.status_code}: {reply.text[-400:]!r}"
        self.ended = time.monotonic()

    def outcome_of(self, status: int, text: str) -> Outcome:
        if status != 200:
            return Outcome.ERROR if '"error"' in text else Outcome.NO_REPLY
        if _ERROR_EVENTS[self.route].search(text):
            return Outcome.ERROR
        own_words = re.findall("<(.+?)>", text) == [f"{self.id}:{n}" for n in range(TOKENS)]
        finished = not self.streamed or text.endswith(_LAST_EVENTS[self.route])
        return Outcome.WHOLE if own_words and finished else Outcome.NO_REPLY

    def __str__(self) -> str:
        kind = f"{'streamed ' * self.streamed}{self.route}"
        return f"{self.id} ({kind}, {self.server}, {self.ended - self.began:.1f} s): {self.reply}"


@dataclass
class Death:
    """An engine that was frozen or killed."""

    server: str
    engine: int
    began: float = field(default_factory=time.monotonic)
    gone: float = inf
    """When its server's process was seen to have ended."""

    def explains(self, request: Request, taken_by: int | None) -> bool:
        """Whether the request was this engine's, or was on the wire as its server ended."""
        if request.server != self.server or request.ended < self.began:
            return False
        if taken_by is None:
            return request.began < self.gone and "server-hung-up" in request.reply
        return taken_by == self.engine


def unexplained(
    failed: Iterable[Request], deaths: list[Death], takers: dict[str, int]
) -> Iterator[Request]:
    """List the failures that no death explains. `takers` gives each request's engine, by its id.

    A death explains only one for each client, since the next must be held and served.
    """
    explained = set()
    for request in failed:
        causes = {
            (death.engine, request.client)
            for death in deaths
            if death.explains(request, takers.get(request.id))
        }
        if causes <= explained:
            yield request
        explained |= causes


def repeated(ids: Iterable[str]) -> list[str]:
    return [each for each, times in Counter(ids).items() if times > 1]


@contextmanager
def stalled_reader(port: int, request: Request) -> Iterator[socket.socket]:
    """Ask for a stream of 16 MiB, and read only its status."""
    with _connection(port) as client:
        client.sendall(_on_the_wire(request.body(max_tokens=16, padding=2**20)))
        status = client.recv(12)
        assert status == b"HTTP/1.1 200", f"The reader that was to stall got {status!r}."
        yield client


@contextmanager
def stalled_sender(port: int, request: Request) -> Iterator[socket.socket]:
    """Send all of a request but its end."""
    with _connection(port) as client:
        client.sendall(_on_the_wire(request.body())[:-10])
        yield client


def is_cut_off(client: socket.socket) -> bool:
    poll = select.poll()
    poll.register(client, select.POLLRDHUP)
    return bool(poll.poll(0))


def is_answered(client: socket.socket) -> bool:
    return bool(select.select([client], [], [], 0)[0])


def _connection(port: int) -> socket.socket:
    return socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS)


def _on_the_wire(body: dict[str, object]) -> bytes:
    text = json.dumps(body)
    head = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(text)}\r\n\r\n"
    return (head + text).encode()
