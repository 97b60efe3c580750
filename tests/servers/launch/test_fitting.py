"""What `start` takes from a plan. NVML is simulated, and nothing is launched."""

import pytest

from modelctl.memory.units import GIB
from tests.support.processes import free_port

SLICE = "MIG-5c89852c-d268-c3f3-1b07-005d5ae1dc3f"


@pytest.fixture
def start(cli, seven_b, stand_in, nvml):
    def run(*args, exit=0):
        words = ["--name", "a", "--port", free_port(), *args, "--dry-run", "--json"]
        return cli("start", seven_b, *words, exit=exit).json()

    return run


@pytest.fixture
def plan(cli, seven_b):
    return lambda *args, exit=None: cli("plan-memory", seven_b, *args, "--json", exit=exit).json()


def test_device_ids_count_within_the_visible_gpus(start, plan, nvml, monkeypatch):
    nvml.add(holders=[(1, 23 * GIB)]), nvml.add(), nvml.add(), nvml.add()
    assert plan("--device-ids", "0", exit=6)["gpus"][0]["index"] == 0

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    launch = start("--device-ids", "0")
    assert launch["plan"]["gpus"][0]["index"] == 2
    assert launch["env"]["CUDA_VISIBLE_DEVICES"] == "2,3"
    assert plan("--device-ids", "1")["gpus"][0]["index"] == 3
    assert "within CUDA_VISIBLE_DEVICES=2,3" in start("--device-ids", "2", exit=2)["error"]["hint"]


def test_a_mig_slice_is_passed_through_unplanned(start, plan, nvml, monkeypatch):
    nvml.add(80)
    named = start("--gpus", SLICE)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", SLICE)
    for launch in (named, start()):
        assert (launch["env"]["CUDA_VISIBLE_DEVICES"], launch["plan"]) == (SLICE, None)
    assert "--gpu-memory" in plan(exit=2)["error"]["hint"]


def test_an_on_demand_server_is_launched_with_a_share_of_the_card(start, nvml):
    nvml.add(80)
    flag = "--gpu-memory-utilization"
    assert flag not in start("--max-model-len", "8192")["command"]
    command = start("--max-model-len", "8192", "--on-demand")["command"]
    assert 0.2 < float(command[command.index(flag) + 1]) < 0.35
