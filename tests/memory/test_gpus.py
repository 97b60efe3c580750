import os
from types import SimpleNamespace

import psutil
import pynvml
import pytest

from modelctl import paths
from modelctl.checkpoint import open_checkpoint
from modelctl.memory.gpus import order_doubt, survey, visible_gpus
from modelctl.memory.settings.conditions import Conditions
from modelctl.memory.units import GIB
from modelctl.servers.launch import placement, planning
from tests.memory.configs import DENSE

NO_SUCH_PID = 2**22 + 1


@pytest.fixture
def launch(folder):
    def plan(config=DENSE, flags=None, release=(0, 35, 0), freed_pids=(), **options):
        checkpoint = open_checkpoint(str(folder(config)))
        gpus, warnings = placement.once_freed(visible_gpus({}), freed_pids, emulated=False)
        inputs = planning.PlanInputs(
            gpus, Conditions(release, True, False, {}, **options), warnings
        )
        return planning.plan_launch(checkpoint, flags or {}, inputs)

    return plan


@pytest.fixture
def unified(nvml, monkeypatch):
    nvml.add(unified=True)
    memory = SimpleNamespace(total=120 * GIB, available=100 * GIB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)


def test_without_a_driver_there_are_no_gpus(nvml, plan):
    pynvml.nvmlInit.side_effect = pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)
    assert survey() == (None, [], [])
    assert "--gpu rtx4090" in plan(DENSE, gpu=None, exit=2)["error"]["hint"]


def test_a_gpu_has_cudas_total_and_its_holders(nvml):
    nvml.add(24, holders=[(7, 3 * GIB), (8, None)])
    [gpu] = visible_gpus({})
    assert (gpu.total_bytes, gpu.free_bytes) == (24 * GIB, 21 * GIB)
    assert gpu.holders == ((7, 3 * GIB), (8, 0))
    assert survey().driver.version == "580.95"


@pytest.mark.parametrize(
    ("selection", "indices"),
    [("2,0", [2, 0]), ("GPU-1a, 0", [1, 0]), ("0,9,1", [0]), ("", []), ("-1", []), ("GPU-", [])],
)
def test_cuda_visible_devices_is_read_as_cuda_reads_it(nvml, selection, indices):
    for _ in range(3):
        nvml.add()
    assert [gpu.index for gpu in visible_gpus({"CUDA_VISIBLE_DEVICES": selection})] == indices


def test_a_lost_gpu_does_not_hide_the_others(nvml):
    nvml.add(lost=True)
    nvml.add()
    assert [gpu.index for gpu in visible_gpus({})] == [1]


@pytest.mark.parametrize("flags", ["", "--gpus 0", "--device-ids 0"])
def test_a_driver_upgrade_is_named_however_the_gpu_is_chosen(nvml, plan, flags):
    nvml.add()
    nvml.error = pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH
    assert plan(DENSE, flags, gpu=None, exit=2)["error"]["code"] == "driver-mismatch"


@pytest.mark.parametrize("flag", ["--gpus", "--device-ids"])
def test_a_chosen_gpu_that_is_missing_or_lost_is_named(nvml, plan, flag):
    nvml.add()
    message = plan(DENSE, f"{flag} 0,1", gpu=None, exit=2)["error"]["message"]
    assert message == f"There is no GPU 1 for {flag}."
    nvml.add(lost=True)
    assert (
        "GPU 1 does not answer" in plan(DENSE, f"{flag} 0,1", gpu=None, exit=2)["error"]["message"]
    )


def test_any_number_among_unlike_cards_puts_their_order_in_doubt(nvml):
    nvml.add()
    nvml.add()
    pynvml.nvmlDeviceGetName.side_effect = lambda card: card["uuid"]
    assert order_doubt({"CUDA_VISIBLE_DEVICES": "GPU-0abc,1"})
    assert not order_doubt({"CUDA_VISIBLE_DEVICES": "GPU-0abc,GPU-1abc"})


def test_the_plan_takes_the_roomiest_gpu_unless_told(nvml, plan, monkeypatch):
    nvml.add(holders=[(1, 10 * GIB)])
    nvml.add()
    assert plan(DENSE, gpu=None)["gpus"][0]["index"] == 1
    assert plan(DENSE, "--gpus 0", gpu=None)["other_processes_bytes"] == 10 * GIB
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert plan(DENSE, gpu=None)["gpus"][0]["index"] == 0


def test_a_neighbour_shrinks_the_cache_in_035_and_stops_an_older_release(nvml, plan):
    nvml.add(holders=[(1, 6 * GIB)])
    idle = plan(DENSE, "--gpu-memory 24GiB", gpu=None)["kv_cache_bytes"]
    assert plan(DENSE, gpu=None, exit=0)["kv_cache_bytes"] == pytest.approx(idle - 6 * GIB, 1e-3)

    refused = plan(DENSE, "--vllm-version 0.32", gpu=None, exit=6)
    assert "free on GPU 0" in refused["reason"]
    assert refused["changes"][0]["flags"] == "--gpu-memory-utilization 0.71"


def test_the_gpu_with_least_room_decides_for_all(nvml, plan):
    nvml.add()
    nvml.add(holders=[(1, 8 * GIB)])
    idle, busy = plan(DENSE, "-tp 2", gpu=None)["gpus"]
    assert idle["kv_cache_bytes"] == busy["kv_cache_bytes"]
    assert idle["unused_bytes"] - busy["unused_bytes"] == 8 * GIB


