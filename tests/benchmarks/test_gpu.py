"""The command for a machine with a GPU reports what fails, hangs or differs."""

import os
import time
from types import SimpleNamespace

import pytest

from benchmarks import gpu, gpu_readings


@pytest.mark.parametrize(
    ("code", "seconds", "result"),
    [
        ("print('fine')", 60, "passed"),
        ("print('fine'); exit(1)", 60, "failed"),
        ("import time; time.sleep(600)", 0.1, "out of time"),
    ],
)
def test_each_part_has_its_result_in_the_report(code, seconds, result):
    part = gpu.run("A part", ["-c", code], time.monotonic() + seconds)
    assert f"| A part | {result} |" in gpu.report("A card.", [part])


def test_the_tests_that_it_names_exist():
    assert all((gpu.ROOT / words[0].partition("::")[0]).exists() for words in gpu.TESTS.values())


@pytest.mark.parametrize(("cudas_gib", "differences"), [(24, 0), (23, 3)])
def test_readings_are_held_to_cudas(nvml, cudas_gib, differences):
    nvml.add(24)
    card, held = nvml.cards[0], gpu_readings.HELD
    device = SimpleNamespace(
        uuid=card["uuid"][4:], name="NVIDIA Test Card", major=8, minor=9, is_integrated=0
    )
    cuda = SimpleNamespace(
        device_count=lambda: 1,
        get_device_properties=lambda _: device,
        mem_get_info=lambda _: (cudas_gib * 2**30 - held, cudas_gib * 2**30),
    )

    def allocate(*_, **__):
        card.update(used=held, holders=[(os.getpid(), held)])

    torch = SimpleNamespace(cuda=cuda, uint8=None, empty=allocate)
    assert gpu_readings.count_differences(gpu_readings.comparisons(torch)) == differences
