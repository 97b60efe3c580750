"""A Hub model under --download-dir: weights are kept there, and the rest in the usual cache."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from modelctl.checkpoint import Checkpoint, open_checkpoint
from modelctl.checkpoint.sources import FileSource
from modelctl.errors import ModelctlError


@dataclass(frozen=True)
class TwoCaches:
    usual: FileSource
    downloaded: FileSource

    def read(self, filename: str, limit: int) -> bytes | None:
        content = self.usual.read(filename, limit)
        return self.downloaded.read(filename, limit) if content is None else content

    def filenames(self) -> list[str]:
        return sorted({*self.usual.filenames(), *self.downloaded.filenames()})


def open_with_download_dir(
    model: str, folder: str, *, revision: str | None, environ: Mapping[str, str]
) -> Checkpoint:
    downloaded = None
    with suppress(ModelctlError):
        only_there = {**environ, "HF_HUB_CACHE": folder, "HF_HUB_OFFLINE": "1"}
        downloaded = open_checkpoint(model, revision=revision, environ=only_there)
    try:
        usual = open_checkpoint(model, revision=revision, environ=environ)
    except ModelctlError:
        if downloaded is None:
            raise
        return downloaded
    return Checkpoint(model, TwoCaches(usual.source, downloaded.source)) if downloaded else usual
