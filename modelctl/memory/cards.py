"""Common cards, for planning on one that this machine does not have."""

import re

from modelctl.errors import BadInput
from modelctl.memory.gpus import ADA, BLACKWELL, TURING, Gpu
from modelctl.memory.units import GIB, MIB

_Card = tuple[str, float, tuple[int, int]]
"""Its name, its GiB as CUDA reports them, and its compute capability."""

CARDS: dict[str, _Card] = {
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
# For each compute capability, the GB on each card's box. A name alone means the first size.
NAMEPLATES: dict[tuple[int, int], dict[str, tuple[int, ...]]] = {
    TURING: {
        "RTX 2060": (6, 12),
        "RTX 2060 Super": (8,),
        "RTX 2070": (8,),
        "RTX 2070 Super": (8,),
        "RTX 2080": (8,),
        "RTX 2080 Super": (8,),
        "RTX 2080 Ti": (11,),
        "Titan RTX": (24,),
        "Quadro RTX 4000": (8,),
        "Quadro RTX 5000": (16,),
        "Quadro RTX 6000": (24,),
        "Quadro RTX 8000": (48,),
    },
    (8, 6): {
        "RTX 3050": (8, 6),
        "RTX 3060": (12, 8),
        "RTX 3060 Ti": (8,),
        "RTX 3070": (8,),
        "RTX 3070 Ti": (8,),
        "RTX 3080": (10, 12),
        "RTX 3080 Ti": (12,),
        "RTX 3090": (24,),
        "RTX 3090 Ti": (24,),
        "RTX A2000": (6, 12),
        "RTX A4000": (16,),
        "RTX A4500": (20,),
        "RTX A5500": (24,),
    },
    ADA: {
        "RTX 4060": (8,),
        "RTX 4060 Ti": (8, 16),
        "RTX 4070": (12,),
        "RTX 4070 Super": (12,),
        "RTX 4070 Ti": (12,),
        "RTX 4070 Ti Super": (16,),
        "RTX 4080": (16,),
        "RTX 4080 Super": (16,),
        "RTX 4090": (24,),
        "RTX 4090 D": (24,),
        "RTX 2000 Ada": (16,),
        "RTX 4000 Ada": (20,),
        "RTX 4500 Ada": (24,),
        "RTX 5000 Ada": (32,),
    },
    (12, 0): {
        "RTX 5050": (8,),
        "RTX 5060": (8,),
        "RTX 5060 Ti": (8, 16),
        "RTX 5070": (12,),
        "RTX 5070 Ti": (16,),
        "RTX 5080": (16,),
        "RTX 5090": (32,),
        "RTX PRO 2000": (16,),
        "RTX PRO 4000": (24,),
        "RTX PRO 4500": (32,),
        "RTX PRO 5000": (48, 72),
    },
}
UNIFIED = {"DGX Spark"}
UNITS = {"gib": GIB, "gb": GIB, "g": GIB, "": GIB, "mib": MIB, "mb": MIB}


def card(name: str | None, memory: str | None) -> Gpu:
    """Describe an idle card. `memory` overrides its size, or alone describes an unnamed one."""
    title, gib, capability = ("GPU", 0.0, (0, 0)) if name is None else _named(name)
    total = int(gib * GIB) if memory is None else read_size(memory, "--gpu-memory")
    return Gpu(0, "", title, total, total, unified=title in UNIFIED, capability=capability)


def usable_gib(nameplate: int, capability: tuple[int, int]) -> float:
    """Estimate CUDA's figure for a card, by what the reported RTX cards keep back."""
    return round(nameplate - 0.28 - nameplate / 120 - 0.12 * (capability >= BLACKWELL), 2)


def is_part_of_a_card(gpu: Gpu) -> bool:
    """Whether it is described as a MIG slice would be: a large card's name, and less memory."""
    sizes = (gib for title, gib, _ in CARDS.values() if title == gpu.name and gib > 39)
    return gpu.total_bytes < 0.6 * GIB * next(sizes, 0)


def card_key(name: str) -> str:
    """Reduce a card's name, as it is typed or as NVML gives it, to what tells it from others."""
    return re.sub("generation|blackwell", "", normalized_name(name))


def _named(name: str) -> _Card:
    wanted = card_key(name)
    for key, reported in CARDS.items():
        if wanted in (normalized_name(key), normalized_name(reported[0])):
            return reported
    for capability, cards in NAMEPLATES.items():
        for title, sizes in cards.items():
            plain = normalized_name(title)
            for gb in sizes:
                if wanted not in (plain, f"{plain}{gb}g", f"{plain}{gb}gb"):
                    continue
                if gb == sizes[0] and plain in map(normalized_name, CARDS):
                    return _named(title)
                shown = f"{title} {gb}GB" if sizes[1:] else title
                return shown, usable_gib(gb, capability), capability
    others = ", ".join(key for key in CARDS if not re.fullmatch(r"rtx\d+", key))
    raise BadInput(
        f"modelctl does not know a GPU called {name!r}.",
        f"{_respelled(name)}Give its size in place of its name, such as --gpu-memory 24GiB. Or "
        "name a desktop RTX card from the 20 series on, like rtx4070ti-super, rtx4060ti-16gb or "
        f"a4000, or one of {others}.",
        code="unknown-gpu",
    )


def _respelled(name: str) -> str:
    """Mend a slip that no card has for its name. A name that is merely close is another card's."""
    typed = re.sub(r"[\s_-]", "", name.lower())
    titles = (title for cards in NAMEPLATES.values() for title in cards)
    meant = []
    for key in (title.lower().replace(" ", "") for title in titles):
        jumbled = sorted(typed[:3]) == sorted("rtx") and key == f"rtx{typed[3:]}"
        lacks_a_digit = any(typed == key[:at] + key[at + 1 :] for at in range(3, 7))
        if jumbled or (lacks_a_digit and re.fullmatch(r"rtx\d{3}\D*", typed)):
            meant.append(key)
    return f"Did you mean {meant[0]}? " if len(meant) == 1 else ""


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
