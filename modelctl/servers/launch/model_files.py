"""Opening a server's model as its runtime will, and checking it and the files that flags name."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from modelctl.checkpoint import Checkpoint, open_checkpoint
from modelctl.checkpoint.hub_cache import is_offline, snapshot_folder
from modelctl.checkpoint.sources import FileSource
from modelctl.checkpoint.weights import damage, shards
from modelctl.errors import BadInput, ModelctlError
from modelctl.runtimes import runtime_named
from modelctl.runtimes.base import Input
from modelctl.runtimes.flags import Flags
from modelctl.runtimes.secrets import holds_secret
from modelctl.servers.definition.server import Server

_SCHEME = re.compile(r"([a-z][a-z0-9+.-]*)://", re.I)
_OBJECT_STORES = ("s3", "gs", "az")
_NEVER_LOADED = ("http", "https", "ftp", "ssh", "git", "file", "hf")
_HUB_PAGE = re.compile(
    r"(?:hf://|(?:\w+://)?(?:git@|www\.)?(?:huggingface|hf)\.co[/:])(?:models/)?"
    r"(?P<id>[\w.-]+?(?:/[\w.-]+?)?)(?:\.git)?"
    r"(?:/(?:tree|blob|resolve|commit)/(?P<revision>[\w.-]+))?(?:[/?#].*)?",
    re.I,
)
_TAGGED = re.compile(r"\w[\w.-]*(/[\w.-]+)?:[\w.-]*")
_GGUF_CHOICE = re.compile(r".+/.+:(UD-)?([IT]?Q\d|B?F16|F32|MXFP4).*", re.I)
_HOST = re.compile(r"[\w.-]+:\d{2,5}(/.*)?|git@.*")


def find_checkpoint(server: Server, environ: Mapping[str, str]) -> Checkpoint | None:
    """Open a server's model. None means that only the runtime can read it."""
    model = server.flags.get("hf-config-path") or server.expanded_model
    if _only_the_runtime_reads(model, environ):
        return None
    if Path(model).is_file():
        raise BadInput(f"{model} is a file, and a model is a folder.", f"Use {Path(model).parent}")
    checkpoint = open_as_launched(model, server.flags, environ)
    if Path(model).is_dir() and not any(map(checkpoint.read_json, ("config.json", "params.json"))):
        raise BadInput(f"The folder {model} holds no config.json.", code="unknown-model")
    return checkpoint


def open_as_launched(model: str, flags: Flags, environ: Mapping[str, str]) -> Checkpoint:
    if isinstance(token := flags.get("hf-token"), str):
        environ = {**environ, "HF_TOKEN": token}
    model, revision = flags.get("hf-config-path") or model, flags.get("revision")
    if folder := flags.get("download-dir"):
        return _open_with_download_dir(model, folder, revision=revision, environ=environ)
    return open_checkpoint(model, revision=revision, environ=environ)


def check_files(server: Server, environ: Mapping[str, str], *, replacing: bool) -> list[str]:
    """Raise for a file that the runtime would miss or fail to read, and return warnings."""
    for setting, path in inputs_of(server, environ):
        if not os.access(path, os.R_OK):
            problem = "cannot be read" if os.access(path, os.F_OK) else "does not exist"
            raise BadInput(f"{setting} names {path}, which {problem}.", code="missing-file")
    if replacing and server.flags.get("ssl-certfile"):
        _require_certificate(server.flags)
    return check_model(server, environ, replacing=replacing)


def inputs_of(server: Server, environ: Mapping[str, str]) -> list[Input]:
    """List every local file and folder that the server names."""
    model = server.expanded_model
    is_path = model.startswith(("/", ".")) or (server.working_directory / model).exists()
    named = runtime_named(server.runtime).inputs(server.flags, environ)
    return [Input("The model", model), *named] if is_path else list(named)


def check_model(server: Server, environ: Mapping[str, str], *, replacing: bool) -> list[str]:
    """Raise for weights that cannot load, and return warnings."""
    model, flags = server.expanded_model, server.flags
    if _only_the_runtime_reads(model, environ):
        return []
    load_format = str(flags.get("load-format", "auto")).lower()
    if not Path(model).is_dir():
        return _check_cached(model, load_format, flags, environ, replacing=replacing)
    files = shards(Path(model), load_format)
    if files == [] and replacing:
        raise BadInput(f"The folder {model} holds no weights.", code="missing-weights")
    _require_whole(files or [], "Copy or download it again.")
    return []


