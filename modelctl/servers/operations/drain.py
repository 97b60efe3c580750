"""Waiting until a server has no request left, by its gauges and its gate. Unknown is never idle."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass

from modelctl.errors import Busy
from modelctl.runtimes.metrics import Load
from modelctl.servers.gate import ClosedGate
from modelctl.servers.live.client import PROBE_SECONDS, Client, ProbeError
from modelctl.servers.live.instance import Instance
from modelctl.servers.locks import Progress
from modelctl.wording import counted, duration

STALL_SECONDS = 60.0
"""How long a drain may see no new token before the engine is asked whether it is alive."""

_POLL_SECONDS = 0.05


@dataclass
class Drain:
    instance: Instance
    gate: ClosedGate | None
    timeout: float
    progress: Progress
    wait: bool
    force: bool
    """A refusal would end the requests, so with `wait` none comes before the timeout."""

    def run(self) -> None:
        """Return once nothing can be lost, or raise `Busy`."""
        launch = self.instance.launch
        with suppress(Busy) if self.wait and launch.endpoint else nullcontext():
            if not self.can_lose_requests():
                return
        self.until_idle()
        if launch.runtime.stores_responses(launch.env):
            # With no gate to count it, a background request takes a step to reach the gauges.
            time.sleep(1)
            self.until_idle()

    def until_idle(self) -> None:
        began = advanced = time.monotonic()
        previous = None
        while True:
            # The gate first: once it has drained, the gauges can only miss what it never saw.
            drained = self.gate is None or self.gate.drained()
            try:
                load = self.load()
            except Busy:
                if self.instance.listening() is False:
                    return
                worth_waiting = not drained or (self.force and self.gate is None)
                if not (self.wait and worth_waiting) or time.monotonic() - began >= self.timeout:
                    raise
                load = None
            if drained and load and not load.running and not load.waiting:
                return
            now = time.monotonic()
            if load != previous:
                previous, advanced = load, now
            if now - began >= self.timeout:
                self._check_engine()
                raise self._busy(load)
            if now - advanced >= STALL_SECONDS:
                with suppress(Busy):
                    if not self.can_lose_requests():
                        return
                if not self.force:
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
            return Client(launch).send("GET", launch.runtime.health_path).status != 503

    def load(self) -> Load:
        launch = self.instance.launch
        with load_unknown(launch.name):
            load = launch.runtime.load(Client(launch).metrics())
            if load is None:
                raise ProbeError("/metrics has no request gauges")
        return load

    def _check_engine(self) -> None:
        """Tell a hung engine from a busy one, since their gauges look alike."""
        launch = self.instance.launch
        path = launch.runtime.engine_probe_path
        if path is None:
            return
        with suppress(ProbeError):
            reply = Client(launch, PROBE_SECONDS + 1).send(
                "GET", path.format(seconds=PROBE_SECONDS)
            )
            if reply.status != 503 or "sleeping" in reply.text:
                return
        raise Busy(
            f"{launch.name}'s engine seems hung: it holds requests, "
            f"and took no step in {PROBE_SECONDS:g} s.",
            "Waiting is unlikely to help. Add --force to end those requests.",
            code="hung",
        )

    def _busy(self, load: Load | None) -> Busy:
        what = f"{self.instance.name} is busy: {_described(load)}"
        if self.wait:
            message = f"{what} after {duration(self.timeout)}."
            return Busy(message, "Raise --timeout, or add --force to end those requests.")
        return Busy(f"{what}.", "Add --wait to let them finish first, or --force to end them.")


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
