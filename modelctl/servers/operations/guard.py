"""The checks that stand between a command and other people's requests."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from modelctl.errors import Busy, NotOurs, NotReady
from modelctl.runtimes.metrics import Load
from modelctl.servers import gate
from modelctl.servers.live import sockets
from modelctl.servers.live.client import PROBE_SECONDS, Client, ProbeError, WrongModel
from modelctl.servers.live.instance import Instance, pids_of
from modelctl.servers.live.record import Launch
from modelctl.servers.operations.outcome import Observer
from modelctl.wording import counted, duration

DRAIN_SECONDS = 600.0
GAUGE_LAG_SECONDS = 0.3
"""Gauges change when an engine step ends, so they show a request just after it has finished."""

STALL_SECONDS = 60.0
"""How long a drain may see no new token before the engine is asked whether it is alive."""

_POLL_SECONDS = 0.05
_LOCK_SECONDS = 10.0


@dataclass(frozen=True)
class DrainOptions:
    force: bool = False
    wait: bool = False
    timeout: float = DRAIN_SECONDS
    dry_run: bool = False

    @property
    def lock_timeout(self) -> float:
        return max(self.timeout, _LOCK_SECONDS) if self.wait else _LOCK_SECONDS


@dataclass
class Guard:
    launch: Launch
    drain: DrainOptions
    observer: Observer
    overridden: bool = False

    def check_ownership(self) -> None:
        """Nothing overrides this: the gauges of someone else's server say nothing about ours."""
        name, endpoint = self.launch.name, self.launch.endpoint
        if endpoint is None:
            raise NotReady(f"{name} is a headless rank.", "Clear the cache on its head.")
        listeners = sockets.listeners(endpoint)
        if strangers := listeners - pids_of(name):
            raise NotOurs(
                f"{endpoint.url} is served by {sockets.describe(strangers.pop())}, not by {name}.",
                f"Give {name} a port of its own: modelctl restart {name} --port PORT",
            )
        if not listeners:
            loading = Instance.of(name)
            state = "still starting" if loading else "not running"
            raise NotReady(f"{name} is {state}.", f"modelctl start {name}")
        self.observer.passed(f"{endpoint.url} belongs to {name}'s processes")
        with self._unless_forced():
            self._check_model()

    def check_load(self) -> None:
        """The read-only check. It touches nothing, so it comes before the gate closes."""
        with self._unless_forced():
            if not self._can_lose_requests():
                return
            if self.drain.wait:
                load = self._load()
                self.observer.passed(f"{counted(load.running + load.waiting, 'request')} to drain")
            else:
                self._until_idle(None, GAUGE_LAG_SECONDS)
                self.observer.passed("no request is running or waiting")

    @contextmanager
    def emptied(self, *, stopping: bool) -> Iterator[None]:
        """Inside, no request is in flight and none can start.

        New requests are held, or get a 503 once a drain or a stop has begun.
        """
        with self._closed_gate() as closed:
            if closed is None and stopping and self.launch.endpoint and self._listening():
                self.observer.warn(
                    f"{self.launch.name} has no gate, so a small race remains: "
                    "a request that arrives just after the check can be lost."
                )
            if closed and self.drain.wait:
                closed.turn_away()
            if self.drain.wait or not self.drain.force:
                with self._unless_forced():
                    self._drain(closed)
            if closed and stopping:
                closed.turn_away()
            yield

    def _drain(self, closed: gate.ClosedGate | None) -> None:
        if not self._can_lose_requests():
            return
        timeout = self.drain.timeout if self.drain.wait else GAUGE_LAG_SECONDS
        self._until_idle(closed, timeout)
        if self.launch.env.get("VLLM_ENABLE_RESPONSES_API_STORE", "0") != "0":
            # A background request outlives its connection, and takes a step to reach the gauges.
            time.sleep(1)
            self._until_idle(closed, timeout)

    def _until_idle(self, closed: gate.ClosedGate | None, timeout: float) -> None:
        began = advanced = time.monotonic()
        previous = None
        while True:
            # The gate first: once it has drained, the gauges can only miss what it never saw.
            drained = closed is None or closed.drained()
            load = self._load()
            if drained and not load.running and not load.waiting:
                return
            now = time.monotonic()
            if load != previous:
                previous, advanced = load, now
            if now - began >= timeout:
                self._check_engine()
                raise self._busy(load)
            if now - advanced >= STALL_SECONDS:
                self._check_engine()
                advanced = now
            self.observer.progress(f"Draining: {_described(load)} ({duration(now - began)})")
            time.sleep(_POLL_SECONDS if now - began < 2 else 5 * _POLL_SECONDS)

    def _can_lose_requests(self) -> bool:
        launch = self.launch
        if not self._listening():
            return False
        if launch.endpoint is None:
            raise Busy(
                f"{launch.name} is a rank of a running server, whose load only its head knows.",
                "Stop the head first, or add --force.",
                code="load-unknown",
            )
        # 503 here is the runtime's own word that its engine is dead.
        with self._load_unknown():
            return Client(launch).send("GET", launch.runtime.health_path).status != 503

    def _listening(self) -> bool:
        instance = Instance.of(self.launch.name)
        return instance is not None and instance.listening() is not False

    def _check_model(self) -> None:
        with self._load_unknown():
            try:
                Client(self.launch).served_model()
            except WrongModel as error:
                message = f"The endpoint is not as launched: {error.message}."
                hint = f"Launch it afresh: modelctl restart {self.launch.name}"
                raise NotOurs(message, hint, code=error.code) from None
        self.observer.passed(f"it serves {self.launch.served_name}")

    def _load(self) -> Load:
        with self._load_unknown():
            load = self.launch.runtime.load(Client(self.launch).metrics())
            if load is None:
                raise ProbeError("/metrics has no request gauges")
        return load

    def _check_engine(self) -> None:
        """Frozen gauges look just like busy ones, so ask the engine itself."""
        path = self.launch.runtime.engine_probe_path
        if path is None:
            return
        try:
            client = Client(self.launch, PROBE_SECONDS + 1)
            reply = client.send("GET", path.format(seconds=PROBE_SECONDS))
            if reply.status != 503 or "sleeping" in reply.text:
                return
        except ProbeError:
            pass
        raise Busy(
            f"{self.launch.name}'s engine seems hung: it holds requests, "
            f"and took no step in {PROBE_SECONDS:g} s.",
            "Waiting is unlikely to help. Add --force to end those requests.",
            code="hung",
        )

    def _busy(self, load: Load) -> Busy:
        what = f"{self.launch.name} is busy: {_described(load)}"
        if self.drain.wait:
            message = f"{what} after {duration(self.drain.timeout)}."
            return Busy(message, "Raise --timeout, or add --force to end those requests.")
        return Busy(f"{what}.", "Add --wait to let them finish first, or --force to end them.")

    @contextmanager
    def _closed_gate(self) -> Iterator[gate.ClosedGate | None]:
        folder = self.launch.gate
        with ExitStack() as stack:
            closed = None
            if folder and gate.exists(Path(folder)):
                with self._unless_forced():
                    closed = stack.enter_context(gate.closed(Path(folder)))
            yield closed

    @contextmanager
    def _load_unknown(self) -> Iterator[None]:
        try:
            yield
        except ProbeError as error:
            message = f"{self.launch.name}'s load is unknown: {error.message}."
            hint = "Add --force to go on at the risk of ending requests."
            raise Busy(message, hint, code="load-unknown") from None

    @contextmanager
    def _unless_forced(self) -> Iterator[None]:
        try:
            yield
        except Busy as refusal:
            if not self.drain.force:
                raise
            if not self.overridden:
                self.observer.warn(f"{refusal.message} Going on, because of --force.")
            self.overridden = True


def _described(load: Load) -> str:
    if load.running or load.waiting:
        return f"{counted(load.running, 'request')} running, {load.waiting:,} waiting"
    return "a request is still arriving or being sent"
