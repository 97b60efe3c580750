"""A machine with one GPU and a clock of its own, run by the router's decisions.

It does what the dispatcher does, looks at servers late as the watcher does, and asserts the
router's promises at each action.
"""

from dataclasses import dataclass

from modelctl.errors import Busy, DoesNotFit, ModelctlError
from modelctl.router import decisions
from modelctl.router.decisions import Refuse, Release
from modelctl.router.state import DOWN, BackendState, State

STEP = 0.5


@dataclass
class Model:
    size: int
    load: float = 5.0
    on_demand: bool = True
    idle_stop: float | None = None
    broken: bool = False

    state: State = State.STOPPED
    starts: int = 0
    ready_at: float = 0.0
    used_until: float = 0.0
    direct_until: float = -1.0
    measured_at: float = 0.0
    after_drain: State = State.STOPPED


@dataclass(eq=False)
class Request:
    model: str
    arrived: float
    seconds: float
    ends: float | None = None
    outcome: str | None = None
    done_at: float | None = None


class Machine:
    def __init__(self, memory, dice=None, **models):
        self.memory, self.dice, self.models, self.now = memory, dice, models, 0.0
        self.backends = {n: BackendState(n, m.on_demand, m.idle_stop) for n, m in models.items()}
        self.held = {name: [] for name in models}
        self.sent = {name: [] for name in models}
        self.requests, self.operations = [], []

    def run(self, seconds):
        for _ in range(int(seconds / STEP)):
            self.step()

    def step(self):
        self.now += STEP
        for name, model in self.models.items():
            self._progress(name, model)
            if self.dice is None or self.dice.random() < 0.7:
                self._look(name)
        for run, steps in list(self.operations):
            try:
                next(steps)
            except StopIteration as end:
                self.operations.remove((run, steps))
                self._look(run.name)
                self.backends.update(decisions.ended(run, end.value, self.backends, self.now))
        self._advance()

    # What clients and other commands do

    def ask(self, name, seconds):
        request = Request(name, self.now + 0.01, seconds)
        self.requests.append(request)
        self.held[name].append(request)
        self._note(name)
        return request

    def ask_directly(self, name):
        if self.models[name].state is State.READY:
            self.models[name].direct_until = self.now + 10

    def hang_up(self, request):
        self.held[request.model].remove(request)
        request.outcome = "hung up"
        self._note(request.model)

    def start(self, name):
        model = self.models[name]
        if model.state in DOWN and self._fits(name, ()):
            self._load(model)

    def stop(self, name, then=State.STOPPED):
        if (model := self.models[name]).state is State.READY:
            model.state, model.after_drain = State.PAUSED, then

    def restart(self, name):
        self.stop(name, then=State.LOADING)

    def crash(self, name):
        if (model := self.models[name]).state not in DOWN:
            model.state, model.direct_until = State.FAILED, -1
            for request in list(self.sent[name]):
                self._finish(request, "crashed")

    def edit(self, name):
        model = self.models[name]
        model.on_demand = not model.on_demand
        self.backends[name] = (
            self.backends[name].reset_backoff()._replace(on_demand=model.on_demand)
        )

    def break_or_mend(self, name):
        self.models[name].broken ^= True

    # The servers

    def _progress(self, name, model):
        for request in [each for each in self.sent[name] if each.ends <= self.now]:
            self._finish(request, "answered")
        if model.state is State.LOADING and self.now >= model.ready_at:
            model.state = State.FAILED if model.broken else State.READY
        elif model.state is State.PAUSED and not self._busy(name):
            model.state = model.after_drain
            if model.state is State.LOADING:
                self._load(model)

    def _load(self, model):
        model.state, model.ready_at = State.LOADING, self.now + model.load
        model.starts += 1

    def _busy(self, name):
        return bool(self.sent[name]) or self.now < self.models[name].direct_until

    def _fits(self, name, leaving):
        staying = [m for n, m in self.models.items() if m.state not in DOWN and n not in leaving]
        return self.models[name].size + sum(model.size for model in staying) <= self.memory

    def _finish(self, request, outcome):
        self.sent[request.model].remove(request)
        request.outcome, request.done_at = outcome, self.now
        self.models[request.model].used_until = self.now
        self.backends[request.model] = self.backends[request.model].answered(self.now)

    # The router

    def _look(self, name):
        model = self.models[name]
        backend = self.backends[name].seen(model.state, self.now, ModelctlError("It died."))
        if model.state is State.READY:
            idle = not self._busy(name) and model.direct_until < model.measured_at
            backend, model.measured_at = backend.measured(idle=idle, now=self.now), self.now
        self.backends[name] = backend

    def _note(self, name):
        oldest = self.held[name][0].arrived if self.held[name] else None
        self.backends[name] = self.backends[name].waited_for(oldest)

    def _advance(self):
        for _ in range(100):
            match action := decisions.next_action(self.backends, self.now):
                case None:
                    return
                case Release(name):
                    self._release(name)
                case Refuse(name, arrived_by):
                    self._refuse(name, arrived_by)
                case _:
                    assert self.backends[action.name].operation is None
                    self.backends.update(decisions.began(action, self.backends))
                    steps = getattr(self, f"_{action.operation.name.lower()}")(action)
                    self.operations.append((action, steps))
                    next(steps)
            self._note(action.name)
        raise AssertionError("The decisions do not come to rest.")

    def _release(self, name):
        if self.models[name].state is not State.READY:  # the gate turns them away
            self.backends[name] = self.backends[name].turned_away()
            return
        for request in self.held[name]:
            request.ends = self.now + request.seconds
        self.backends[name] = self.backends[name].sent(len(self.held[name]))
        self.sent[name] += self.held[name]
        self.held[name] = []

    def _refuse(self, name, arrived_by):
        backend = self.backends[name]
        for request in [each for each in self.held[name] if each.arrived <= arrived_by]:
            has_failed = backend.failed_at >= request.arrived or backend.state is State.FAILED
            assert has_failed or not backend.on_demand, "It was refused for no reason."
            self.held[name].remove(request)
            request.outcome, request.done_at = "refused", self.now

    # Operations, which yield until their child process would end

    def _plan(self, run):
        before = dict(self.backends)
        candidates = decisions.evictable(before)
        yield
        victims = decisions.fewest(candidates, lambda leaving: self._fits(run.name, leaving))
        return (
            DoesNotFit("No room.") if victims is None else decisions.room_without(victims, before)
        )

    def _start(self, run):
        model = self.models[run.name]
        assert model.on_demand
        assert self.held[run.name]
        yield
        if model.state in DOWN:
            if not self._fits(run.name, ()):
                return DoesNotFit("No room.")
            self._load(model)
        while model.state is State.LOADING:
            yield
        return ModelctlError("It died.") if model.state is State.FAILED else None

    def _evict(self, run):
        model, waker = self.models[run.name], self.models[run.waker]
        assert model.on_demand
        assert not self.sent[run.name]
        assert self.held[run.waker]
        assert waker.size <= self.memory
        yield
        while model.state not in DOWN:
            self.stop(run.name)
            yield

    def _stop_idle(self, run):
        model = self.models[run.name]
        assert model.on_demand
        assert not self.sent[run.name] + self.held[run.name]
        assert self.now - model.used_until >= model.idle_stop
        assert not model.measured_at - model.idle_stop < model.direct_until <= model.measured_at
        yield
        if self._busy(run.name):
            return Busy("It is busy.")
        self.stop(run.name)
        while model.state is State.PAUSED:
            yield
        return None
