"""Which files of a checkpoint are its weights, and whether they are all there and whole."""

import json
import re
from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import Path

from modelctl.checkpoint.sources import BadCheckpoint, FileSource, Folder

MAX_HEADER_BYTES = 100_000_000
"""The limit of the safetensors format."""

_MAX_INDEX_BYTES = 256 * 2**20
_MISTRALS = "consolidated*.safetensors"
_SAFETENSORS = "*.safetensors"
# The files that each --load-format reads: those of the first pattern that any matches.
_PATTERNS = {
    "auto": (_MISTRALS, _SAFETENSORS, "*.bin", "*.pt", "*.pth"),
    "hf": (_SAFETENSORS, "*.bin", "*.pt"),
    "mistral": (_MISTRALS,),
    "pt": ("*.pt",),
    "npcache": ("*.bin",),
    **dict.fromkeys(
        ("safetensors", "fastsafetensors", "instanttensor", "runai_streamer"), (_SAFETENSORS,)
    ),
}
_INDEXES = {
    _MISTRALS: "consolidated.safetensors.index.json",
    _SAFETENSORS: "model.safetensors.index.json",
    "*.bin": "pytorch_model.bin.index.json",
}
_NOT_WEIGHTS = ("training_args.bin", "optimizer.bin", "optimizer.pt", "scheduler.pt", "scaler.pt")


def weight_files(source: FileSource, names: Collection[str], load_format: str) -> list[str] | None:
    """Choose the files that the runtime opens, even missing ones. None for an unknown format."""
    if load_format not in _PATTERNS:
        return None
    top = [name for name in names if "/" not in name and name[0] != "."]
    absent: list[str] = []
    for pattern in _PATTERNS[load_format]:
        found = [name for name in top if fnmatchcase(name, pattern) and name not in _NOT_WEIGHTS]
        listed = _listed(source, _INDEXES[pattern]) if _INDEXES.get(pattern) in top else []
        if found or any(name in names for name in listed):
            return listed or sorted(found)
        absent = absent or listed  # an index may be left over from a format that was not fetched
    return absent


def index_of(weights: list[str]) -> str | None:
    """Name the index that goes with these files, if their format has one."""
    kinds = (pattern for pattern in _INDEXES if weights and fnmatchcase(weights[0], pattern))
    return _INDEXES.get(next(kinds, ""))


def shards(folder: Path, load_format: str) -> list[Path] | None:
    """List the weights in a folder, as `weight_files` chooses them."""
    paths = (*folder.glob("*"), *folder.glob("*/*.safetensors"))
    names = {str(path.relative_to(folder)) for path in paths}
    chosen = weight_files(Folder(folder), names, load_format)
    return None if chosen is None else [folder / name for name in chosen]


def has_weights(folder: Path, load_format: str = "auto") -> bool:
    """Tell whether every shard is there, without opening any."""
    try:
        files = shards(folder, load_format)
    except BadCheckpoint:
        return False
    if not files:
        return files is None
    numbered = re.search(r"-\d+-of-(\d+)\.\w+$", files[0].name)  # in case the index is missing too
    return all(map(Path.exists, files)) and len(files) >= int(numbered[1] if numbered else 0)


def has_model(folder: Path) -> bool:
    return (folder / "config.json").is_file() and has_weights(folder)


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


def _listed(source: FileSource, index: str) -> list[str]:
    content = source.read(index, _MAX_INDEX_BYTES)
    if content is None:
        return []
    try:
        return sorted(set(map(str.strip, json.loads(content)["weight_map"].values())))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        message = f"The model's {index} is not valid JSON with a weight_map."
        raise BadCheckpoint(message, "Correct the file, or download it again.") from None


def _is_zip(path: Path) -> bool:
    import zipfile

    return zipfile.is_zipfile(path)
