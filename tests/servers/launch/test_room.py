"""What fits beside what. NVML is simulated, and the servers are the stand-in."""

import pytest

from modelctl.memory.units import GIB
from modelctl.servers.launch.prepare import refusal_without
from modelctl.servers.live import neighbours
from modelctl.servers.live.instance import pids_of
from tests.support.processes import free_port

pytestmark = pytest.mark.slow


@pytest.fixture
def pair(cli, seven_b, stand_in):
    """Leaves `b` stopped and `a` running, and returns the plan of `a`."""

    def run(*flags):
        for name in "ba":
            words = ["--name", name, "--port", free_port(), "--on-demand", *flags]
            cli("start", seven_b, *words, exit=0)
            if name == "b":
                cli("stop", "b", exit=0)
        return cli("plan-memory", "a", "--json").json()

    return run


def test_a_loading_neighbour_counts_by_its_plan(pair, nvml, monkeypatch):
    nvml.add(24)
    pair()
    assert refusal_without("b", []) is None  # The simulated driver shows nothing held.

    monkeypatch.setattr(neighbours, "loading_on", lambda _, besides: {"a"} - set(besides))
    assert refusal_without("b", []).code == "does-not-fit"
    assert refusal_without("b", ["a"]) is None


def test_a_server_is_not_squeezed_while_another_could_make_way(pair, nvml, cli):
    nvml.add(80)
    plan = pair()
    held = 80 * GIB - plan["weights_bytes"] - plan["overhead_bytes"] - 2 * plan["request_bytes"]
    held -= 2 * GIB
    nvml.cards[0].update(holders=[(min(pids_of("a")), held)], used=held)

    assert "beside a" in refusal_without("b", []).message
    assert refusal_without("b", ["a"]) is None
    cli("start", "b", "--dry-run", exit=0)


def test_emulated_servers_share_a_device_of_a_given_size(pair, cli, monkeypatch):
    monkeypatch.setenv("MODELCTL_EMULATED_MEMORY", "40GiB")
    pair("--emulate")
    assert refusal_without("b", []).code == "does-not-fit"
    cli("start", "b", exit=6)
    assert refusal_without("b", ["a"]) is None
