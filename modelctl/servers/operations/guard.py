"""The checks that stand between a command and other people's requests."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from modelctl.errors import Busy, NotOurs, NotReady
from modelctl.servers import gate
from modelctl.servers.live import record, sockets
from modelctl.servers.live.client import Client, WrongModel
from modelctl.servers.live.instance import Instance, pids_of
from modelctl.servers.operations.drain import Drain, load_unknown
from modelctl.servers.operations.outcome import Observer
from modelctl.wording import counted

DRAIN_SECONDS = 600.0
GAUGE_LAG_SECONDS = 0.3
"""Gauges change when an engine step ends, so they show a request just after it has finished."""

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
    name: str
    options: DrainOptions
    observer: Observer
    overridden: bool = False

    def check_ownership(self) -> Instance:
        """Show that the endpoint is this server's. Nothing overrides this."""
        name, instance = self.name, Instance.of(self.name)
        launch = instance.launch if instance else record.read(name)
        if launch and launch.endpoint is None:
            raise NotReady(f"{name} is a headless rank.", "Clear the cache on its head.")
        endpoint = launch.endpoint if launch else None
        listeners = sockets.listeners(endpoint) if endpoint else set()
        if endpoint and (strangers := listeners - pids_of(name)):
            raise NotOurs(
                f"{endpoint.url} is served by {sockets.describe(strangers.pop())}, not by {name}.",
                f"Give {name} a port of its own: modelctl restart {name} --port PORT",
            )
        if not (instance and endpoint and listeners):
            state = "still starting" if instance else "not running"
            raise NotReady(f"{name} is {state}.", f"modelctl start {name}")
        self.observer.passed(f"{endpoint.url} belongs to {name}'s processes")
        with self._unless_forced():
            self._check_model(instance)
        return instance

    def check_load(self) -> None:
        """Refuse a busy server without touching it, before the gate closes."""
        with self._unless_forced():
            instance = Instance.of(self.name)
            drain = instance and self._drain(instance, None)
            if not (drain and drain.can_lose_requests()):
                return
            if self.options.wait:
                load = drain.load()
                self.observer.passed(f"{counted(load.running + load.waiting, 'request')} to drain")
            else:
                drain.until_idle()
                self.observer.passed("no request is running or waiting")

    @contextmanager
    def emptied(self, *, stopping: bool) -> Iterator[None]:
        """Inside, no request is in flight and none can start.

        New requests are held, or get a 503 once a drain or a stop has begun.
        """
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
                    self._drain(instance, closed).run()
            if closed and stopping:
                closed.turn_away()
            yield

    def _drain(self, instance: Instance, closed: gate.ClosedGate | None) -> Drain:
        wait, force = self.options.wait, self.options.force
        timeout = self.options.timeout if wait else GAUGE_LAG_SECONDS
        return Drain(instance, closed, timeout, self.observer.progress, wait=wait, force=force)

    def _warn_of_losses(self, instance: Instance, *, gated: bool) -> None:
        launch = instance.launch
        if launch.endpoint is None or instance.listening() is False:
            return
        if not gated:
            self.observer.warn(
                f"{self.name} has no gate, so a small race remains: "
                "a request that arrives just after the check can be lost."
            )
        if launch.runtime.stores_responses(launch.env):
            self.observer.warn(
                f"{self.name} keeps stored responses in memory, so a stop loses them: "
                "clients can no longer fetch or continue them."
            )

    def _check_model(self, instance: Instance) -> None:
        with load_unknown(self.name):
            try:
                Client(instance.launch).served_model()
            except WrongModel as error:
                message = f"The endpoint is not as launched: {error.message}."
                hint = f"Launch it afresh: modelctl restart {self.name}"
                raise NotOurs(message, hint, code=error.code) from None
        self.observer.passed(f"it serves {instance.launch.served_name}")

    @contextmanager
    def _unless_forced(self) -> Iterator[None]:
        try:
            yield
        except Busy as refusal:
            if not self.options.force:
                raise
            if not self.overridden:
                self.observer.warn(f"{refusal.message} Going on, because of --force.")
            self.overridden = True
