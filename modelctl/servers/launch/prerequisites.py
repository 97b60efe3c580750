"""Whether what a launch needs from outside is there: its folder, model, files and runtime."""

import os
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager
from pathlib import Path

from modelctl.checkpoint import Checkpoint
from modelctl.errors import BadInput
from modelctl.runtimes import runtime_named
from modelctl.runtimes.flags import Flags
from modelctl.runtimes.inputs import Input
from modelctl.servers.definition.server import Server
from modelctl.servers.launch.planning import open_as_launched
from modelctl.servers.launch.weights import check_weights


def find_checkpoint(server: Server, environ: Mapping[str, str]) -> Checkpoint | None:
    """None for a model that only the runtime can read. Relative paths start from the cwd."""
    model = server.flags.get("hf-config-path") or server.expanded_model
    if _only_the_runtime_reads(model, environ):
        return None
    if Path(model).is_file():
        raise BadInput(f"{model} is a file, and a model is a folder.", f"Use {Path(model).parent}")
    checkpoint = open_as_launched(model, server.flags, environ)
    if Path(model).is_dir() and not any(map(checkpoint.read_json, ("config.json", "params.json"))):
        raise BadInput(f"The folder {model} holds no config.json.", code="unknown-model")
    return checkpoint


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
    """Every local file and folder that the server names."""
    model = server.expanded_model
    is_path = model.startswith(("/", ".")) or (server.working_directory / model).exists()
    named = runtime_named(server.runtime).inputs(server.flags, environ)
    return [Input("The model", model), *named] if is_path else list(named)


def check_model(server: Server, environ: Mapping[str, str], *, replacing: bool) -> list[str]:
    model = server.expanded_model
    if _only_the_runtime_reads(model, environ):
        return []
    return check_weights(model, server.flags, environ, replacing=replacing)


@contextmanager
def in_directory(server: Server) -> Iterator[Path]:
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
