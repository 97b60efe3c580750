"""The rule that tells a hang from slowness: for how long a server has had work and not advanced.

`Stall` follows its engine, and `Silence` a front end that answers nothing and so hides the engine.

Data-parallel engines answer the gate's question together, each between two of its steps. So one
that hangs leaves it open while others advance, and only those that stand still are then examined.
Their gauges cannot single it out: they miss what reached it after it froze, and with several API
processes an idle engine's may be stale.

Only time in which that was seen counts. So a machine that was suspended, or a server that was
stopped whole, has not stalled. In doubt the clock stands, since a false restart is the worst case.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty
from typing import Literal

from modelctl.client import ProbeError, Refused, in_background
from modelctl.runtimes.metrics import Load, Metrics
from modelctl.servers.live import sockets
from modelctl.servers.live.instance import EngineState, Instance
from modelctl.servers.live.vitals import Vitals, gpus_are_working

BUSY_PATIENCE = 10
"""How many times the timeout an engine gets while its hardware works, with nothing else to show."""

_PROMPT_SECONDS = 1.0
"""A loop that runs no step answers within this."""

_PING_SECONDS, _KNOCK_SECONDS = 60.0, 86_400.0
_SILENT_CORES, _TURNING_CORES = 0.05, 0.8

Verdict = Literal["fine", "unknown", "busy", "stuck"]
_Loop = Literal["silent", "turning", "stepping", "asleep"]


class Stall:
    """Follows one server from look to look."""

    def __init__(self, instance: Instance, interval: float) -> None:
        self.load: Load | None = None
        self.requests = 0
        """How many were waiting at the last look."""

        self.is_silent = False
        """Whether its front end gave the last look no answer."""

        self.advancing: set[str] = set()
        """The ranks of the engines that had advanced by the last look."""

        self._instance, self._interval = instance, interval
        self._loads: dict[str, Load] = {}
        self._began = self._looked = time.monotonic()
        self._engine_seconds = self._silent_seconds = 0.0
        self._vitals: Vitals | None = None
        self._answer: Callable[[float | None], EngineState | None] | None = None
        self._clients: set[object] = set()
        self._owed = False
        self._silence = Silence(instance, self._lasting_connections)

    @property
    def seconds(self) -> float:
        return self._silent_seconds if self.is_silent else self._engine_seconds

    def look(self) -> Verdict:
        verdict, now = self._judge(), time.monotonic()
        seen = min(now - self._looked, 2 * self._interval + _PROMPT_SECONDS)
        self._looked = now
        if self.is_silent:
            self._silent_seconds = _counted(self._silent_seconds, verdict, seen)
        else:
            self._engine_seconds = _counted(self._engine_seconds, verdict, seen)
            self._silent_seconds, self._owed = 0.0, self._owed and verdict != "fine"
            self._silence.end()
        return verdict

    def _judge(self) -> Verdict:
        instance, earlier, client = self._instance, self.load, self._instance.launch.client
        was_silent, self.is_silent = self.is_silent, False
        try:
            metrics = instance.metrics(client.within(_PROMPT_SECONDS) if was_silent else client)
        except Refused:  # it was launched without metrics
            self.load, self._loads, self.advancing = None, {}, set()
        except ProbeError as error:
            if error.code != "timeout" or self._silence.is_broken():
                return "unknown"
            verdict = self._silence.judge()
            self.is_silent, self.requests = True, self._silence.clients
            return verdict
        else:
            self._read(metrics)
        counted = self.load.running + self.load.waiting if self.load else 0
        at_gate = instance.waiting_at_gate()
        arrived = self._lasting_connections() if at_gate is None else at_gate
        self.requests = max(counted, arrived)
        advanced = _advanced(earlier, self.load)
        one_may_hang = at_gate is not None and self.advancing < self._loads.keys()
        # A request whose client has given up is still in a silent engine's queue.
        if (advanced and not one_may_hang) or not (self.requests or self._owed):
            if self._answer:  # a question that was dropped unanswered would keep its connection
                self._ask_loop()
            self._vitals = None
            return "fine"
        loop = self._ask_loop()
        self._owed = loop == "silent"
        if loop == "silent":
            return self._by_vitals(silent=True)
        is_overdue = counted and not advanced and instance.launch.runtime.counts_every_step
        if loop != "turning" or not is_overdue:
            self._vitals = None
            return "fine"
        return "unknown" if at_gate == 0 else self._by_vitals(silent=False)

    def _read(self, metrics: Metrics) -> None:
        runtime, earlier = self._instance.launch.runtime, self._loads
        self.load, self._loads = runtime.load(metrics), runtime.loads_by_rank(metrics)
        self.advancing = {r for r, load in self._loads.items() if _advanced(earlier.get(r), load)}

    def _ask_loop(self) -> _Loop:
        """Keep one question open, which the engine's loop answers between two steps."""
        is_new = self._answer is None
        # Between two questions an answer could be missed, and the gate's is sure to come.
        seconds = _KNOCK_SECONDS if self._instance.launch.gate else _PING_SECONDS
        self._answer = self._answer or in_background(lambda: self._instance.ping(seconds))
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
        ranks = self._vitals.ranks() if self.advancing else {}
        if self.advancing and self._loads.keys() - self.advancing - set(ranks.values()):
            return "fine"  # the silent one may be compiling on another machine
        others = {process.pid for process, rank in ranks.items() if rank in self.advancing}
        vitals = self._vitals.without(others)
        activity = vitals.since(earlier, serving_for=time.monotonic() - self._began)
        if activity.advancing:
            return "fine"
        if activity.stopped:
            return "stuck"
        pids = [process.pid for process in vitals.usage]
        busy = gpus_are_working(self._instance.launch.gpus, pids, others)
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


