"""The rule that tells a hang from slowness, on a scripted engine and clock."""

from queue import Empty
from types import SimpleNamespace

import pynvml
import pytest

from modelctl.client import Endpoint, ProbeError, Refused
from modelctl.errors import BadInput
from modelctl.runtimes.metrics import Load, Metrics
from modelctl.runtimes.vllm.runtime import RUNTIME
from modelctl.servers.definition.server import Server
from modelctl.servers.live import stall, vitals
from modelctl.servers.live.stall import Stall
from modelctl.supervisors import proc
from modelctl.supervisors.proc import Usage

INTERVAL, LOOKS = 5, 20


class Member:
    def __init__(self, uptime, pid=1):
        self.pid, self.uptime, self.start_ticks = pid, uptime, pid


class Engine:
    """By default it is frozen, with one request. Rates are for each second."""

    running = at_gate = 1
    tokens = cache = cores = pages = compiling = answers_after = 0
    loop, gpu, stopped, counts_every_step = None, None, False, True

    def __init__(self, **behaviour):
        vars(self).update(behaviour)
        self.now, self.core, self.compiler = 0, Member(1e9), Member(0)
        runtime = SimpleNamespace(load=lambda load: load, counts_every_step=self.counts_every_step)
        runtime.loads_by_rank = lambda _: {}
        self.launch = SimpleNamespace(runtime=runtime, client=None, gpus=[], endpoint=None, gate="")

    def metrics(self, _client):
        return Load(self.running, 0, self.cache * self.now, generated_tokens=self.tokens * self.now)

    def waiting_at_gate(self):
        return self.at_gate

    def ask(self, _work):
        due = self.now + self.answers_after

        def answer(_seconds):
            if self.loop is None or self.now < due:
                raise Empty
            return self.loop

        return answer

    def vitals(self, _instance):
        used = Usage(self.cores * self.now, self.pages * self.now, self.stopped)
        return vitals.Vitals(
            self.now, {self.core: used, self.compiler: Usage(self.compiling * self.now)}
        )


class Rank(Engine):
    """Rank 0 of two. Rank 1 makes tokens, and its worker takes memory and runs a compiler."""

    title, pauses = b"VLLM::EngineCore_DP0", False

    def __init__(self, **behaviour):
        super().__init__(**behaviour)
        self.launch.runtime, self.compiler = RUNTIME, Member(0, pid=2)
        self.neighbours = [Member(1e9, pid=3), Member(1e9, pid=4), Member(0, pid=5)]
        self.titles = {1: self.title, 3: b"VLLM::EngineCore_DP1", 4: b"VLLM::Worker"}
        self.parents = {2: 1, 4: 3, 5: 4}

    @property
    def worked(self):
        return self.now // (3 * INTERVAL) if self.pauses else self.now

    def metrics(self, _client):
        names = "num_requests_running", "num_requests_waiting", "generation_tokens_total"
        ranks = [(self.running, 0, self.tokens * self.now), (1, 0, self.worked)]
        lines = [
            f'vllm:{name}{{engine="{rank}",model_name="m"}} {value}'
            for rank, values in enumerate(ranks)
            for name, value in zip(names, values, strict=True)
        ]
        return Metrics("\n".join([*lines, "process_open_fds 9"]))

    def vitals(self, instance):
        reading, used = super().vitals(instance), Usage(5 * self.worked, 5000 * self.worked)
        return reading._replace(usage=reading.usage | dict.fromkeys(self.neighbours, used))


class FrontEnd(Engine):
    """By default it is deadlocked, with one client. `loop` is its health route's answer."""

    error = ProbeError("/metrics did not answer", code="timeout")
    clients, connects, queued, swaps, awake, paused = 1, True, 0, 0, False, False
    endpoint, inner_port = Endpoint("127.0.0.1", 1), None

    def __init__(self, **behaviour):
        super().__init__(**behaviour)
        self.launch.endpoint, self.launch.client = self.endpoint, self

    def within(self, _seconds):
        return self

    def accepts(self):
        return self.connects

    def metrics(self, client):
        if self.error:
            raise self.error
        return super().metrics(client)

    def own_vitals(self, _instance):
        cpu, pages, swaps = (rate * self.now for rate in (self.cores, self.pages, self.swaps))
        used = Usage(cpu, pages, self.stopped, swaps, self.awake)
        return None if self.paused else vitals.Vitals(self.now, {self.core: used})


