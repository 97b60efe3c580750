"""Carrying out the decisions: holding and releasing requests, and running operations."""

import asyncio
import logging
import time
from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from math import inf
from operator import countOf

from modelctl.errors import DoesNotFit, ModelctlError, NotReady
from modelctl.plugin.gate_files import TURNED_AWAY
from modelctl.router import decisions, pools
from modelctl.router.api import RETRY_AFTER_SECONDS, Refusal
from modelctl.router.backend import Backend
from modelctl.router.callers import Keyring
from modelctl.router.catalog import Entry
from modelctl.router.decisions import Refuse, Release, Run
from modelctl.router.limits import KeyLimits
from modelctl.router.lines import Line
from modelctl.router.metering import Meter
from modelctl.router.pools import Affinity, Member
from modelctl.router.settings import Settings
from modelctl.router.state import BackendState, EvictionPlan, Operation, State
from modelctl.router.watcher import Watcher, why_kept
from modelctl.wording import counted, size

log = logging.getLogger(__name__)

_SMALL_BYTES = 2**16
"""A body this small costs no more than its connection, so large ones cannot crowd it out."""


@dataclass(eq=False)
class Ticket:
    """A request's place in line, which it keeps if a gate turns it away."""

    servers: list[str]
    """Those that may still take it."""
    size: int
    caller: str = ""
    marks: Sequence[int] = ()
    """Those of its prompt's prefixes, in a pool."""
    may_wait: bool = True
    server: str = ""
    """The one that it waits for, or is sent to."""
    arrived: float = field(default_factory=time.monotonic)
    outcome: "asyncio.Future[Refusal | None]" = field(init=False)
    """None lets it go."""


_FULL = "too-many-held"
_PASSED_OVER = Refusal(503, "passed-over", "Another member of the pool can serve sooner.")


class Queue:
    """The held requests of all servers, in order of arrival."""

    def __init__(self) -> None:
        self.tickets: list[Ticket] = []

    def add(self, ticket: Ticket) -> None:
        ticket.outcome = asyncio.get_running_loop().create_future()
        insort(self.tickets, ticket, key=lambda each: each.arrived)

    def of(self, server: str) -> list[Ticket]:
        return [ticket for ticket in self.tickets if ticket.server == server]

    def settle(self, server: str, arrived_by: float, outcome: Refusal | None) -> int:
        """Let go or refuse a server's requests that arrived by then, and count them."""
        settled = [ticket for ticket in self.of(server) if ticket.arrived <= arrived_by]
        for ticket in settled:
            ticket.outcome.set_result(outcome)
        self.tickets = [ticket for ticket in self.tickets if not ticket.outcome.done()]
        return len(settled)

    def shed(self, settings: Settings) -> Ticket | None:
        """Past a limit, refuse the latest request of whoever has the most here, and return it."""
        is_too_many = len(self.tickets) > settings.max_held
        if is_too_many:
            limit = counted(settings.max_held, "request")
        elif sum(ticket.size for ticket in self.tickets) > settings.max_held_bytes:
            limit = f"{size(settings.max_held_bytes)} of requests"
        else:
            return None
        shares = Counter[str]()
        for ticket in self.tickets:
            shares[ticket.caller] += 1 if is_too_many else ticket.size
        refused = max(reversed(self.tickets), key=lambda ticket: shares[ticket.caller])
        refused.outcome.set_result(_full(limit))
        self.tickets.remove(refused)
        return refused


class Uploads:
    """The memory of large bodies, from their first bytes until their server answers."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._sizes: dict[object, int] = {}
        self._senders: dict[object, str] = {}

    def grow(self, body: object, sender: str, length: int) -> None:
        """Count a body, and refuse it past the limit. A sender's only one is always taken."""
        if length > _SMALL_BYTES:
            self._sizes[body], self._senders[body] = length, sender
            is_full = sum(self._sizes.values()) > self._limit
            if is_full and countOf(self._senders.values(), sender) > 1:
                raise _full(f"{size(self._limit)} of requests")

    def release(self, body: object) -> None:
        if self._sizes.pop(body, None):
            del self._senders[body]


