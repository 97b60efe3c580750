"""Models for tests: a tiny random Qwen3 that needs no download, and a small one that can write."""

import hashlib
import subprocess
import sys
import tempfile
from pathlib import Path

from filelock import FileLock

BUILDER = Path(__file__).with_name("tiny_qwen3.py")
TEMPLATE = Path(__file__).with_name("tiny_qwen3.jinja")

# The tiny model's ids 0 to 255 are the bytes of UTF-8, and these follow.
MARKERS = [
    "<|endoftext|>",
    "<|im_start|>",
    "<|im_end|>",
    "<think>",
    "</think>",
    "<tool_call>",
    "</tool_call>",
]
TOKEN_IDS = {marker: 256 + index for index, marker in enumerate(MARKERS)}
CONTEXT = 8192


def tiny_model_in(cache: Path) -> Path:
    """Build the model once for each version of its recipe."""
    recipe = b"".join(path.read_bytes() for path in (BUILDER, TEMPLATE, Path(__file__)))
    folder = cache / hashlib.sha256(recipe).hexdigest()[:12] / "tiny-qwen3"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(cache / "lock"):  # both test workers ask for it
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                build = [sys.executable, "-m", "tests.support.tiny_qwen3", f"{scratch}/model"]
                subprocess.run(build, cwd=Path(__file__).parents[2], check=True)
                Path(scratch, "model").rename(folder)
    return folder
