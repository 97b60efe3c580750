"""The checks that stand between a command and other people's requests. Unknown is never idle."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from modelctl.client import PROBE_SECONDS, ProbeError, WrongModel
from modelctl.errors import Busy, NotOurs, NotReady
from modelctl.runtimes.metrics import Load
from modelctl.servers import gate
from modelctl.servers.gate import ClosedGate
from modelctl.servers.live import record, sockets
from modelctl.servers.live.instance import Instance, pids_of
from modelctl.servers.locks import Progress
from modelctl.servers.operations.reporter import Reporter
from modelctl.wording import counted, duration

DRAIN_SECONDS = 600.0
GAUGE_LAG_SECONDS = 0.3
"""Gauges change when an engine step ends, so they show a request just after it has finished."""

STALL_SECONDS = 60.0
"""How long a drain may see no new token before the engine is asked whether it is alive."""

_POLL_SECONDS = 0.05
_LOCK_SECONDS = 10.0


class InUse(Busy):
    """A server has requests. The router may know whose they are."""

    def __init__(self, server: str, message: str, hint: str) -> None:
        super().__init__(message, hint)
        self.server = server


@dataclass(frozen=True)
class DrainOptions:
    """What a command may do about requests in flight: refuse, wait for them, or end them."""

    force: bool = False
    wait: bool = False
    timeout: float = DRAIN_SECONDS
    dry_run: bool = False

    @property
    def lock_timeout(self) -> float:
        return max(self.timeout, _LOCK_SECONDS) if self.wait else _LOCK_SECONDS


@dataclass
class Guard:
    """Refuses to disturb a server that is someone else's, busy, or of unknown load."""

    name: str
    options: DrainOptions
    reporter: Reporter
    overridden: bool = False

    def check_ownership(self) -> Instance:
        """Show that the endpoint is this server's. Nothing overrides this."""
        name, instance = self.name, Instance.of(self.name)
        launch = instance.launch if instance else record.read(name)
        if launch and launch.endpoint is None:
            raise NotReady(f"{name} is a headless rank.", "Clear the cache on its head.")
        endpoint = launch.endpoint if launch else None
        listeners = sockets.listeners(endpoint) if endpoint else set()
        if instance and instance.inner_port:  # its engine holds the host's port for it
            listeners = {instance.pid} if instance.listening() else set()
        if endpoint and (strangers := listeners - pids_of(name)):
            raise NotOurs(
                f"{endpoint.url} is served by {sockets.describe(strangers.pop())}, not by {name}.",
                f"Give {name} a port of its own: modelctl restart {name} --port PORT",
            )
        if not (instance and endpoint and listeners):
            state = "still starting" if instance else "not running"
            raise NotReady(f"{name} is {state}.", f"modelctl start {name}")
        self.reporter.passed(f"{endpoint.url} belongs to {name}'s processes")
        with self._unless_forced():
            self._check_model(instance)
        return instance

    def check_load(self) -> None:
        """Refuse a busy server without touching it, before the gate closes."""
        with self._unless_forced():
            instance = Instance.of(self.name)
            drain = instance and Drain(instance, None, self.options, self.reporter.progress)
            if not (drain and drain.can_lose_requests()):
                return
            if self.options.wait:
                load = drain.load()
                self.reporter.passed(f"{counted(load.running + load.waiting, 'request')} to drain")
            else:
                drain.until_idle()
                self.reporter.passed("no request is running or waiting")

    @contextmanager
    def emptied(self, *, stopping: bool) -> Iterator[None]:
        """Keep the server empty for the block. New requests are held, or turned away."""
        with ExitStack() as stack:
            instance = closed = None
            with self._unless_forced():
                instance = Instance.of(self.name)
                folder, pids = instance and instance.launch.gate, pids_of(self.name)
                if folder and gate.exists(Path(folder), pids):
                    closed = stack.enter_context(gate.closed(Path(folder), pids))
            if instance and stopping:
                self._warn_of_losses(instance, gated=closed is not None)
            if closed and self.options.wait:
                closed.turn_away()
            if instance and (self.options.wait or not self.options.force):
                with self._unless_forced():
                    Drain(instance, closed, self.options, self.reporter.progress).run()
            if closed and stopping:
                closed.turn_away()
            yield

    def _warn_of_losses(self, instance: Instance, *, gated: bool) -> None:
        launch = instance.launch
        if launch.endpoint is None or instance.listening() is False:
            return
        if not gated:
            self.reporter.warn(
                f"{self.name} has no gate, so a small race remains: "
                "a request that arrives just after the check can be lost."
            )
        if launch.runtime.stores_responses(launch.env):
            self.reporter.warn(
                f"{self.name} keeps stored responses in memory, so a stop loses them: "
                "clients can no longer fetch or continue them."
            )

    def _check_model(self, instance: Instance) -> None:
        with load_unknown(self.name):
            try:
                instance.launch.client.context_of(instance.launch.served_name)
            except WrongModel as error:
                message = f"The endpoint is not as launched: {error.message}."
                hint = f"Launch it afresh: modelctl restart {self.name}"
                raise NotOurs(message, hint, code=error.code) from None
        self.reporter.passed(f"it serves {instance.launch.served_name}")

    @contextmanager
    def _unless_forced(self) -> Iterator[None]:
        try:
            yield
        except Busy as refusal:
            if not self.options.force:
                raise
            if not self.overridden:
                self.reporter.warn(f"{refusal.message} Going on, because of --force.")
            self.overridden = True