class Dispatcher:
    """Owns the state of every backend. `backend_for` makes the backend of a new entry."""

    def __init__(self, settings: Settings, backend_for: Callable[[Entry], Backend]) -> None:
        self.settings = settings
        self.states: dict[str, BackendState] = {}
        self.queue, self.uploads = Queue(), Uploads(settings.max_held_bytes)
        self.watcher = Watcher(self.states, backend_for, self._advance)
        self.meter, self.affinity = Meter(), Affinity()
        self.keyring = Keyring(lambda: self.watcher.members)
        self.limits = KeyLimits(self.meter.tokens_today)
        self.lines = defaultdict[str, Line](Line)
        self._operations: set[asyncio.Task[None]] = set()

    async def begin(self, ticket: Ticket, on_hold: Callable[[], None]) -> None:
        """Choose the request's server, and wait until it may be sent there.

        Until `finish`, the router won't stop that server. A pool refuses only once each member has.
        """
        first_refusal = None
        while True:
            name = ticket.server = self._choose(ticket)
            state = self.states[name]
            if not ticket.may_wait and self.states_of([name])[name] != "ready":
                raise Refusal(503, "not-ready", TURNED_AWAY, 1)
            if state.serves and not self.queue.tickets:  # so there is nothing to decide
                self.states[name] = state.sent(1)
                break
            if (refusal := await self._hold(ticket, on_hold)) is None:
                break
            if refusal is not _PASSED_OVER:
                first_refusal = first_refusal or refusal
                ticket.servers = [other for other in ticket.servers if other != name]
                if not ticket.servers or refusal.code == _FULL:
                    raise first_refusal
        if ticket.marks or len(ticket.servers) > 1:
            self.affinity.note(ticket.marks, name)

    def states_of(self, names: Iterable[str]) -> dict[str, str]:
        """Tell these servers' states in a client's words, such as ready, asleep or draining."""
        now = time.monotonic()
        yielding = decisions.yielding_now(self.states, now) if self.queue.tickets else ()
        return {
            name: pools.state_of(self.states[name], now, yielding=name in yielding)
            for name in names
            if name in self.states
        }

    def watches_any(self, names: Iterable[str]) -> bool:
        """Tell whether one of these servers is ready or waited for, and so is often looked at."""
        for name in names:
            if (state := self.states[name]).state is State.READY or state.waiting_since is not None:
                return True
        return False

    def skip(self, ticket: Ticket) -> bool:
        """Rule out a request's server if another of its pool is ready, and tell whether one is."""
        others = [name for name in ticket.servers if name != ticket.server]
        if is_ready := "ready" in self.states_of(others).values():
            ticket.servers = others
        return is_ready

    def has_other_way(self, ticket: Ticket) -> bool:
        """Tell whether a request should come back, if its server is not as ready as it seemed."""
        seems_ready = self.states[ticket.server].reported == "ready"
        return not ticket.may_wait or (len(ticket.servers) > 1 and seems_ready)

    def turned_away(self, name: str) -> None:
        self.states[name] = self.states[name].turned_away()

    def finish(self, name: str) -> None:
        self.states[name] = self.states[name].answered(time.monotonic())
        if self.queue.tickets:  # only they can be waiting for a request to end
            self._advance()

    def is_held_up_by(self, name: str, seconds: float) -> bool:
        return decisions.is_held_up_by(name, seconds, self.states)

    def _choose(self, ticket: Ticket) -> str:
        ticket.servers = [name for name in ticket.servers if name in self.states]
        if not ticket.servers:
            raise Refusal(404, "model_not_found", "That server has been removed.")
        if len(ticket.servers) == 1:
            return ticket.servers[0]
        home = self.affinity.home(ticket.marks)
        is_free = home in ticket.servers and self._load(home) < pools.BUSIER_MARGIN
        if home and is_free and self.states_of([home])[home] == "ready":  # none can be better
            return home
        members = [
            Member(name, state, self._load(name), self.affinity.newcomers(name))
            for name, state in self.states_of(ticket.servers).items()
        ]
        return pools.choose(members, home)

    def _load(self, name: str) -> int:
        return self.states[name].in_flight + len(self.queue.of(name))

    def _pass_over(self) -> None:
        """Have held requests choose again, where another member can now serve sooner."""
        pooled = [ticket for ticket in self.queue.tickets if len(ticket.servers) > 1]
        states = self.states_of(self.states) if pooled else {}
        ranks = {name: pools.rank(state) for name, state in states.items()}
        for ticket in pooled:
            if any(ranks.get(name, inf) < ranks[ticket.server] for name in ticket.servers):
                ticket.outcome.set_result(_PASSED_OVER)
                self.queue.tickets.remove(ticket)
                self._note_queue(ticket.server)

    async def _hold(self, ticket: Ticket, on_hold: Callable[[], None]) -> Refusal | None:
        """Wait for a server, and return any reason why it will not take the request."""
        name = ticket.server
        self.queue.add(ticket)
        self._note_queue(name)
        self._advance()
        while refused := self.queue.shed(self.settings):
            self._note_queue(refused.server)
            self._advance()
        try:
            if not ticket.outcome.done():
                self.watcher.hurry(name)
                on_hold()
                remaining = ticket.arrived + self.settings.max_wait_seconds - time.monotonic()
                await asyncio.wait([ticket.outcome], timeout=remaining)
            if not ticket.outcome.done():
                message = f"{name} was not ready in {self.settings.max_wait}, the router's limit."
                message = " ".join([message, *self._obstacles(name)])
                log.info("%s", message)
                raise Refusal(503, "held-too-long", message, RETRY_AFTER_SECONDS)
        except BaseException:
            if not ticket.outcome.done():
                self.queue.tickets.remove(ticket)
                self._note_queue(name)
                self._advance()
            elif ticket.outcome.result() is None:  # its client hung up as it was released
                self.finish(name)
            raise
        return ticket.outcome.result()

    def _advance(self) -> None:
        self._pass_over()  # first, so that nothing is woken for a request that need not wait
        now = time.monotonic()
        while action := decisions.next_action(self.states, now):
            match action:
                case Release(name):
                    count = self.queue.settle(name, inf, None)
                    self.states[name] = self.states[name].sent(count)
                case Refuse(name, arrived_by):
                    refusal = self._refusal(self.states[name], now)
                    count = self.queue.settle(name, arrived_by, refusal)
                    log.info("Refused %s for %s: %s", counted(count, "request"), name, refusal.code)
                case Run():
                    self.states.update(decisions.began(action, self.states))
                    task = asyncio.create_task(self._operate(action))
                    self._operations.add(task)
                    task.add_done_callback(self._operations.discard)
            self._note_queue(action.name)
            self._pass_over()

    def _note_queue(self, name: str) -> None:
        arrivals = (ticket.arrived for ticket in self.queue.tickets if ticket.server == name)
        self.states[name] = self.states[name].waited_for(next(arrivals, None))

    def _obstacles(self, name: str) -> Iterator[str]:
        """Say what a server's requests are waiting for."""
        if hang := self.watcher.backend(name).hang:
            yield hang
        for other in decisions.in_the_way_of(name, self.states):
            busy = f", which is answering {counted(other.in_flight, 'request')}"
            yield f"It waits for the room of {other.name}{busy if other.in_flight else ''}."
            if hang := self.watcher.backend(other.name).hang:
                yield hang

    def _refusal(self, backend: BackendState, now: float) -> Refusal:
        name, entry = backend.name, self.watcher.entries.get(backend.name)
        if entry is None:
            return Refusal(404, "model_not_found", f"The server {name} has been removed.")
        if backend.cause and (backend.on_demand or backend.state is State.FAILED):
            pause = backend.retry_at - now
            refusal = Refusal.caused_by(backend.cause, pause if pause > 0 else None)
            if backend.cause.code in (DoesNotFit.code, "port-taken"):
                kept = (each.name for each in self.states.values() if each.keeps_responses)
                refusal.message = "\n".join([refusal.message, *map(why_kept, kept)])
            return refusal
        message = f"{name} is stopped, and is not on demand."
        stopped = NotReady(message, f"Start it: modelctl start {name}")
        return Refusal.caused_by(entry.problem or stopped)

    async def _operate(self, run: Run) -> None:
        result: EvictionPlan | ModelctlError | None
        log.info("%s", _described(run))
        try:
            result = await self._run(run)
        except Exception as error:  # whatever it is, those who wait must be told
            result = error if isinstance(error, ModelctlError) else ModelctlError(str(error))
            # Not the message: it can quote the server's log, and that can quote a prompt.
            log.warning("%s: failed (%s)", _described(run), result.code)
        self.states.update(decisions.ended(run, result, self.states, time.monotonic()))
        self._advance()

    async def _run(self, run: Run) -> EvictionPlan | None:
        backend = self.watcher.managed(run.name)
        if run.operation in (Operation.PLAN, Operation.START) and await backend.lacks_weights():
            # It steps out of the line meanwhile, so that other servers can wake.
            log.info("Downloading the model of %s", run.name)
            self.states.update(decisions.began(Run(run.name, Operation.DOWNLOAD), self.states))
            self._advance()
            await backend.download()
            return None
        if run.operation is Operation.PLAN:
            before = dict(self.states)
            victims = await backend.victims(decisions.evictable(before))
            return decisions.room_without(victims, before)
        try:
            if run.operation is Operation.START:
                await backend.wake()
            else:
                self.watcher.managed(run.waker or run.name).require_space()
                await backend.stop(drain=run.operation is Operation.EVICT)
        finally:
            self.watcher.read_catalog()  # a start saves the port that it chose
            await self.watcher.look(run.name)
        return None


def _full(limit: str) -> Refusal:
    message = f"The router holds no more than {limit}, and is full."
    return Refusal(503, _FULL, message, RETRY_AFTER_SECONDS)


def _described(run: Run) -> str:
    return {
        Operation.PLAN: f"Planning room for {run.name}",
        Operation.START: f"Waking {run.name}",
        Operation.EVICT: f"Stopping {run.name} to make room for {run.waker}",
        Operation.STOP_IDLE: f"Stopping {run.name}, which is idle",
    }[run.operation]