@contextmanager
def in_directory(server: Server) -> Iterator[Path]:
    """Work in the folder from which a server's relative paths start."""
    directory = server.working_directory.absolute()
    if not directory.is_dir():
        message = f"{server.name}'s relative paths start from {directory}, which is gone."
        raise BadInput(message, "Correct `directory` in the server's file.")
    with chdir(directory):
        yield directory


def _only_the_runtime_reads(model: str, environ: Mapping[str, str]) -> bool:
    gguf = model.endswith(".gguf") and Path(model).is_file()
    # With a colon it is a URL, or a repository and its GGUF quantisation.
    elsewhere = ":" in model and not Path(model).exists()
    return gguf or elsewhere or environ.get("VLLM_USE_MODELSCOPE", "").lower() in ("1", "true")


def _require_certificate(flags: Flags) -> None:
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    password = flags.get("ssl-keyfile-password", "")  # given, so that OpenSSL does not prompt
    try:
        context.load_cert_chain(flags["ssl-certfile"], flags.get("ssl-keyfile"), password)
    except OSError as error:
        message = f"--ssl-certfile {flags['ssl-certfile']} and its key do not load: {error}"
        raise BadInput(message, "Give a PEM certificate and its own --ssl-keyfile.") from None


def _check_cached(
    model: str, load_format: str, flags: Flags, environ: Mapping[str, str], *, replacing: bool
) -> list[str]:
    """Check the weights in the Hub's cache. The rest will be downloaded, but these are trusted."""
    if folder := flags.get("download-dir"):
        environ = {**environ, "HF_HUB_CACHE": folder}
    snapshot = snapshot_folder(model, flags.get("revision") or "main", environ)
    files = shards(snapshot, load_format) if snapshot else []
    if files is None:
        return []
    present = [path for path in files if path.exists()]
    named = (f"--{flag}={flags[flag]}" for flag in ("revision", "download-dir") if flag in flags)
    download = shlex.join(["modelctl", "pull", model, *named])
    mend = f"Unset HF_HUB_OFFLINE, and run: {download}" if is_offline(environ) else download
    _require_whole(files if is_offline(environ) else present, mend)
    if not replacing or (files and present == files):
        return []
    if is_offline(environ):
        message = f"The Hub's cache holds no weights of {model}, and HF_HUB_OFFLINE is set."
        raise BadInput(message, mend, code="missing-weights")
    return [f"Its weights have yet to be downloaded. To do that now: {download}"]


def _require_whole(files: list[Path], fix: str) -> None:
    for path in files:
        if problem := damage(path):
            code = "bad-checkpoint" if path.exists() else "missing-weights"
            raise BadInput(f"The shard {path} {problem}.", fix, code=code)


@dataclass(frozen=True)
class TwoCaches:
    """A Hub model under --download-dir: weights are there, and the rest in the usual cache."""

    usual: FileSource
    downloaded: FileSource

    def read(self, filename: str, limit: int) -> bytes | None:
        content = self.usual.read(filename, limit)
        return self.downloaded.read(filename, limit) if content is None else content

    def filenames(self) -> list[str]:
        return sorted({*self.usual.filenames(), *self.downloaded.filenames()})


def _open_with_download_dir(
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


def require_loadable(model: str, runtime: str, flags: Flags) -> None:
    """Raise for a web address or an Ollama tag. SGLang and named loaders have their own schemes."""
    found = _SCHEME.match(model)
    scheme = found[1].lower() if found else None
    page = _HUB_PAGE.fullmatch(model)
    if scheme is None and (not (page or _HOST.fullmatch(model)) or Path(model).exists()):
        _require_no_tag(model)
        return
    has_own = runtime_named(runtime).loads_any_address(flags)
    if scheme in _OBJECT_STORES or (has_own and scheme not in (None, *_NEVER_LOADED)):
        if holds_secret("model", model):
            raise BadInput(
                "The model's address holds a login or a signature, which `ps`, the server's file "
                "and its replies would show.",
                "Take it out, and use the store's variables, such as --env AWS_SECRET_ACCESS_KEY",
                code="unknown-model",
            )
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


def _require_no_tag(model: str) -> None:
    if _TAGGED.fullmatch(model) and not (_GGUF_CHOICE.fullmatch(model) or Path(model).exists()):
        message = f"{model} looks like an Ollama tag, and models here come from Hugging Face."
        hint = "Give a Hub id such as Qwen/Qwen3-8B, with --revision for a branch, or a folder."
        raise BadInput(message, hint, code="unknown-model")