def test_too_few_gpus_do_not_fit_unless_other_nodes_have_the_rest(nvml, plan):
    nvml.add()
    assert "need 2 GPUs" in plan(DENSE, "-tp 2", gpu=None, exit=6)["reason"]
    assert len(plan(DENSE, "-pp 2 --nnodes 2", gpu=None, exit=0)["gpus"]) == 2


@pytest.mark.parametrize(
    ("flags", "count"),
    [
        ({}, 1),
        ({"tensor-parallel-size": 2, "pipeline-parallel-size": 2, "data-parallel-size": 2}, 8),
        ({"tensor-parallel-size": 4, "pipeline-parallel-size": 2, "nnodes": 2}, 4),
        ({"tensor-parallel-size": 2, "data-parallel-size": 4, "data-parallel-size-local": 1}, 2),
    ],
)
def test_gpus_needed_on_this_node(flags, count):
    assert planning.gpus_needed(flags) == count


def test_a_shared_gpu_gets_a_limit_that_fits(nvml, launch):
    nvml.add(holders=[(1, 9 * GIB)])
    first = launch(release=(0, 32, 0))
    assert (first.verdict, first.limit) == ("does-not-fit", {})
    limit = launch(release=(0, 32, 0), shared=True).limit
    assert launch(flags=limit, release=(0, 32, 0)).verdict == "fits"


@pytest.mark.parametrize("release", [(0, 25, 1), (0, 35, 0)])
@pytest.mark.parametrize(
    ("flags", "tokens"),
    [
        ({"max-model-len": 8192}, 4 * 8192),
        ({"max-model-len": 40000}, 4 * 32768),
        ({"max-model-len": 40000, "max-num-seqs": 1}, 40000),
    ],
)
def test_an_on_demand_server_takes_room_for_a_few_requests(nvml, launch, release, flags, tokens):
    nvml.add(48)
    plan = launch(flags=flags, release=release, on_demand=True)
    assert plan.verdict == "fits"
    assert plan.limit == {"gpu-memory-utilization": plan.capacity.gpu_memory_utilization}
    spare = plan.fullest.kv_cache_bytes * (1 - tokens / plan.capacity.kv_cache_tokens)
    assert 0 < spare < 1.5 * GIB


def test_an_on_demand_server_keeps_its_own_fraction_or_a_card_that_it_needs_whole(nvml, launch):
    nvml.add(9)
    assert launch(flags={"gpu-memory-utilization": 0.9}, on_demand=True).limit == {}
    assert launch(flags={"max-model-len": 32768}, on_demand=True).limit == {}


def test_a_fixed_cache_on_unified_memory_gets_the_fraction_that_it_needs(unified, launch):
    plan = launch(flags={"kv-cache-memory-bytes": 10 * GIB})
    share = plan.fullest
    needed = (share.weights_bytes + share.overhead_bytes + share.kv_cache_bytes) / (120 * GIB)
    assert needed <= plan.limit["gpu-memory-utilization"] < needed + 0.01
    assert "peaks can pass the fraction" in plan.warnings[0]


def test_unified_memory_keeps_a_tenth_for_the_system(unified, launch):
    plan = launch()
    assert plan.limit == {"gpu-memory-utilization": 0.72}
    assert plan.capacity.gpu_memory_utilization == 0.72
    assert plan.fullest.unused_bytes >= 12 * GIB


@pytest.mark.parametrize("config", [{"model_type": "novel"}, DENSE | {"hidden_size": "wide"}])
def test_unified_memory_is_limited_even_when_the_verdict_is_unknown(unified, launch, config):
    plan = launch(config)
    assert plan.verdict == "unknown"
    assert plan.limit == {"gpu-memory-utilization": 0.72}


def test_a_users_own_limit_on_unified_memory_stands_but_draws_a_warning(unified, launch):
    plan = launch(flags={"gpu-memory-utilization": 0.8})
    assert plan.limit == {}
    assert "freeze" in plan.warnings[0]


def test_memory_that_nvml_cannot_attribute_is_taken_to_be_the_leaving_servers(nvml, launch):
    nvml.add(holders=[(NO_SUCH_PID, 22 * GIB)])
    assert launch().verdict == "does-not-fit"
    plan = launch(freed_pids={os.getpid()})
    assert (plan.verdict, plan.warnings) == ("fits", (placement.UNSEEN_PROCESSES,))


def test_a_visible_strangers_memory_is_never_counted_as_free(nvml, launch):
    nvml.add(holders=[(os.getppid(), 22 * GIB)])
    assert launch(freed_pids={os.getpid()}).verdict == "does-not-fit"


def test_a_server_is_planned_from_its_file_with_its_own_memory_free(
    nvml, plan, home, folder, monkeypatch
):
    nvml.add()
    nvml.add(holders=[(os.getpid(), 20 * GIB), (1, GIB)])
    text = f'model = "{folder(DENSE)}"\ngpus = [1]\n[vllm]\nmax-model-len = 40000\n'
    home.write(home.server_file("qwen"), text)
    assert plan("qwen", gpu=None, exit=6)["compile_cache"] == "cold"

    monkeypatch.setattr(placement, "pids_of_all", lambda names: {os.getpid() for _ in names})
    home.write(paths.compile_cache_dir("qwen") / "vllm/torch_compile_cache/graph", "")
    running = plan("qwen", "--kv-cache-dtype fp8", gpu=None, exit=0)
    assert running["other_processes_bytes"] == GIB
    assert (running["max_model_len"], running["kv_cache_dtype"]) == (40000, "fp8")
    assert running["compile_cache"] == "warm"