class Silence:
    """Follows a front end whose metrics do not come in time."""

    def __init__(self, instance: Instance, count_clients: Callable[[], int]) -> None:
        self.clients = 0
        """The most that it has kept waiting. One that gives up was still not served."""

        self._instance, self._count_clients = instance, count_clients
        self._vitals: Vitals | None = None
        self._answer: Callable[[float | None], object] | None = None

    def is_broken(self) -> bool:
        """Keep one question open, so that any answer is heard, however late it comes."""
        if self._answer is None:
            launch = self._instance.launch
            client = launch.client.within(_KNOCK_SECONDS)
            self._answer = in_background(lambda: client.send("GET", launch.runtime.health_path))
        try:
            with suppress(ProbeError):  # a refusal or a hang-up is no silence either
                self._answer(0)
        except Empty:
            return False
        self._answer = None
        return True

    def end(self) -> None:
        self.clients, self._vitals = 0, None

    def judge(self) -> Verdict:
        instance, earlier = self._instance, self._vitals
        self._vitals = vitals = Vitals.of_front_end(instance)
        self.clients = max(self.clients, self._count_clients())
        endpoint = instance.launch.endpoint
        if not (earlier and vitals and endpoint):
            return "unknown"
        connects = instance.launch.client.within(_PROMPT_SECONDS).accepts()
        port = instance.inner_port or endpoint.port
        if not (connects or any(sockets.unaccepted(each.pid, port) for each in vitals.usage)):
            return "unknown"  # the probes do not reach it, as behind a firewall
        # With a full queue, a Unix socket or a network of its own, its clients cannot be seen.
        is_awaited = self.clients or not connects or endpoint.socket_path or instance.inner_port
        activity = vitals.since(earlier, serving_for=0)
        if not is_awaited or activity.advancing or activity.swapping:
            return "fine"
        return "busy" if activity.awake or activity.cores >= _SILENT_CORES else "stuck"


def _counted(seconds: float, verdict: Verdict, seen: float) -> float:
    """Move a clock on by the time that a look has covered."""
    if verdict == "fine":
        return 0.0
    return seconds + seen * {"unknown": 0, "busy": 1 / BUSY_PATIENCE, "stuck": 1}[verdict]


def _advanced(earlier: Load | None, load: Load | None) -> bool:
    """Tell whether a token was read or made. A chunk of a long prompt shows only in the cache."""
    if earlier is None or load is None:
        return False
    counters = ("prompt_tokens", "generated_tokens", "kv_usage")
    return any(getattr(earlier, name) != getattr(load, name) for name in counters)
