"""The sizes in a checkpoint's safetensors headers, summed by the section of the model."""

import json
import re
from collections import Counter
from collections.abc import Iterator

from modelctl.checkpoint import Checkpoint
from modelctl.memory.fields import BadCheckpoint
from modelctl.memory.units import MIB
from modelctl.wording import size

LARGEST_HEADER = 32 * MIB
FLOAT_WIDTHS = {"F16": 2, "BF16": 2, "F32": 4, "F64": 8}
SECTIONS = {
    "unused": r"rotary_emb\.|\.(g_idx|weight_shape)$|\.\d+\.(embed_tokens|shared_head\.head)\."
    r"|^(talker|code2wav|token2wav)\.",
    "audio": r"audio",
    "vision": r"vis(ual|ion)|projector|patch_merger",
    "draft": r"\bmtp",
    "head": r"\blm_head\.",
}
LAYER = re.compile(r"\blayers\.(\d{1,6})\.")


class Stored:
    """Floats are counted apart, because vLLM converts them to the dtype it runs in."""

    def __init__(self) -> None:
        self.floats: Counter[str] = Counter()
        self.other_bytes: Counter[str] = Counter()

    def bytes_in(self, section: str, float_bytes: int) -> int:
        return self.floats[section] * float_bytes + self.other_bytes[section]


def read_headers(checkpoint: Checkpoint, layer_count: int) -> Stored | None:
    """None unless every shard can be had, with its layers named in the usual way."""
    shards = _shards(checkpoint)
    if not shards:
        return None
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(8) as pool:  # On the Hub, each is a round trip.
        sums = list(pool.map(lambda shard: _summed(checkpoint, shard, layer_count), shards))
    total = Stored()
    for stored in sums:
        if stored is None:
            return None
        total.floats += stored.floats
        total.other_bytes += stored.other_bytes
    return total if total.bytes_in("layers.0", 1) else None


def _shards(checkpoint: Checkpoint) -> list[str]:
    names = [name for name in checkpoint.source.filenames() if name.endswith(".safetensors")]
    if "model.safetensors" in names:
        return ["model.safetensors"]
    # The index can be tens of megabytes, and numbered names say as much.
    numbered = [name for name in names if re.fullmatch(r"model.*-\d+-of-\d+\.safetensors", name)]
    totals = {int(name.removesuffix(".safetensors").rpartition("-")[2]) for name in numbered}
    if numbered == names and totals == {len(names)}:
        return names
    index = (checkpoint.read_json("model.safetensors.index.json") or {}).get("weight_map")
    return sorted(set(map(str, index.values()))) if isinstance(index, dict) else []


def _summed(checkpoint: Checkpoint, shard: str, layer_count: int) -> Stored | None:
    header = _header(checkpoint, shard)
    if header is None:
        return None
    stored = Stored()
    try:
        for name, dtype, length in _tensors(header):
            section = _section(name, layer_count)
            if dtype in FLOAT_WIDTHS and "scale" not in name:
                stored.floats[section] += length // FLOAT_WIDTHS[dtype]
            else:
                stored.other_bytes[section] += length
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise _corrupt(checkpoint, shard, "is not a table of tensors") from None
    return stored


def _header(checkpoint: Checkpoint, shard: str) -> bytes | None:
    start = checkpoint.source.read(shard, 8)
    if start is None or start == b"version ":  # A Git LFS pointer: cloned without its weights.
        return None
    length = int.from_bytes(start, "little")
    if length > LARGEST_HEADER:
        problem = f"claims to take {size(length)}, and the limit is {size(LARGEST_HEADER)}"
        raise _corrupt(checkpoint, shard, problem)
    content = checkpoint.source.read(shard, 8 + length) or b""
    if len(content) < 8 + length:
        raise _corrupt(checkpoint, shard, "is cut short")
    return content[8:]


def _tensors(header: bytes) -> Iterator[tuple[str, str, int]]:
    for name, entry in json.loads(header).items():
        if name != "__metadata__":
            start, end = entry["data_offsets"]
            if not 0 <= start <= end < 2**48:
                raise ValueError(name)
            yield name, entry["dtype"], int(end - start)


def _section(name: str, layer_count: int) -> str:
    for section, pattern in SECTIONS.items():
        if re.search(pattern, name):
            return section
    if layer := LAYER.search(name):
        return f"layers.{layer[1]}" if int(layer[1]) < layer_count else "draft"
    return "embedding"


def _corrupt(checkpoint: Checkpoint, shard: str, problem: str) -> BadCheckpoint:
    return BadCheckpoint(
        f"{shard} in {checkpoint.name} is corrupt: its safetensors header {problem}.",
        "Download the file again.",
    )
