"""Read a model's small files from a folder or the Hub, fetching no weights and running no code."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from modelctl.checkpoint.hub_cache import is_offline, snapshot_folder
from modelctl.checkpoint.sources import MODEL_HINT, BadCheckpoint, FileSource, Folder
from modelctl.checkpoint.weights import has_model
from modelctl.errors import BadInput, ModelctlError
from modelctl.wording import size

__all__ = ["BadCheckpoint", "Checkpoint", "open_checkpoint"]

MAX_FILE_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Checkpoint:
    """A model's files, read within a size limit and with errors that name the file."""

    name: str
    source: FileSource

    @property
    def hub_failure(self) -> ModelctlError | None:
        """Why the Hub's cache was read in place of the Hub, if it was."""
        return getattr(self.source, "failure", None)

    def read_text(self, filename: str) -> str | None:
        content = self.source.read(filename, MAX_FILE_BYTES + 1)
        if content is None:
            return None
        if len(content) > MAX_FILE_BYTES:
            raise self._damaged(filename, f"is larger than {size(MAX_FILE_BYTES)}")
        try:
            return content.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise self._damaged(filename, "is not UTF-8 text") from None

    def read_json(self, filename: str) -> dict[str, Any] | None:
        text = self.read_text(filename)
        if text is None:
            return None
        try:
            value = json.loads(text)
        except ValueError as error:
            raise self._damaged(filename, f"is not valid JSON ({error})") from None
        except RecursionError:
            raise self._damaged(filename, "is nested too deeply") from None
        if not isinstance(value, dict):
            raise self._damaged(filename, "does not hold a JSON object")
        return value

    def _damaged(self, filename: str, problem: str) -> BadCheckpoint:
        return BadCheckpoint(
            f"The {filename} of {self.name} {problem}.", "Correct the file, or download it again."
        )


def open_checkpoint(
    model: str, *, revision: str | None = None, environ: Mapping[str, str] = os.environ
) -> Checkpoint:
    """Open a folder, a config file or a Hub id. As in vLLM, a path that exists comes first."""
    path = Path(os.path.expanduser(model))  # noqa: PTH111 (Path's own raises on an unknown ~user)
    if model and path.is_dir():
        return Checkpoint(model, Folder(path))
    if path.is_file():
        return Checkpoint(model, Folder(path.parent, only=_config_file(path)))
    if not model or model.startswith(("/", ".", "~")) or model.endswith(".json"):
        raise BadInput(
            f"There is no folder or file at {model!r}.", MODEL_HINT, code="unknown-model"
        )
    snapshot = snapshot_folder(model, revision or "main", environ)
    if snapshot and (is_offline(environ) or has_model(snapshot)):
        return Checkpoint(model, Folder(snapshot))
    from modelctl.checkpoint.hub import open_repository

    return Checkpoint(model, open_repository(model, revision or "main", environ))


def _config_file(path: Path) -> Path | None:
    """Return a file that stands alone. A config.json or a shard stands for its folder."""
    return None if path.name == "config.json" or path.suffix == ".safetensors" else path
