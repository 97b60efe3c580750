"""The settings that a server's engine really runs with, which its responses do not repeat."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from modelctl import schema

FILE_NAME = "in-effect-v1.json"


@dataclass(frozen=True)
class EngineSettings:
    """What the recorder read from vLLM's own configuration. Anything may be unknown."""

    settings_id: str | None = None
    context: int | None = None
    sampling_defaults: dict[str, Any] | None = None
    """Inherited from the model's generation config, or set by `--override-generation-config`."""
    eos_ids: list[int] = field(default_factory=list)
    vocabulary_size: int | None = None
    reasoning_parser: str | None = None
    tokenizer: str | None = None
    tokenizer_revision: str | None = None
    model_revision: str | None = None

    @property
    def default_max_tokens(self) -> int | None:
        return (self.sampling_defaults or {}).get("max_tokens")

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=2), encoding="utf-8")

    @classmethod
    def load(cls, path: Path) -> "EngineSettings | None":
        try:
            return schema.restore(cls, json.loads(path.read_bytes()))
        except (FileNotFoundError, ValueError):
            return None
