"""An imported GPU index means the card that it meant before."""

import subprocess

import pynvml
import pytest

RUN = "docker run {} vllm/vllm-openai m"
UUID = "GPU-0{}000000-0000-0000-0000-000000000000"
LIBCUDA = """
int cuInit(int flags) { return 0; }
int cuDeviceGetUuid(char *uuid, int n) { return n < 3 ? (uuid[0] = (n + 2) % 3, 0) : 101; }
"""


@pytest.fixture
def mixed(nvml, home, monkeypatch):
    """Three unlike cards, of which NVML's 1 is the largest, and no CUDA that could be asked."""
    for number, gib in enumerate((12, 48, 24)):
        nvml.add(gib)
        nvml.cards[-1]["uuid"] = UUID.format(number)
    pynvml.nvmlDeviceGetName.side_effect = lambda card: f"{card['total'] >> 30} GB"
    library = home.write("lib/libcuda.so.1", "")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(library.parent))
    return library


@pytest.mark.parametrize(
    ("line", "gpus", "is_guess"),
    [
        ("CUDA_VISIBLE_DEVICES=0 vllm serve m", [1], True),
        ("CUDA_VISIBLE_DEVICES=2,1 CUDA_DEVICE_ORDER=FASTEST_FIRST vllm serve m", [0, 2], True),
        ("CUDA_VISIBLE_DEVICES=0 CUDA_DEVICE_ORDER=PCI_BUS_ID vllm serve m", [0], False),
        (f"CUDA_VISIBLE_DEVICES={UUID.format(0)} vllm serve m", [UUID.format(0)], False),
        (RUN.format("--gpus device=0"), [0], False),
        (RUN.format("--gpus all -e CUDA_VISIBLE_DEVICES=0"), [1], True),
        (RUN.format("--gpus '\"device=0,2\"' -e CUDA_VISIBLE_DEVICES=0"), [2], True),
        (RUN.format("--gpus '\"device=0,2\"'"), [2, 0], True),
        (RUN.format("--gpus device=0 --privileged=true -e CUDA_VISIBLE_DEVICES=1"), [2], True),
    ],
)
def test_an_index_on_mixed_cards(read, mixed, line, gpus, is_guess):
    imported = read(line)
    assert (imported.server.gpus, "is a guess" in str(imported.warnings)) == (gpus, is_guess)


def test_cuda_is_asked_for_its_order(read, mixed, require):
    require("cc")
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", mixed], input=LIBCUDA, text=True, check=True)
    imported = read("CUDA_VISIBLE_DEVICES=0,1 vllm serve m")
    assert imported.server.gpus == [2, 0] and "guess" not in str(imported.warnings)


def test_device_ids_counted_within_the_variable(read):
    server = read("CUDA_VISIBLE_DEVICES=2,3 vllm serve m --device-ids 1").server
    assert (server.gpus, server.flags["device-ids"]) == (None, "3")


def test_an_engines_named_network_is_joined(read):
    server = read(RUN.format("--network ai --name llm --user $(id -u)")).server
    assert server.engine_args == ["--network=ai", "--network-alias=llm", "--expose=8000"]