@pytest.fixture
def watch(monkeypatch):
    def begin(engine):
        monkeypatch.setattr(stall, "time", SimpleNamespace(monotonic=lambda: engine.now))
        monkeypatch.setattr(stall, "in_background", engine.ask)
        readings = SimpleNamespace(of=engine.vitals, of_front_end=lambda _: engine.own_vitals(_))
        monkeypatch.setattr(stall, "Vitals", readings)
        monkeypatch.setattr(stall.sockets, "clients", lambda _: set(range(engine.clients)))
        monkeypatch.setattr(stall.sockets, "unaccepted", lambda *_: engine.queued)
        monkeypatch.setattr(stall, "gpus_are_working", lambda *_: engine.gpu)
        watched = Stall(engine, INTERVAL)

        def after(looks, gap=INTERVAL):
            for _ in range(looks):
                engine.now += gap
                watched.look()
            return watched.seconds

        return after

    return begin


STUCK = (LOOKS - 1) * INTERVAL
CASES = {
    "frozen": ({}, STUCK),
    "frozen while idle, then asked": ({"running": 0}, STUCK),
    "spinning in CUDA": ({"cores": 1, "gpu": False}, STUCK),
    "stopped beside a busy neighbour": ({"stopped": True, "gpu": True}, STUCK),
    "turning without advancing": ({"loop": "working", "cores": 0.2}, STUCK),
    "one long step on a GPU": ({"cores": 1, "gpu": True}, STUCK / 10),
    "one long step with no GPU to read": ({"cores": 1}, STUCK / 10),
    "compiling a grammar": ({"loop": "working", "cores": 1, "gpu": False}, STUCK / 10),
    "one long step that takes memory": ({"pages": 5000}, 0),
    "running a compiler": ({"compiling": 1, "gpu": False}, 0),
    "slow": ({"tokens": 0.01}, 0),
    "chunked prefill": ({"loop": "working", "cache": 0.001}, 0),
    "slow steps that show in no gauge": ({"loop": "working", "answers_after": 3}, 0),
    "idle": ({"running": 0, "at_gate": 0}, 0),
    "asleep": ({"loop": "asleep"}, 0),
    "waiting for a tool or a download": ({"loop": "working", "running": 0}, 0),
    "held up by its reader": ({"loop": "working", "at_gate": 0}, 0),
    "with gauges that lag": ({"loop": "working", "counts_every_step": False}, 0),
}


@pytest.mark.parametrize("case", CASES)
def test_how_long_it_has_stalled(watch, case):
    behaviour, seconds = CASES[case]
    assert watch(Engine(**behaviour))(LOOKS) == pytest.approx(seconds, abs=INTERVAL / 10)


RANKS = {name: case for name, case in CASES.items() if case[0].get("loop") != "working"} | {
    "frozen, beside one that is often idle": ({"pauses": True}, STUCK),
    "idle": ({"running": 0, "loop": "working"}, 0),
    "in slow steps": ({"loop": "working", "answers_after": 3}, 0),
    "idle with a stale gauge": ({"loop": "working"}, 0),
    "on another machine": ({"title": b""}, 0),
    "with no gate": ({"at_gate": None}, 0),
}


@pytest.mark.parametrize("case", RANKS)
def test_how_long_one_of_two_engines_has_stalled(watch, monkeypatch, case):
    behaviour, seconds = RANKS[case]
    rank = Rank(**behaviour)
    table = SimpleNamespace(read=lambda pid, _: rank.titles.get(pid, b""))
    table.parent_of = rank.parents.get
    monkeypatch.setattr(vitals, "proc", table)
    assert watch(rank)(LOOKS) == pytest.approx(seconds, abs=INTERVAL / 10)


SILENCES = {
    "deadlocked": ({}, STUCK),
    "stopped alone": ({"stopped": True}, STUCK),
    "with its queue full": ({"clients": 0, "connects": None, "queued": 2049}, STUCK),
    "on a Unix socket": ({"clients": 0, "endpoint": Endpoint("", 1, socket_path="/s")}, STUCK),
    "in a network of its own": ({"clients": 0, "inner_port": 8000}, STUCK),
    "spinning": ({"cores": 1}, STUCK / 10),
    "starved of CPU": ({"awake": True}, STUCK / 10),
    "tokenising": ({"cores": 1, "pages": 5000}, 0),
    "swapping": ({"swaps": 1}, 0),
    "with no client": ({"clients": 0}, 0),
    "stopped whole, or paused": ({"paused": True}, 0),
    "slow with its metrics alone": ({"loop": "working"}, 0),
    "behind a firewall": ({"connects": None}, 0),
    "no longer listening": ({"connects": False}, 0),
    "with another key": ({"error": Refused("401"), "at_gate": None, "loop": "working"}, 0),
    "failing its probes": ({"error": ProbeError("/metrics answered HTTP 500")}, 0),
}


