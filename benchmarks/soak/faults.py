"""The faults of a soak, the order that a seed gives them, and the bound on each recovery."""

import random
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from threading import Event, Thread

import httpx
import psutil

from benchmarks.soak import clients
from benchmarks.soak.clients import MESSAGES, Death, Outcome, Request
from benchmarks.soak.machine import HANG_SECONDS, Machine
from tests.router.fleet import CHAT
from tests.support.processes import is_alive, wait_until

CLIENTS = 8
ROUND_SECONDS = 240
FULL_DISK_SECONDS = 20

# The manual's figures. They are not imported, so that a change to the code cannot move them.
NOTICED_SECONDS = HANG_SECONDS + 3 * HANG_SECONDS // 10
RESTART_SECONDS = 5
STALLED_READER_SECONDS = 10
STALLED_SENDER_SECONDS = 15
MOST_RESTARTS = 4

SLACK_SECONDS = 5
"""Added to each of those, for looking at intervals on a busy machine."""

LOAD_SECONDS = 30
"""For planning, stopping a neighbour and loading the stand-in, on which the manual is silent."""

OVERTIME_SECONDS = 45
"""How long a recovery is awaited past its bound, before the soak is given up."""


class Soak:
    """Clients at work on a machine, and the faults to give it. Each returns once it is over."""

    def __init__(self, machine: Machine, seed: int) -> None:
        self.machine, self.seed = machine, seed
        self.awake, self.asleep = machine.on_demand
        self.requests: list[Request] = []
        self.deaths: list[Death] = []
        self.recoveries: defaultdict[tuple[str, float], list[float]] = defaultdict(list)
        self._restarts: Counter[str] = Counter()
        self._numbers = count()

    @contextmanager
    def clients_at_work(self) -> Iterator[None]:
        done = Event()
        threads = [Thread(target=self._client, args=(n, done), daemon=True) for n in range(CLIENTS)]
        for thread in threads:
            thread.start()
        try:
            wait_until(self._serves(self.awake), 2 * LOAD_SECONDS, "the first wake")
            yield
        finally:
            done.set()
            deadline = time.monotonic() + LOAD_SECONDS
            for thread in threads:
                thread.join(deadline - time.monotonic())

    def frozen_engine(self, name: str) -> None:
        self._freeze(name)
        self._await_restart("Frozen engine", name)

    def frozen_engine_in_the_way(self, name: str) -> None:
        self._freeze(name, meanwhile=self._swap)
        bound = RESTART_SECONDS + 2 * LOAD_SECONDS  # it may load again, only to be stopped
        self._within("Frozen engine: its rival then serves", bound, self._serves(self.awake))

    def killed_engine(self, name: str) -> None:
        self._kill(name)
        self._await_restart("Killed engine", name)

    def killed_engine_on_a_full_disk(self, name: str) -> None:
        with self.machine.disk_full():
            self._kill(name)
            self._await_restart("Killed engine, full disk", name)

    def stalled_reader(self, name: str) -> None:
        with self._stalled(clients.stalled_reader, name) as reader:
            self._swap()
            bound = STALLED_READER_SECONDS + SLACK_SECONDS
            self._within("Stalled reader: cut off", bound, lambda: clients.is_cut_off(reader))
            self._within("Stalled reader: a rival serves", LOAD_SECONDS, self._serves(self.awake))

    def stalled_sender(self, name: str) -> None:
        with self._stalled(clients.stalled_sender, name) as sender:
            bound = STALLED_SENDER_SECONDS + SLACK_SECONDS
            self._within("Stalled sender: refused", bound, lambda: clients.is_answered(sender))
            status = sender.recv(12)
        assert status == b"HTTP/1.1 408", f"A stalled sender got {status!r}."

    def full_disk(self, name: str) -> None:
        """The clients keep to what runs, and one more asks for the server that sleeps."""
        process, _ = self.machine.processes_of(name)
        request = Request("waker", next(self._numbers), self.asleep)
        with self.machine.disk_full():
            self.machine.fleet.background.submit(request.send, self.machine.fleet.http)
            self._within("Full disk: a wake is refused", LOAD_SECONDS, lambda: _is_over(request))
            says_why = request.outcome is Outcome.ERROR and "No space left" in request.reply
            assert says_why, f"A wake on a full disk did not name the cause: {request}"
            time.sleep(FULL_DISK_SECONDS)
            assert is_alive(process), f"{name} was stopped on a full disk."
        self._swap()
        self._within("Full disk: a wake, once freed", LOAD_SECONDS, self._serves(self.awake))

    def router_restart(self, name: str) -> None:
        """A stalled reader and a stalled sender hold on to the old router."""
        old = self.machine.router()
        with (
            self._stalled(clients.stalled_reader, name),
            self._stalled(clients.stalled_sender, name),
        ):
            began = time.monotonic()
            restart = self.machine.fleet.background.submit(
                self.machine.home.run, "router", "restart"
            )
            self._within("Router restart: done", LOAD_SECONDS, restart.done)
            restart.result()
            assert self.machine.router() != old, "`router restart` left the old router in place."
            bound = STALLED_SENDER_SECONDS + SLACK_SECONDS
            self._within("Router restart: old one gone", bound, lambda: not is_alive(old), began)

    def spare_the_restart_limit(self) -> None:
        """Swap before the on-demand server would meet it, since a wake begins the count anew."""
        if self._restarts[self.awake] >= MOST_RESTARTS:
            self._swap()
            wait_until(self._serves(self.awake), 2 * LOAD_SECONDS, "a swap")

    def _client(self, number: int, done: Event) -> None:
        """Every pairing of server, API and streaming has one client."""
        pauses = random.Random(f"{self.seed} {number}")
        route, streamed = (CHAT, MESSAGES)[number // 2 % 2], number % 2 == 1
        with httpx.Client(base_url=self.machine.fleet.url, trust_env=False) as http:
            while not done.wait(pauses.uniform(0.2, 0.6)):
                name = self.machine.steady if number < CLIENTS / 2 else self.awake
                request = Request(f"client{number}", next(self._numbers), name, route, streamed)
                self.requests.append(request)
                request.send(http)

    def _swap(self) -> None:
        """Turn the on-demand clients to the server that sleeps."""
        self.awake, self.asleep = self.asleep, self.awake
        self._restarts[self.awake] = 0

    def _freeze(self, name: str, meanwhile: Callable[[], None] = lambda: None) -> None:
        process, engine = self.machine.processes_of(name)
        death = self._note_death(name, engine)
        engine.suspend()
        time.sleep(2)  # until its clients are all stuck
        stuck = [each for each in self.requests if each.server == name and not _is_over(each)]
        assert stuck, f"No request was on {name} when it froze."
        meanwhile()
        if name != self.awake and name != self.machine.steady:
            self._ask(self.awake)  # since the clients are stuck
        bound = NOTICED_SECONDS + SLACK_SECONDS
        self._within(
            "Frozen engine: clients told", bound, lambda: any(map(_is_over, stuck)), death.began
        )
        self._await_end("Frozen engine: processes ended", death, [process, engine])

    def _kill(self, name: str) -> None:
        process, engine = self.machine.processes_of(name)
        death = self._note_death(name, engine)
        engine.kill()
        self._await_end("Killed engine: processes ended", death, [process])

    def _note_death(self, name: str, engine: psutil.Process) -> Death:
        self._restarts[name] += 1
        self.deaths.append(death := Death(name, engine.pid))
        return death

    def _await_end(self, what: str, death: Death, processes: list[psutil.Process]) -> None:
        self._within(what, 2 * SLACK_SECONDS, lambda: not any(map(is_alive, processes)))
        death.gone = time.monotonic()

    def _await_restart(self, fault: str, name: str) -> None:
        self._within(f"{fault}: serves again", RESTART_SECONDS + LOAD_SECONDS, self._serves(name))

    def _ask(self, name: str) -> None:
        self.requests.append(request := Request("waker", next(self._numbers), name))
        self.machine.fleet.background.submit(request.send, self.machine.fleet.http)

    def _stalled(self, kind, name: str):
        request = Request("staller", next(self._numbers), name, streamed=True)
        return kind(self.machine.fleet.port, request)

    def _serves(self, name: str) -> Callable[[], bool]:
        """Make a test of whether a server has answered a request whole, from now on."""
        now = time.monotonic()
        watched = len(self.requests)
        waiting = [each for each in self.requests if each.ended > now]
        return lambda: any(
            each.server == name and each.outcome is Outcome.WHOLE
            for each in waiting + self.requests[watched:]
        )

    def _within(
        self, what: str, bound: float, condition: Callable[[], bool], since: float | None = None
    ) -> None:
        """Time a recovery. One that is only late is recorded, and the soak goes on."""
        since = since or time.monotonic()
        try:
            while not condition():
                waited = time.monotonic() - since
                assert waited < bound + OVERTIME_SECONDS, f"Not seen in {waited:.0f} s: {what}."
                time.sleep(0.1)
        finally:
            self.recoveries[what, bound].append(time.monotonic() - since)


Fault = Callable[[Soak, str], None]
DEATHS = [Soak.frozen_engine, Soak.killed_engine, Soak.killed_engine_on_a_full_disk]
OTHERS = [Soak.frozen_engine_in_the_way, Soak.stalled_reader, Soak.stalled_sender, Soak.full_disk]


def schedule(seed: int, seconds: float) -> list[tuple[Fault, bool]]:
    """List the faults, each with whether it is the steady server's. A round has one of each kind.

    The router and the steady server restart only in the first half, or that would hide a leak.
    """
    chance, rounds = random.Random(seed), max(int(seconds / ROUND_SECONDS), 1)
    kinds = DEATHS + OTHERS
    faults = [fault for _ in range(rounds) for fault in chance.sample(kinds, len(kinds))]
    half = (len(faults) + rounds) // 2
    for inserted in range(rounds):
        faults.insert(chance.randint(0, half - rounds + inserted), Soak.router_restart)
    early = [place for place in range(half) if faults[place] in DEATHS]
    steady = chance.sample(early, min(len(early), MOST_RESTARTS))
    return [(fault, place in steady) for place, fault in enumerate(faults)]


def _is_over(request: Request) -> bool:
    return request.ended <= time.monotonic()
