"""How quick each card is, by its maker's figures."""

import re
from typing import NamedTuple

from modelctl.memory.cards import card_key
from modelctl.memory.gpus import Gpu
from modelctl.memory.units import GIB


class CardSpeed(NamedTuple):
    bandwidth: float
    """Of its memory, in GB/s."""
    teraflops: float
    """Dense, in 16 bits with sums in 32."""
    pcie: int = 4
    """The generation that, with 16 lanes, is as quick as its slot."""
    nvlink: float = 0
    """In GB/s each way, for a card that always has it. A bridge is an option, and is left out."""
    flops_per_cycle: int = 1024
    """What the tensor cores of one multiprocessor do."""

    @property
    def cycles(self) -> float:
        """The cycles a second of all its multiprocessors together."""
        return self.teraflops * 1e12 / self.flops_per_cycle


HALVED = 512
"""A GeForce sums in 32 bits at half its tensor cores' rate, and so comes close to its peak."""
GEFORCE = {
    "2060": (336, 26, 3),
    "2060 Super": (448, 29, 3),
    "2070": (448, 30, 3),
    "2070 Super": (448, 36, 3),
    "2080": (448, 40, 3),
    "2080 Super": (496, 45, 3),
    "2080 Ti": (616, 54, 3),
    "3050": (224, 18, 3),
    "3050 6GB": (168, 14, 3),
    "3060": (360, 25, 4),
    "3060 8GB": (240, 25, 4),
    "3060 Ti": (448, 32, 4),
    "3070": (448, 41, 4),
    "3070 Ti": (608, 43, 4),
    "3080": (760, 60, 4),
    "3080 12GB": (912, 61, 4),
    "3080 Ti": (912, 68, 4),
    "3090": (936, 71, 4),
    "3090 Ti": (1008, 80, 4),
    "4060": (272, 30, 3),
    "4060 Ti": (288, 44, 3),
    "4070": (504, 58, 4),
    "4070 Super": (504, 71, 4),
    "4070 Ti": (504, 80, 4),
    "4070 Ti Super": (672, 88, 4),
    "4080": (717, 97, 4),
    "4080 Super": (736, 104, 4),
    "4090": (1008, 165, 4),
    "4090 D": (1008, 147, 4),
    "5050": (320, 26, 4),
    "5060": (448, 38, 4),
    "5060 Ti": (448, 47, 4),
    "5070": (672, 62, 5),
    "5070 Ti": (896, 88, 5),
    "5080": (960, 113, 5),
    "5090": (1792, 210, 5),
}
# Each card by its title in `cards.py` and by NVML's name. Only a whole name counts, since a
# laptop's or a PCIe card has its sibling's name and a word more.
OTHERS = {
    "Titan RTX": CardSpeed(672, 130, 3),
    "Quadro RTX 4000": CardSpeed(416, 57, 3),
    "Quadro RTX 5000": CardSpeed(448, 89, 3),
    "Quadro RTX 6000, Quadro RTX 8000": CardSpeed(672, 130, 3),
    "RTX A2000": CardSpeed(288, 32),
    "RTX A4000": CardSpeed(448, 77),
    "RTX A4500": CardSpeed(640, 95),
    "RTX A5000": CardSpeed(768, 111),
    "RTX A5500": CardSpeed(768, 136),
    "RTX A6000": CardSpeed(768, 155),
    "RTX 2000 Ada": CardSpeed(224, 48, 3),
    "RTX 4000 Ada": CardSpeed(360, 107),
    "RTX 4500 Ada": CardSpeed(432, 158),
    "RTX 5000 Ada": CardSpeed(576, 261),
    "RTX 6000 Ada": CardSpeed(960, 364),
    "RTX PRO 2000": CardSpeed(288, 68),
    "RTX PRO 4000": CardSpeed(672, 147, 5),
    "RTX PRO 4500": CardSpeed(896, 203, 5),
    "RTX PRO 5000": CardSpeed(1344, 258, 5),
    "RTX PRO 6000, RTX PRO 6000 Workstation Edition": CardSpeed(1792, 468, 5),
    "RTX PRO 6000 Max-Q Workstation Edition": CardSpeed(1792, 439, 5),
    "RTX PRO 6000 Server Edition": CardSpeed(1597, 468, 5),
    "T4, Tesla T4": CardSpeed(320, 65, 3),
    "A10": CardSpeed(600, 125),
    "A10G": CardSpeed(600, 70, 4, 0, HALVED),
    "A30": CardSpeed(933, 165, 4, 0, 2048),
    "A40": CardSpeed(696, 150),
    "L4": CardSpeed(300, 121),
    "L20": CardSpeed(864, 120, 4, 0, HALVED),
    "L40": CardSpeed(864, 181, 4, 0, HALVED),
    "L40S": CardSpeed(864, 362),
    "A100 40GB, A100-SXM4-40GB": CardSpeed(1555, 312, 4, 300, 2048),
    "A100 80GB, A100-SXM4-80GB": CardSpeed(2039, 312, 4, 300, 2048),
    "A100-PCIE-40GB": CardSpeed(1555, 312, 4, 0, 2048),
    "A100 80GB PCIe": CardSpeed(1935, 312, 4, 0, 2048),
    "H100 80GB, H100 80GB HBM3": CardSpeed(3350, 989, 5, 450, 4096),
    "H100 PCIe": CardSpeed(2000, 756, 5, 0, 4096),
    "H100 NVL": CardSpeed(3900, 835, 5, 0, 4096),
    "H20": CardSpeed(4000, 148, 5, 450),
    "H200": CardSpeed(4800, 989, 5, 450, 4096),
    "H200 NVL": CardSpeed(4800, 835, 5, 0, 4096),
    "B200": CardSpeed(7700, 2250, 5, 900, 8192),
    "DGX Spark, GB10": CardSpeed(273, 125),
}


def card_speed(gpu: Gpu) -> CardSpeed | None:
    """Look a card up. NVML gives some cards of two sizes one name, so the size is tried first."""
    sized = f"{gpu.name} {round(gpu.total_bytes / GIB)}GB"
    names = (sized, gpu.name, re.sub(r" \d+GB$", "", gpu.name))
    return next(filter(None, (_SPEEDS.get(card_key(name)) for name in names)), None)


_SPEEDS = {card_key(name): CardSpeed(*figures, 0, HALVED) for name, figures in GEFORCE.items()}
_SPEEDS |= {card_key(name): speed for names, speed in OTHERS.items() for name in names.split(",")}
