"""Common cards, for planning on one that this machine does not have."""

import re

from modelctl.errors import BadInput
from modelctl.memory.gpus import Gpu
from modelctl.memory.units import GIB, MIB
from modelctl.wording import did_you_mean

# Key: name, GiB as CUDA reports it, compute capability.
CARDS = {
    "rtx3060": ("RTX 3060", 11.63, (8, 6)),
    "rtx3090": ("RTX 3090", 23.56, (8, 6)),
    "rtx4080": ("RTX 4080", 15.57, (8, 9)),
    "rtx4090": ("RTX 4090", 23.52, (8, 9)),
    "rtx5080": ("RTX 5080", 15.46, (12, 0)),
    "rtx5090": ("RTX 5090", 31.36, (12, 0)),
    "a5000": ("RTX A5000", 23.55, (8, 6)),
    "a6000": ("RTX A6000", 47.40, (8, 6)),
    "rtx6000-ada": ("RTX 6000 Ada", 47.37, (8, 9)),
    "rtx-pro-6000": ("RTX PRO 6000", 94.97, (12, 0)),
    "t4": ("T4", 14.56, (7, 5)),
    "a10g": ("A10G", 22.06, (8, 6)),
    "a40": ("A40", 44.42, (8, 6)),
    "l4": ("L4", 22.03, (8, 9)),
    "l40s": ("L40S", 44.39, (8, 9)),
    "a100-40gb": ("A100 40GB", 39.49, (8, 0)),
    "a100": ("A100 80GB", 79.25, (8, 0)),
    "h100": ("H100 80GB", 79.19, (9, 0)),
    "h100-pcie": ("H100 PCIe", 79.19, (9, 0)),
    "h20": ("H20", 95.00, (9, 0)),
    "h100-nvl": ("H100 NVL", 93.09, (9, 0)),
    "h200": ("H200", 139.80, (9, 0)),
    "b200": ("B200", 178.35, (10, 0)),
    "dgx-spark": ("DGX Spark", 121.63, (12, 1)),
}
UNIFIED = {"dgx-spark"}
UNITS = {"gib": GIB, "gb": GIB, "g": GIB, "": GIB, "mib": MIB, "mb": MIB}


def card(name: str | None, memory: str | None) -> Gpu:
    """Describe an idle card. `memory` overrides its size, or alone describes an unnamed one."""
    key = "" if name is None else _key(name)
    title, gib, capability = CARDS.get(key, ("GPU", 0, (0, 0)))
    total = int(gib * GIB) if memory is None else read_size(memory, "--gpu-memory")
    return Gpu(0, "", title, total, total, unified=key in UNIFIED, capability=capability)


def _key(name: str) -> str:
    for key, (title, _, _) in CARDS.items():
        if normalized_name(name) in (normalized_name(key), normalized_name(title)):
            return key
    choices = f"Choose from {', '.join(CARDS)}, or give --gpu-memory 24GiB."
    raise BadInput(
        f"modelctl does not know a GPU called {name!r}.",
        " ".join(filter(None, (did_you_mean(name.lower(), CARDS), choices))),
        code="unknown-gpu",
    )


def normalized_name(name: str) -> str:
    """Strip from a card's name what differs between ways of writing it."""
    return re.sub(r"nvidia|geforce|rtx|[\s_-]", "", name.lower())


def read_size(memory: str, origin: str) -> int:
    """Read a device's size in bytes. GB means GiB here, as it does on a card's box."""
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([a-z]*)", memory.strip().lower())
    total = float(found[1]) * UNITS.get(found[2], 0) if found else 0
    if not GIB / 4 <= total <= 2**14 * GIB:
        raise BadInput(f"{origin} {memory!r} is not a GPU's size.", "Write it like 24GiB.")
    return int(total)
