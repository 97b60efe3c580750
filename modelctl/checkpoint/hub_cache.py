"""The Hub's cache and login, as an environment sets them.

huggingface_hub reads these settings from os.environ on import, and a server has its own [env].
"""

from collections.abc import Mapping
from os.path import expanduser, expandvars
from pathlib import Path


def snapshot_folder(model: str, revision: str, environ: Mapping[str, str]) -> Path | None:
    """Find the folder where the cache holds this revision, if it does."""
    cache = model_cache(model, environ)
    reference = cache / "refs" / revision
    commit = reference.read_text("utf-8").strip() if reference.is_file() else revision
    snapshot = cache / "snapshots" / commit
    return snapshot if snapshot.is_dir() else None


def is_offline(environ: Mapping[str, str]) -> bool:
    return is_on(environ.get("HF_HUB_OFFLINE") or environ.get("TRANSFORMERS_OFFLINE"))


def model_cache(model: str, environ: Mapping[str, str]) -> Path:
    return cache_dir(environ) / f"models--{model.replace('/', '--')}"


def home(environ: Mapping[str, str]) -> Path:
    default = f"{environ.get('XDG_CACHE_HOME') or '~/.cache'}/huggingface"
    return _expanded(environ.get("HF_HOME") or default)


def cache_dir(environ: Mapping[str, str]) -> Path:
    given = environ.get("HF_HUB_CACHE") or environ.get("HUGGINGFACE_HUB_CACHE")
    return _expanded(given) if given else home(environ) / "hub"


def token_path(environ: Mapping[str, str]) -> Path:
    return _expanded(environ.get("HF_TOKEN_PATH") or str(home(environ) / "token"))


def _expanded(path: str) -> Path:
    return Path(expandvars(expanduser(path)))  # noqa: PTH111


def is_on(value: str | None) -> bool:
    return (value or "").upper() in ("1", "ON", "YES", "TRUE")
