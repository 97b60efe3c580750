"""A stand-in for the NVIDIA driver, behind the real pynvml module."""

from unittest.mock import create_autospec

import pynvml
import pytest

from modelctl.memory.units import GIB

RESERVED = GIB // 2


@pytest.fixture
def nvml(monkeypatch):
    """`nvml.add(...)` plugs in a GPU. Signatures, structs and errors are the real module's."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    driver = Driver()
    for name in (name for name in vars(Driver) if name.startswith("nvml")):
        stand_in = create_autospec(getattr(pynvml, name), side_effect=getattr(driver, name))
        monkeypatch.setattr(pynvml, name, stand_in)
    return driver


class Driver:
    def __init__(self):
        self.cards, self.name = [], "NVIDIA Test Card"
        self.version, self.cuda, self.error = "580.95", 13000, None

    def add(self, gib=24, *, holders=(), unlisted=0, unified=False, lost=False):
        uuid = f"GPU-{len(self.cards)}abc-def"
        used = sum(held or 0 for _, held in holders) + unlisted
        card = {"uuid": uuid, "total": gib * GIB, "used": used, "holders": holders}
        self.cards.append(card | {"unified": unified, "lost": lost})

    def nvmlInit(self):
        if self.error:
            raise pynvml.NVMLError(self.error)

    def nvmlShutdown(self):
        pass

    def nvmlSystemGetDriverVersion(self):
        return self.version

    def nvmlSystemGetCudaDriverVersion(self):
        return self.cuda

    def nvmlDeviceGetCount(self):
        return len(self.cards)

    def nvmlDeviceGetHandleByIndex(self, index):
        if self.cards[index]["lost"]:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)
        return self.cards[index]

    def nvmlDeviceGetUUID(self, card):
        return card["uuid"]

    def nvmlDeviceGetName(self, card):
        return self.name

    def nvmlDeviceGetCudaComputeCapability(self, card):
        return (8, 9)

    def nvmlDeviceGetMemoryInfo(self, card, version=None):
        if card["unified"]:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        assert version == pynvml.nvmlMemory_v2
        total, used = card["total"], card["used"]
        return pynvml.c_nvmlMemory_v2_t(version, total + RESERVED, RESERVED, total - used, used)

    def nvmlDeviceGetComputeRunningProcesses(self, card):
        listed = ({"pid": pid, "usedGpuMemory": held} for pid, held in card["holders"])
        return [pynvml.nvmlFriendlyObject(process) for process in listed]
