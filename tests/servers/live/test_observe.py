"""Each depth of `observe` asks only what it needs, of a stand-in that answers from files."""

import os
import signal
import threading

import pytest

from modelctl.client import Client, Endpoint, WrongModel
from modelctl.servers.live.instance import Instance
from modelctl.servers.live.status import Depth, observe, observe_all
from modelctl.servers.responses.history import settings_in_effect
from modelctl.supervisors import processes
from tests.cli.stand_in import launch_at, stand_in
from tests.support.processes import free_port

pytestmark = pytest.mark.slow


@pytest.fixture
def process(home, monkeypatch):
    monkeypatch.setitem(observe.__kwdefaults__, "timeout", 60)  # for a busy machine
    with stand_in(home, "one") as process:
        yield process


def test_only_the_deepest_look_reads_the_load(process):
    found = [observe("one", depth) for depth in (Depth.PROCESS, Depth.PORT, Depth.ENGINE)]
    assert {(each.state, each.pid) for each in found} == {("ready", process.pid)}
    assert [each.context for each in found] == [None, 8192, 8192]
    assert [each.load and each.load.running for each in found] == [None, None, 0]


def test_several_servers_are_measured_with_one_reading_of_proc(home, process, monkeypatch):
    read, readings = processes._started_since, []
    monkeypatch.setattr(processes, "_started_since", lambda t: readings.append(t) or read(t))
    with stand_in(home, "two"):
        readings.clear()
        assert all(status.ram_bytes for status in observe_all(["one", "two"]))
    assert len(readings) == 1


def test_a_wrong_model_shows_at_the_port_and_a_known_instance_is_not_asked_again(home, process):
    known = observe("one", Depth.PORT).instance
    home.write("one/v1/models", '{"data": [{"id": "other"}]}')
    assert observe("one").state == observe("one", Depth.PORT, known=known).state == "ready"
    status = observe("one", Depth.PORT)
    assert (status.state, type(status.probe_error)) == ("unhealthy", WrongModel)


def test_a_known_instance_is_forgotten_once_it_has_ended(process):
    known = observe("one", Depth.PORT).instance
    process.kill()
    process.wait()
    status = observe("one", Depth.PORT, known=known)
    assert (status.instance, status.active) == (None, False)


@pytest.mark.parametrize("depth", Depth)
def test_a_process_that_does_not_listen_is_starting(process, depth):
    launch_at(Endpoint("127.0.0.1", free_port())).save()
    assert observe("one", depth).state == "starting"


def test_a_frozen_server_is_hung_and_its_load_is_unknown(process):
    instance = Instance.of("one")
    assert (instance.is_hung(60), instance.load(60).running) == (False, 0)
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    assert (instance.is_hung(0.2), instance.load(0.1)) == (True, None)


def test_a_stopped_servers_key_is_not_sent_to_whoever_has_its_port(process, monkeypatch):
    running = Instance.of("one").launch
    assert settings_in_effect(running).context == 8192
    stopped = launch_at(running.endpoint, "two", api_key="secret")
    stopped.save()
    monkeypatch.setattr(Client, "send", lambda *_: pytest.fail("A request was sent."))
    assert settings_in_effect(stopped).context is None


def test_the_engine_is_asked_while_the_metrics_are_awaited(process, monkeypatch):
    both, metrics = threading.Barrier(2, timeout=60), Instance.metrics

    def after_the_other(answer):
        both.wait()
        return answer

    monkeypatch.setattr(Instance, "metrics", lambda *args: after_the_other(metrics(*args)))
    monkeypatch.setattr(Instance, "engine_state", lambda *_: after_the_other("hung"))
    assert observe("one", Depth.ENGINE).problem.code == "hung"
