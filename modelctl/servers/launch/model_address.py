"""Telling a model that a runtime can load from an address that was pasted in its place."""

import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote

from modelctl.errors import BadInput

_SCHEME = re.compile(r"([a-z][a-z0-9+.-]*)://", re.I)
_OBJECT_STORES = ("s3", "gs", "az")
_NEVER_LOADED = ("http", "https", "ftp", "ssh", "git", "file", "hf")
_HUB_PAGE = re.compile(
    r"(?:hf://|(?:\w+://)?(?:git@|www\.)?(?:huggingface|hf)\.co[/:])(?:models/)?"
    r"(?P<id>[\w.-]+?(?:/[\w.-]+?)?)(?:\.git)?"
    r"(?:/(?:tree|blob|resolve|commit)/(?P<revision>[\w.-]+))?(?:[/?#].*)?",
    re.I,
)
_HOST = re.compile(r"[\w.-]+:\d{2,5}(/.*)?|git@.*")


def require_loadable(model: str, runtime: str, flags: Mapping[str, object]) -> None:
    """Raise for a web address. SGLang, and a loader that is named, have schemes of their own."""
    found = _SCHEME.match(model)
    scheme = found[1].lower() if found else None
    page = _HUB_PAGE.fullmatch(model)
    if scheme is None and (not (page or _HOST.fullmatch(model)) or Path(model).exists()):
        return
    has_own = runtime != "vllm" or "load-format" in flags
    if scheme in _OBJECT_STORES or (has_own and scheme not in (None, *_NEVER_LOADED)):
        return
    if page:
        revision = page["revision"] not in (None, "main")
        hint = f"Use its id: {page['id']}" + (f" --revision {page['revision']}" if revision else "")
    elif scheme == "file":
        hint = f"Use its path: {unquote(model[len('file://') :])}"
    else:
        hint = "Give a Hub id such as Qwen/Qwen3-8B, a folder, or an s3://, gs:// or az:// address."
    # The address is not quoted, since it may hold a password or a signature.
    message = "The model is given as a URL, and none can be loaded from one of that kind."
    raise BadInput(message, hint, code="unknown-model")
