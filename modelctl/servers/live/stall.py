"""The rule that tells a hang from slowness: for how long an engine has had work and not advanced.

Only time in which that was seen counts. So a machine that was suspended, or a server that was
stopped whole, has not stalled. In doubt the clock stands, since a false restart is the worst case.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty
from typing import Literal

from modelctl.client import ProbeError, Refused, in_background
from modelctl.runtimes.metrics import Load
from modelctl.servers.live import sockets
from modelctl.servers.live.instance import EngineState, Instance
from modelctl.servers.live.vitals import Vitals, gpus_are_working

BUSY_PATIENCE = 10
"""How many times the timeout an engine gets while its hardware works, with nothing else to show."""

_PROMPT_SECONDS = 1.0
"""A loop that runs no step answers within this."""

_PING_SECONDS = 60.0
_SILENT_CORES, _TURNING_CORES = 0.05, 0.8

Verdict = Literal["fine", "unknown", "busy", "stuck"]
_Loop = Literal["silent", "turning", "stepping", "asleep"]


class Stall:
    """Follows one engine from look to look."""

    def __init__(self, instance: Instance, interval: float) -> None:
        self.seconds = 0.0
        self.load: Load | None = None
        self.requests = 0
        """How many were waiting for the engine at the last look."""

        self._instance, self._interval = instance, interval
        self._began = self._looked = time.monotonic()
        self._vitals: Vitals | None = None
        self._answer: Callable[[float | None], EngineState | None] | None = None
        self._clients: set[object] = set()
        self._owed = False

    def look(self) -> Verdict:
        verdict, now = self._judge(), time.monotonic()
        seen = min(now - self._looked, 2 * self._interval + _PROMPT_SECONDS)
        self._looked = now
        if verdict == "fine":
            self.seconds, self._owed = 0.0, False
        elif verdict != "unknown":
            self.seconds += seen / (BUSY_PATIENCE if verdict == "busy" else 1)
        return verdict

    def _judge(self) -> Verdict:
        instance, earlier = self._instance, self.load
        try:
            metrics = instance.metrics(instance.launch.client)
        except Refused:  # it was launched without metrics
            self.load = None
        except ProbeError:
            return "unknown"  # the front end does not answer
        else:
            self.load = instance.launch.runtime.load(metrics)
        counted = self.load.running + self.load.waiting if self.load else 0
        at_gate = instance.waiting_at_gate()
        arrived = self._lasting_connections() if at_gate is None else at_gate
        self.requests = max(counted, arrived)
        # A request whose client has given up is still in a silent engine's queue.
        if _advanced(earlier, self.load) or not (self.requests or self._owed):
            self._vitals = self._answer = None
            return "fine"
        loop = self._ask_loop()
        self._owed = loop == "silent"
        if loop == "silent":
            return self._by_vitals(silent=True)
        if loop != "turning" or not (counted and instance.launch.runtime.counts_every_step):
            self._vitals = None
            return "fine"
        return "unknown" if at_gate == 0 else self._by_vitals(silent=False)

    def _ask_loop(self) -> _Loop:
        """Keep one question open, which the engine's loop answers between two steps."""
        is_new = self._answer is None
        self._answer = self._answer or in_background(lambda: self._instance.ping(_PING_SECONDS))
        with suppress(Empty):
            state, self._answer = self._answer(_PROMPT_SECONDS if is_new else 0), None
            if state == "working":
                return "turning" if is_new else "stepping"
            if state == "asleep":
                return "asleep"
        return "silent"

    def _by_vitals(self, *, silent: bool) -> Verdict:
        earlier, self._vitals = self._vitals, Vitals.of(self._instance)
        if earlier is None:
            return "unknown"
        activity = self._vitals.since(earlier, serving_for=time.monotonic() - self._began)
        if activity.advancing:
            return "fine"
        if activity.stopped:
            return "stuck"
        pids = [process.pid for process in self._vitals.usage]
        busy = gpus_are_working(self._instance.launch.gpus, pids)
        if not silent:  # it is in no call that could spin, but a thread may compile a grammar
            busy = busy or activity.cores >= _TURNING_CORES
        elif busy is None:
            busy = activity.cores >= _SILENT_CORES
        return "busy" if busy else "stuck"

    def _lasting_connections(self) -> int:
        """Count the clients that were there a look ago too, where no gate counts requests."""
        endpoint = self._instance.launch.endpoint
        earlier, self._clients = self._clients, sockets.clients(endpoint) if endpoint else set()
        return len(earlier & self._clients)


def _advanced(earlier: Load | None, load: Load | None) -> bool:
    """Tell whether a token was read or made. A chunk of a long prompt shows only in the cache."""
    if earlier is None or load is None:
        return False
    counters = ("prompt_tokens", "generated_tokens", "kv_usage")
    return any(getattr(earlier, name) != getattr(load, name) for name in counters)
