"""Check that the weights in a folder are all there and whole, reading only their headers."""

import json
from pathlib import Path

from modelctl.checkpoint import BadCheckpoint, Checkpoint
from modelctl.checkpoint.sources import Folder

MAX_HEADER_BYTES = 100_000_000
"""The limit of the safetensors format."""

_MISTRALS = "consolidated*.safetensors"
_SAFETENSORS = "*.safetensors"
# The files that each --load-format reads: those of the first pattern that any matches.
_PATTERNS = {
    "auto": (_MISTRALS, _SAFETENSORS, "*.bin", "*.pt", "*.pth"),
    "hf": (_SAFETENSORS, "*.bin", "*.pt"),
    "mistral": (_MISTRALS,),
    "pt": ("*.pt",),
    "npcache": ("*.bin",),
    **dict.fromkeys(("safetensors", "fastsafetensors", "instanttensor"), (_SAFETENSORS,)),
}
_INDEXES = {
    _MISTRALS: "consolidated.safetensors.index.json",
    _SAFETENSORS: "model.safetensors.index.json",
    "*.bin": "pytorch_model.bin.index.json",
}
_NOT_WEIGHTS = ("training_args.bin", "optimizer.bin", "optimizer.pt", "scheduler.pt", "scaler.pt")


def shards(folder: Path, load_format: str) -> list[Path] | None:
    """List the files that the runtime will open, even missing ones. None for an unknown format."""
    if load_format not in _PATTERNS:
        return None
    absent: list[Path] = []
    for pattern in _PATTERNS[load_format]:
        found = [p for p in folder.glob(pattern) if p.name[0] != "." and p.name not in _NOT_WEIGHTS]
        listed = _listed(folder, _INDEXES[pattern]) if pattern in _INDEXES else []
        if found or any(path.exists() for path in listed):
            return listed or sorted(found)
        absent = absent or listed  # an index may be left over from a format that was not fetched
    return absent


def damage(shard: Path) -> str | None:
    """Say what is wrong with a file of weights, as the rest of a sentence about it."""
    try:
        with shard.open("rb") as file:
            start, size = file.read(8), shard.stat().st_size
            if start == b"version ":
                return "is a Git LFS pointer, not the file itself"
            if shard.suffix != ".safetensors":
                return "is cut short" if start.startswith(b"PK") and not _is_zip(shard) else None
            header_bytes = int.from_bytes(start, "little")
            if header_bytes > MAX_HEADER_BYTES:
                raise ValueError(header_bytes)
            if size < 8 + header_bytes:
                return "is cut short"
            header = json.loads(file.read(header_bytes))
        ends = [
            tensor["data_offsets"][1] for key, tensor in header.items() if key != "__metadata__"
        ]
        whole = 8 + header_bytes + max(ends, default=0)
    except FileNotFoundError:
        return "is missing"
    except OSError as error:
        return f"cannot be read ({error.strerror})"
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return "has a damaged header"
    return None if size == whole else f"has {size:,} bytes, and its header says {whole:,}"


def _listed(folder: Path, index: str) -> list[Path]:
    table = Checkpoint(str(folder), Folder(folder)).read_json(index)
    if table is None:
        return []
    files = table.get("weight_map")
    if not isinstance(files, dict) or not all(isinstance(name, str) for name in files.values()):
        raise BadCheckpoint(f"{folder / index} has no weight_map.")
    return [folder / name for name in sorted(set(files.values()))]


def _is_zip(path: Path) -> bool:
    import zipfile

    return zipfile.is_zipfile(path)
