"""What a launch needs from the Hub, and how far its download has come. Light to import."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from modelctl.checkpoint.hub_cache import model_cache, snapshot_folder
from modelctl.checkpoint.weights import has_weights


@dataclass(frozen=True)
class Need:
    """A model, draft, adapter or tokenizer that a runtime will load, by its id or its folder."""

    model: str
    revision: str
    environ: Mapping[str, str] = field(repr=False)
    load_format: str | None = "auto"
    """None when its weights are not loaded, as for a tokenizer."""

    download_dir: str | None = None
    """Where its weights go. The other files stay in the usual cache."""

    ignored: tuple[str, ...] = ()

    @property
    def weights_cache(self) -> Path:
        return model_cache(self.model, self._of_weights)

    @property
    def caches(self) -> set[Path]:
        return {model_cache(self.model, self.environ), self.weights_cache}

    @property
    def snapshot(self) -> Path | None:
        return snapshot_folder(self.model, self.revision, self._of_weights)

    @property
    def is_cached(self) -> bool:
        snapshot = self.snapshot
        return bool(snapshot and (not self.load_format or has_weights(snapshot, self.load_format)))

    @property
    def _of_weights(self) -> Mapping[str, str]:
        moved = {"HF_HUB_CACHE": self.download_dir} if self.download_dir else {}
        return {**self.environ, **moved}


class Transfer(NamedTuple):
    """How many bytes of a model's download have arrived, counting those of earlier attempts."""

    model: str
    done: int
    total: int
