"""Whether what a launch needs from outside is there: its folder, model and executable."""

from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager
from pathlib import Path

from modelctl.checkpoint import Checkpoint
from modelctl.errors import BadInput
from modelctl.files import private_dir
from modelctl.runtimes.install import find_install
from modelctl.servers.definition.server import Server
from modelctl.servers.launch.planning import open_as_launched
from modelctl.servers.live.record import Launch

_WEIGHT_SUFFIXES = {".safetensors", ".bin", ".pt", ".pth"}
_FILE_FLAGS = ("ssl-certfile", "ssl-keyfile", "ssl-ca-certs", "chat-template")


def find_checkpoint(server: Server, environ: Mapping[str, str]) -> Checkpoint | None:
    """None for a model that only the runtime can read. Relative paths start from the cwd."""
    model = server.flags.get("hf-config-path") or server.expanded_model
    gguf = model.endswith(".gguf") and Path(model).is_file()
    # With a colon it is a URL, or a repository and its GGUF quantisation.
    elsewhere = ":" in model and not Path(model).exists()
    if gguf or elsewhere or environ.get("VLLM_USE_MODELSCOPE", "").lower() in ("1", "true"):
        return None
    if Path(model).is_file():
        raise BadInput(f"{model} is a file, and a model is a folder.", f"Use {Path(model).parent}")
    checkpoint = open_as_launched(model, server.flags, environ)
    if Path(model).is_dir() and not any(map(checkpoint.read_json, ("config.json", "params.json"))):
        raise BadInput(f"The folder {model} holds no config.json.", code="unknown-model")
    return checkpoint


def require_files(server: Server) -> None:
    """What would be missed only after a working server had been stopped."""
    for flag in _FILE_FLAGS:
        path = str(server.flags.get(flag, ""))
        # A template may also be given as its text, or by the name of a built-in one.
        is_path = flag != "chat-template" or ("/" in path and "{" not in path)
        if path and is_path and not Path(path).exists():
            raise BadInput(f"--{flag} names {path}, which does not exist.", code="missing-file")
    _require_weights(server)


def _require_weights(server: Server) -> None:
    folder = Path(server.expanded_model)
    if not folder.is_dir() or server.flags.get("load-format", "auto") != "auto":
        return
    if not any(path.suffix in _WEIGHT_SUFFIXES and path.exists() for path in folder.iterdir()):
        raise BadInput(f"The folder {folder} holds no weights.", code="missing-weights")


def require_repeatable(launch: Launch) -> None:
    """Before a working server is stopped: could its recorded launch still succeed?"""
    server, again = launch.server, f"Launch it afresh: modelctl restart {launch.name}"
    with in_directory(server):
        install = find_install(server.runtime, launch.argv[0])
        find_checkpoint(server, launch.env)
        require_files(server)
    if install.version != launch.runtime_version:
        changed = f"from {launch.runtime_version} to {install.version}"
        raise BadInput(f"{launch.runtime.title} has changed {changed} since the launch.", again)
    if launch.bundle and not Path(launch.bundle).is_dir():
        raise BadInput(f"The plugin that it loads, {launch.bundle}, has been deleted.", again)
    if launch.gate:
        try:
            private_dir(Path(launch.gate))
        except OSError:  # logging out removes the runtime directory
            raise BadInput(f"Its gate's folder, {launch.gate}, cannot be made.", again) from None


@contextmanager
def in_directory(server: Server) -> Iterator[Path]:
    directory = server.working_directory.absolute()
    if not directory.is_dir():
        message = f"{server.name}'s relative paths start from {directory}, which is gone."
        raise BadInput(message, "Correct `directory` in the server's file.")
    with chdir(directory):
        yield directory