@dataclass
class Drain:
    """Waits until a server has no request left, by its gauges and its gate."""

    instance: Instance
    gate: ClosedGate | None
    options: DrainOptions
    """With `force` a refusal would end the requests, so none comes before the timeout."""

    progress: Progress

    def run(self) -> None:
        """Return once nothing can be lost, or raise `Busy`."""
        launch = self.instance.launch
        with suppress(Busy) if self.options.wait and launch.endpoint else nullcontext():
            if not self.can_lose_requests():
                return
        self.until_idle()
        if launch.runtime.stores_responses(launch.env):
            # With no gate to count it, a background request takes a step to reach the gauges.
            time.sleep(1)
            self.until_idle()

    def until_idle(self) -> None:
        began = advanced = time.monotonic()
        previous, wait, force = None, self.options.wait, self.options.force
        timeout = self.options.timeout if wait else GAUGE_LAG_SECONDS
        while True:
            # The gate first: once it has drained, the gauges can only miss what it never saw.
            drained = self.gate is None or self.gate.drained()
            try:
                load = self.load()
            except Busy:
                if self.instance.listening() is False:
                    return
                worth_waiting = not drained or (force and self.gate is None)
                if not (wait and worth_waiting) or time.monotonic() - began >= timeout:
                    raise
                load = None
            if drained and load and not load.running and not load.waiting:
                return
            now = time.monotonic()
            if load != previous:
                previous, advanced = load, now
            if now - began >= timeout:
                self._check_engine()
                raise self._busy(load)
            if now - advanced >= STALL_SECONDS:
                with suppress(Busy):
                    if not self.can_lose_requests():
                        return
                if not force:
                    self._check_engine()
                advanced = now
            self.progress(f"Draining: {_described(load)} ({duration(now - began)})")
            time.sleep(_POLL_SECONDS if now - began < 2 else 5 * _POLL_SECONDS)

    def can_lose_requests(self) -> bool:
        launch = self.instance.launch
        if self.instance.listening() is False:
            return False
        if launch.endpoint is None:
            raise Busy(
                f"{launch.name} is a rank of a running server, whose load only its head knows.",
                "Stop the head first, or add --force.",
                code="load-unknown",
            )
        # 503 here is the runtime's own word that its engine is dead.
        with load_unknown(launch.name):
            return launch.client.send("GET", launch.runtime.health_path).status != 503

    def load(self) -> Load:
        with load_unknown(self.instance.name):
            return self.instance.require_load()

    def _check_engine(self) -> None:
        """Tell a hung engine from a busy one, since their gauges look alike."""
        if not self.instance.is_hung(PROBE_SECONDS):
            return
        raise Busy(
            f"{self.instance.name}'s engine seems hung: it holds requests, "
            f"and took no step in {PROBE_SECONDS:g} s.",
            "Waiting is unlikely to help. Add --force to end those requests.",
            code="hung",
        )

    def _busy(self, load: Load | None) -> Busy:
        name = self.instance.name
        what = f"{name} is busy: {_described(load)}"
        if self.options.wait:
            message = f"{what} after {duration(self.options.timeout)}."
            return InUse(name, message, "Raise --timeout, or add --force to end those requests.")
        hint = "Add --wait to let them finish first, or --force to end them."
        return InUse(name, f"{what}.", hint)


@contextmanager
def load_unknown(name: str) -> Iterator[None]:
    """Turn a probe that fails into a refusal."""
    try:
        yield
    except ProbeError as error:
        hint = "Add --force to go on at the risk of ending requests."
        raise Busy(
            f"{name}'s load is unknown: {error.message}.", hint, code="load-unknown"
        ) from None


def _described(load: Load | None) -> str:
    if load is None:
        return "its gauges cannot be read"
    if load.running or load.waiting:
        return f"{counted(load.running, 'request')} running, {load.waiting:,} waiting"
    return "a request is still arriving, being sent, or running in the background"
