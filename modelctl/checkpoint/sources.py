"""Where a checkpoint's files come from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from modelctl.errors import BadInput

MODEL_HINT = "Give a model's folder, its config.json, or a Hub id such as Qwen/Qwen3-8B."


class BadCheckpoint(BadInput):
    """The files cannot be planned from. vLLM may still load them, so this never blocks a start."""

    code = "bad-checkpoint"


class FileSource(Protocol):
    """A folder or a repository that a checkpoint's files are read from."""

    def read(self, filename: str, limit: int) -> bytes | None:
        """Read at most the first `limit` bytes, or return None when there is no such file."""

    def filenames(self) -> list[str]:
        """List the files at the top level."""


@dataclass(frozen=True)
class Folder:
    path: Path
    only: Path | None = None
    """A lone file. Its neighbours may belong to other models, so they are not read."""

    def read(self, filename: str, limit: int) -> bytes | None:
        path = self._locate(filename)
        if path is None or not path.is_file():
            return None
        with path.open("rb") as file:
            return file.read(min(limit, path.stat().st_size))

    def filenames(self) -> list[str]:
        if self.only:
            return [self.only.name]
        return sorted(path.name for path in self.path.iterdir() if path.is_file())

    def _locate(self, filename: str) -> Path | None:
        if self.only is None:
            return self.path / filename
        return self.only if filename == "config.json" and self.only.suffix != ".gguf" else None
