"""Checking a server's weights before a launch finds out, minutes later."""

from collections.abc import Mapping
from pathlib import Path

from modelctl.checkpoint.hub_cache import is_offline, snapshot_folder
from modelctl.checkpoint.weights import damage, shards
from modelctl.errors import BadInput
from modelctl.runtimes.flags import Flags


def check_weights(
    model: str, flags: Flags, environ: Mapping[str, str], *, replacing: bool
) -> list[str]:
    """Raise for weights that cannot load, and return warnings."""
    load_format = str(flags.get("load-format", "auto")).lower()
    if not Path(model).is_dir():
        return _check_cached(model, load_format, flags, environ, replacing=replacing)
    files = shards(Path(model), load_format)
    if files == [] and replacing:
        raise BadInput(f"The folder {model} holds no weights.", code="missing-weights")
    _require_whole(files or [], "Copy or download it again.")
    return []


def _check_cached(
    model: str, load_format: str, flags: Flags, environ: Mapping[str, str], *, replacing: bool
) -> list[str]:
    """The runtime downloads what the Hub's cache lacks, but trusts whatever it holds."""
    if folder := flags.get("download-dir"):
        environ = {**environ, "HF_HUB_CACHE": folder}
    snapshot = snapshot_folder(model, flags.get("revision") or "main", environ)
    files = shards(snapshot, load_format) if snapshot else []
    if files is None:
        return []
    present = [path for path in files if path.exists()]
    download = f"hf download {model}"
    _require_whole(files if is_offline(environ) else present, f"{download} --force-download")
    if not replacing or (files and present == files):
        return []
    if is_offline(environ):
        message = f"The Hub's cache holds no weights of {model}, and HF_HUB_OFFLINE is set."
        raise BadInput(message, download, code="missing-weights")
    return [f"Nothing will serve while its weights download. To fetch them first: {download}"]


def _require_whole(files: list[Path], fix: str) -> None:
    for path in files:
        if problem := damage(path):
            code = "bad-checkpoint" if path.exists() else "missing-weights"
            raise BadInput(f"The shard {path} {problem}.", fix, code=code)
