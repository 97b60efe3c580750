"""What the router does next: release, refuse, wake, evict or stop. Pure functions of its state."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from math import inf
from typing import NamedTuple

from modelctl.errors import ModelctlError
from modelctl.router.state import COMING_UP, DOWN, UP, BackendState, EvictionPlan, Operation, State

SHORTEST_TURN_SECONDS = 8.0
LONGEST_TURN_SECONDS = 120.0
QUIET_SHARE = 0.25
"""A server that is unused for this share of its turn gives up the rest."""

States = Mapping[str, BackendState]


class Release(NamedTuple):
    """Send all of its held requests."""

    name: str


class Refuse(NamedTuple):
    name: str
    arrived_by: float


class Run(NamedTuple):
    name: str
    operation: Operation
    waker: str | None = None
    """The server that an eviction makes room for."""


Action = Release | Refuse | Run


def next_action(backends: States, now: float) -> Action | None:
    """Choose what to do. The caller does it, records that, and asks again until there is none."""
    for backend in backends.values():
        if backend.waiting_since is not None and backend.waiting_since <= _refused(backend, now):
            return Refuse(backend.name, _refused(backend, now))
    wakers = _wakers(backends, now)
    # Only the one that has waited longest may evict, so that none can be passed over for ever.
    yielding = _yielding(wakers[0], backends, now) if wakers else []
    for backend in backends.values():
        if backend.waiting_since is not None and backend.serves and backend not in yielding:
            return Release(backend.name)
    for victim in yielding:
        if victim.operation is None and not victim.in_flight:
            return Run(victim.name, Operation.EVICT, wakers[0].name)
    for waker in wakers:
        if operation := _step_to_wake(waker, backends):
            return Run(waker.name, operation)
    for backend in backends.values():
        # By the last reading, not by the clock: a request may have gone straight to it since.
        if backend.measured_at >= idle_deadline(backend):
            return Run(backend.name, Operation.STOP_IDLE)
    return None


def yielding_now(backends: States, now: float) -> list[str]:
    """Name the servers that drain to make room for another."""
    wakers = _wakers(backends, now)
    return [each.name for each in _yielding(wakers[0], backends, now)] if wakers else []


def began(run: Run, backends: States) -> dict[str, BackendState]:
    """Return the states that change as `run` begins."""
    changed = {run.name: backends[run.name]._replace(operation=run.operation)}
    if run.waker:
        waker = backends[run.waker]
        changed[waker.name] = waker._replace(displaced=waker.displaced | {run.name})
    return changed


def ended(
    run: Run, result: EvictionPlan | ModelctlError | None, backends: States, now: float
) -> dict[str, BackendState]:
    """Return the states that change as `run` ends. Only a plan has a result that is no error."""
    backend, error = backends[run.name], result if isinstance(result, ModelctlError) else None
    if backend.operation is Operation.DOWNLOAD:
        done = backend._replace(operation=None, room=None)
        return {run.name: done.failed(error, now) if error else done}
    if run.operation is Operation.PLAN and result is not None:
        return {run.name: backend.planned(result, now)}
    if run.operation is Operation.START:
        return {run.name: backend.started(error, now)}
    changed = {run.name: backend.stopped(error, now)}
    if error and run.waker and run.waker in backends:
        message = f"{run.name} could not be stopped to make room. {error.message}"
        cause = ModelctlError(message, error.hint, code=error.code)
        changed[run.waker] = backends[run.waker].failed(cause, now)
    return changed


def idle_deadline(backend: BackendState) -> float:
    unused = backend.state is State.READY and not backend.in_use
    if unused and backend.may_be_stopped and backend.idle_stop:
        return backend.unused_since + backend.idle_stop
    return inf


def is_held_up_by(name: str, seconds: float, backends: States) -> bool:
    """Tell whether a drain, an eviction or an idle stop waits for a reply that has stalled."""
    backend = backends.get(name)
    if backend is None or not backend.serves or backend.waiting_since is not None:
        return True
    wanted = any(other.room and name in other.room.victims for other in backends.values())
    return wanted or seconds >= (backend.idle_stop or inf)


def evictable(backends: States) -> list[str]:
    """List the on-demand servers that hold memory, least recently used first."""
    found = [backend for backend in backends.values() if backend.may_be_stopped and backend.present]
    found.sort(key=lambda each: (each.state in COMING_UP, each.in_flight > 0, each.last_used))
    return [backend.name for backend in found]


def in_the_way_of(name: str, backends: States) -> list[BackendState]:
    """List the servers that are to be evicted before this one can wake."""
    wakers = [] if backends[name].present else backends.values()
    victims = {victim for waker in wakers if waker.room for victim in waker.room.victims}
    return [backends[victim] for victim in sorted(victims & _present(backends))]


def fewest(
    candidates: Sequence[str],
    fits: Callable[[Sequence[str]], bool],
    size: Callable[[str], float] = lambda _: 0,
) -> Sequence[str] | None:
    """Find few servers whose leaving makes another fit, or None if not even all would do.

    `candidates` are least recently used first. None that is chosen could be spared, and where only
    their sizes matter no smaller set would do. `fits` is slow, and is asked about once for each.
    """
    age = {name: index for index, name in enumerate(candidates)}
    asked = cache(fits)

    def enough(names: Collection[str]) -> bool:
        return asked(tuple(sorted(names, key=age.__getitem__)))

    if enough(()):
        return ()
    if not enough(candidates):
        return None
    largest = sorted(candidates, key=lambda name: -size(name))
    count = bisect_left(range(len(largest)), True, key=lambda count: enough(largest[:count]))
    chosen = set(largest[:count])
    for victim in sorted(chosen, key=age.__getitem__, reverse=True):
        rest = chosen - {victim}
        if enough(rest):  # such as one on another GPU
            chosen = rest
            continue
        # Spare it for one that was used longer ago. Only ever larger ones are worth a try.
        older: list[str] = []
        for name in candidates[: age[victim]]:
            if name not in chosen and (not older or size(name) > size(older[-1])):
                older.append(name)
        if older and enough({*rest, older[-1]}):
            first = bisect_left(older, True, key=lambda name: enough({*rest, name}))
            chosen = {*rest, older[first]}
    return sorted(chosen, key=age.__getitem__)


def room_without(victims: Sequence[str], backends: States) -> EvictionPlan:
    settled = not any(backend.state in COMING_UP for backend in backends.values())
    return EvictionPlan(frozenset(victims), _present(backends) - set(victims), settled)


def turn_seconds(backend: BackendState) -> float:
    """Give a server as long as it took to load, so that swapping takes at most half the time."""
    return min(max(backend.load_seconds, SHORTEST_TURN_SECONDS), LONGEST_TURN_SECONDS)


def _refused(backend: BackendState, now: float) -> float:
    """Return the latest arrival that is refused. Later requests wait for another look."""
    if backend.present:
        return -inf
    if not backend.on_demand or now < backend.retry_at:
        return max(backend.seen_at, backend.failed_at)
    return backend.failed_at


def _wakers(backends: States, now: float) -> list[BackendState]:
    """List the sleeping servers that requests wait for, longest wait first."""
    wanted = [
        backend
        for backend in backends.values()
        if backend.waiting_since is not None and backend.waiting_since <= backend.seen_at
        if backend.on_demand and not backend.present and now >= backend.retry_at
        if backend.operation is not Operation.DOWNLOAD
    ]
    displaced = {name for backend in wanted for name in backend.displaced}
    free = [backend for backend in wanted if backend.name not in displaced]
    return sorted(free, key=lambda backend: backend.waiting_since or 0.0)


def _yielding(waker: BackendState, backends: States, now: float) -> list[BackendState]:
    """List the servers that get no more requests, so that they drain. All of them or none."""
    victims = _victims(waker, backends) or []
    return victims if all(_has_had_its_turn(victim, now) for victim in victims) else []


def _has_had_its_turn(backend: BackendState, now: float) -> bool:
    turn = turn_seconds(backend)
    quiet = not backend.in_flight and now - backend.unused_since >= QUIET_SHARE * turn
    return backend.state in UP and (quiet or now - backend.since >= turn)


def _victims(waker: BackendState, backends: States) -> list[BackendState] | None:
    """List those still to stop, or None if there is no plan for what runs now."""
    room, present = waker.room, _present(backends)
    if room is None or present - room.victims != room.staying:
        return None
    victims = [backends[name] for name in sorted(room.victims & present)]
    return victims if all(victim.may_be_stopped for victim in victims) else None


def _step_to_wake(waker: BackendState, backends: States) -> Operation | None:
    # A plan cannot count a neighbour that has no process yet.
    unseen = any(
        backend.state is State.RESERVED or (backend.present and backend.state in DOWN)
        for backend in backends.values()
    )
    if waker.operation or unseen:
        return None
    victims = _victims(waker, backends)
    if victims == [] or not evictable(backends):
        return Operation.START
    return Operation.PLAN if victims is None else None


def _present(backends: States) -> frozenset[str]:
    return frozenset(name for name, backend in backends.items() if backend.present)
