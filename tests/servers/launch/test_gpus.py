"""Choosing and sharing GPUs. NVML is simulated, and the servers are the stand-in."""

import os
from types import SimpleNamespace

import psutil
import pytest

from modelctl.servers.definition import store
from modelctl.servers.live import neighbours, record
from modelctl.servers.live.gpus import wait_until_released
from modelctl.servers.operations import lifecycle
from tests.support.processes import free_port

GIB = 2**30


@pytest.fixture
def start(cli, seven_b, stand_in, nvml):
    def run(name, *args, exit=0):
        return cli(
            "start", seven_b, "--name", name, "--port", free_port(), *args, "--json", exit=exit
        ).json()

    return run


def hold(nvml, index, pid, gib):
    nvml.cards[index].update(holders=[(pid, gib * GIB)], used=gib * GIB)


def fraction(launch):
    command = launch["command"]
    flag = "--gpu-memory-utilization"
    return float(command[command.index(flag) + 1]) if flag in command else None


def test_with_no_gpu_emulation_is_suggested_and_not_chosen(start):
    assert "--emulate" in start("a", exit=2)["error"]["hint"]


def test_a_gpu_with_room_is_picked_among_the_visible(start, nvml, monkeypatch):
    nvml.add(80), nvml.add(24, holders=[(1, 20 * GIB)]), nvml.add(24)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,2")
    launch = start("a", "--dry-run")
    assert (launch["env"]["CUDA_VISIBLE_DEVICES"], fraction(launch)) == ("GPU-2abc-def", None)


def test_named_gpus_stay_within_the_jobs(start, nvml, monkeypatch):
    nvml.add(24), nvml.add(24)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert start("a", "--gpus", "1", "--dry-run")["env"]["CUDA_VISIBLE_DEVICES"] == "GPU-1abc-def"
    for name in ("0", "GPU-0abc-def"):
        assert "outside CUDA_VISIBLE" in start("a", "--gpus", name, exit=2)["error"]["message"]


@pytest.mark.parametrize("saved", ["GPU-0abc-def", "GPU-of-another-host"])
def test_a_saved_gpu_out_of_reach_is_picked_again(
    cli, home, seven_b, stand_in, nvml, monkeypatch, saved
):
    nvml.add(80), nvml.add(24)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    home.write(home.server_file("a"), f'model = "{seven_b}"\ngpus = ["{saved}"]')
    launch = cli("start", "a", "--dry-run", "--json", exit=0).json()
    assert launch["env"]["CUDA_VISIBLE_DEVICES"] == "GPU-1abc-def"
    assert saved in str(launch["warnings"])


def test_with_no_room_the_holder_is_named_and_left_alone(start, nvml):
    nvml.add(24, holders=[(os.getpid(), 20 * GIB)])
    message = start("a", exit=6)["error"]["message"]
    assert f"pid {os.getpid()}" in message and "20.00 GiB" in message


@pytest.mark.parametrize(
    ("args", "said"), [(["--gpus", "3"], "no GPU 3"), (["-tp", "2"], "need 2 GPUs")]
)
def test_gpus_that_are_not_there(start, nvml, args, said):
    nvml.add(24)
    assert said in start("a", *args, exit=2)["error"]["message"]


def test_unified_memory_is_limited_even_when_the_model_cannot_be_sized(
    start, nvml, monkeypatch, home, seven_b
):
    nvml.add(unified=True)
    memory = SimpleNamespace(total=120 * GIB, available=100 * GIB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    home.write(seven_b / "config.json", '{"model_type": "novel"}')
    launch = start("a", "--dry-run")
    assert launch["plan"]["verdict"] == "unknown"
    assert fraction(launch) < 100 / 120


@pytest.mark.slow
def test_a_second_server_avoids_the_first_or_else_gets_a_fraction(start, nvml, cli):
    nvml.add(80), nvml.add(24)
    pid = start("a", "--gpu-memory-utilization", "0.3")["pid"]
    hold(nvml, 0, pid, 24)
    assert store.load("a").gpus == ["GPU-0abc-def"]
    assert cli("status", "a", "--json").json()["gpus"][0]["own_bytes"] == 24 * GIB
    assert start("b", "--dry-run")["env"]["CUDA_VISIBLE_DEVICES"] == "GPU-1abc-def"
    assert 0.6 < fraction(start("b", "--gpus", "0", "--dry-run")) < 0.7


@pytest.mark.slow
def test_a_replaced_servers_memory_counts_as_free(start, nvml):
    nvml.add(24)
    hold(nvml, 0, start("a")["pid"], 23)
    assert "the server a holds" in start("b", "--dry-run", exit=6)["error"]["message"]
    swap = start("b", "--replace", "a", "--dry-run")
    assert (swap["plan"]["verdict"], fraction(swap)) == ("fits", None)


@pytest.mark.slow
def test_servers_on_one_gpu_load_one_at_a_time(start, nvml, stand_in, monkeypatch):
    nvml.add(80)
    (stand_in / "loading").touch()
    first = start("a", "--no-wait", "--gpu-memory-utilization", "0.4")["pid"]
    loading_on = neighbours.loading_on

    def finish_loading_once_waited_for(*args, **options):
        if names := loading_on(*args, **options):
            hold(nvml, 0, first, 32)
            (stand_in / "loading").unlink(missing_ok=True)
        return names

    monkeypatch.setattr(neighbours, "loading_on", finish_loading_once_waited_for)
    assert fraction(start("b", "--no-wait")) < 0.6  # planned with what the first came to hold


@pytest.mark.slow
def test_a_relaunch_waits_for_a_neighbours_load(start, nvml, stand_in, cli):
    nvml.add(80)
    start("a", "--gpu-memory-utilization", "0.4")
    (stand_in / "loading").touch()
    start("b", "--no-wait")
    waits = []

    def finish_loading_once_waited_for(step):
        if "Waiting for b" in step:
            waits.append(step)
            (stand_in / "loading").unlink(missing_ok=True)

    lifecycle.spawn(record.read("a"), finish_loading_once_waited_for)
    assert waits and cli("status", "b", "--json").json()["state"] == "ready"


def test_a_stop_waits_for_the_driver_to_free_the_memory(nvml):
    nvml.add(24, holders=[(7, GIB)])
    waits = []

    def release_at_the_second_wait(step):
        waits.append(step)
        if len(waits) == 2:
            nvml.cards[0]["holders"] = []

    wait_until_released(["GPU-0abc-def"], {7}, release_at_the_second_wait)
    assert len(waits) == 2


@pytest.mark.slow
def test_a_failure_names_who_holds_the_gpu(start, nvml, stand_in):
    nvml.add(80, holders=[(os.getpid(), 9 * GIB)])
    words = "ValueError: (70/80 GiB) on startup is less than desired GPU memory utilization"
    (stand_in / "dying-words").write_text(words)
    error = start("a", exit=1)["error"]
    assert (error["code"], f"pid {os.getpid()}" in error["message"]) == ("gpu-in-use", True)
