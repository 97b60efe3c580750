"""Two API processes with one gate and one record, and two ranks over loopback."""

import json
from contextlib import ExitStack

import pytest

from modelctl.servers.live.instance import Instance
from modelctl.servers.live.vitals import Vitals
from tests.servers.operations.served import Served
from tests.servers.responses.served import COMPLETIONS, harness
from tests.support.processes import free_port, is_alive, wait_until

pytestmark = pytest.mark.vllm


def test_two_api_processes_share_the_record_the_load_and_the_gate(home, tiny_model):
    served = Served(home)
    served.start(tiny_model, "--data-parallel-size", "2")
    family = served.family()
    assert sum("APIServ" in process.name() for process in family) == 2

    # The watchdog knows each engine by one rank, in the metrics and among the processes.
    instance = Instance.of(served.name)
    metrics = instance.metrics(instance.launch.client.within(60))
    ranks = set(instance.launch.runtime.loads_by_rank(metrics))
    assert ranks == set(Vitals.of(instance).ranks().values()) == {"0", "1"}

    # Each new connection goes to either process.
    cut = [COMPLETIONS, {"prompt": "Hi", "max_tokens": 2, "ignore_eos": True}]
    home.run("exec", "--report", "run.json", *harness(*[cut] * 12), exit=7)
    assert json.loads((home.root / "run.json").read_text())["total"] == 12

    def recorded():
        return home.json("explain", "--since", "1h", exit=None).get("endings")

    wait_until(lambda: recorded() == {"max-tokens": 12}, what="the record")

    with ExitStack() as streams:
        for _ in range(6):
            streams.enter_context(served.busy())
        served.until(requests_running=6)
        short = streams.enter_context(served.busy(tokens=60))
        stop = home.spawn("stop", "--wait")
        wait_until(lambda: served.ask(1).status_code == 503, what="the gate to close")
        assert {served.ask(1).status_code for _ in range(20)} == {503}
        assert "data: [DONE]" in list(short)
        assert stop.poll() is None
    assert stop.wait() == 0
    assert not any(map(is_alive, family))


def test_a_head_and_a_headless_rank(home, tiny_model):
    head, rank = Served(home, "head"), Served(home, "rank")
    both = ["-pp", "2", "--nnodes", "2", "--master-addr", "127.0.0.1", "--master-port", free_port()]
    words = [tiny_model, "--name", "rank", "--emulate", *both, "--node-rank", "1", "--headless"]
    started = home.json("start", *words)
    assert (started["state"], started["url"]) == ("starting", None)
    head.start(tiny_model, *both, "--node-rank", "0")
    assert head.ask().status_code == 200
    status = rank.status()
    assert (status["state"], status["rank"], status["url"]) == ("ready", 1, None)
    assert "Stop the head first" in rank.do("stop", exit=4)["error"]["hint"]
    family = head.family() + rank.family()
    head.do("stop")
    rank.do("stop")
    assert not any(map(is_alive, family))