@pytest.mark.parametrize("case", SILENCES)
def test_how_long_a_front_end_has_been_silent(watch, case):
    behaviour, seconds = SILENCES[case]
    assert watch(FrontEnd(**behaviour))(LOOKS) == pytest.approx(seconds, abs=INTERVAL / 10)


def test_any_answer_ends_a_silence_however_late_it_comes(watch):
    after = watch(FrontEnd(loop="working", answers_after=6 * INTERVAL))
    assert max(after(1) for _ in range(LOOKS)) == 5 * INTERVAL


def test_a_silence_outlasts_its_clients_and_is_not_held_against_the_engine(watch):
    after = watch(front := FrontEnd())
    after(2)
    front.clients = 0
    assert after(2) == 15
    front.error = None
    assert after(1) == 0


def test_a_server_that_is_continued_starts_with_no_debt(watch):
    after = watch(front := FrontEnd(paused=True))
    after(LOOKS)
    front.paused = False
    assert after(1) == 0


@pytest.mark.parametrize("frozen", [Engine, FrontEnd])
def test_the_time_that_a_machine_was_suspended_does_not_count(watch, frozen):
    after = watch(frozen())
    assert after(3) == 10 and after(1, gap=86_400) < 25


@pytest.mark.parametrize(
    ("line", "file", "thawed", "frozen"),
    [
        ("0::/a", "a/cgroup.events", "populated 1\nfrozen 0", "populated 1\nfrozen 1"),
        ("0::/a", "unified/a/cgroup.events", "frozen 0", "frozen 1"),
        ("6:freezer:/a", "freezer/a/freezer.state", "THAWED", "FROZEN"),
    ],
)
def test_a_frozen_cgroup_is_a_pause(home, monkeypatch, line, file, thawed, frozen):
    monkeypatch.setattr(proc, "CGROUPS", home.root)
    monkeypatch.setattr(proc, "read", lambda _, name: line.encode() * (name == "cgroup"))
    for text in (thawed, frozen):
        home.write(file, text)
        assert proc.is_paused(1) == (text == frozen)


def test_questions_do_not_pile_up_before_an_engine_that_compiles(watch, monkeypatch):
    after, asked = watch(engine := Engine(running=0, compiling=1)), []
    monkeypatch.setattr(stall, "in_background", lambda work: asked.append(work) or engine.ask(work))
    for engine.at_gate in (1, 0, 1, 0, 1):
        after(2)
    assert len(asked) == 1


def test_a_silent_engine_still_owes_the_request_of_a_client_that_left(watch):
    after = watch(engine := Engine(running=0))
    after(2)
    engine.at_gate = 0
    assert after(2) == 15
    engine.loop = "working"
    assert after(1) == 0


@pytest.mark.parametrize(
    ("traffic", "holders", "movers", "working"),
    [
        (0, [1], [], False),
        (40, [1], [], True),
        (40, [1, 2], [2], False),
        (40, [1, 2], [1], True),
        (40, [2], [2], True),  # perhaps itself, by the host's pid
        (40, [3], [3], False),  # another of the server's engines
    ],
)
def test_a_gpu_works_for_whoever_moves_its_memory(monkeypatch, traffic, holders, movers, working):
    def samples(pids):
        return [SimpleNamespace(pid=pid, memUtil=traffic) for pid in pids]

    for name, result in {
        **dict.fromkeys(["nvmlInit", "nvmlShutdown", "nvmlDeviceGetHandleByUUID"]),
        "nvmlDeviceGetUtilizationRates": SimpleNamespace(gpu=100, memory=traffic),
        "nvmlDeviceGetComputeRunningProcesses": samples(holders),
        "nvmlDeviceGetProcessUtilization": samples(movers),
    }.items():
        monkeypatch.setattr(pynvml, name, lambda *_, result=result: result)
    assert vitals.gpus_are_working(["GPU-0"], [1], others=[3]) is working


def test_the_timeout_is_five_minutes_a_time_or_never():
    spans = [Server("s", "m", hang_timeout=text).hang_seconds for text in (None, "90s", "never")]
    assert spans == [300, 90, None]
    for text in ("0s", "300", "", "off"):
        with pytest.raises(BadInput, match="hang_timeout"):
            Server("s", "m", hang_timeout=text)
