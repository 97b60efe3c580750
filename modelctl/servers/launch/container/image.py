"""An image on this machine, and the runtime inside it, which is read once for each image id."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from subprocess import CompletedProcess

from modelctl import paths
from modelctl.errors import BadInput, ModelctlError
from modelctl.retention import IMAGE_COPIES
from modelctl.runtimes import runtime_named
from modelctl.runtimes.install import Install
from modelctl.servers.definition.mounts import Mount
from modelctl.servers.definition.server import Server
from modelctl.servers.launch.container.options import option, without
from modelctl.servers.locks import Progress
from modelctl.supervisors import proc
from modelctl.supervisors.engine import Engine, last_words

RunInside = Callable[[list[str], Mount], CompletedProcess[str]]
_FACTS = "facts.json"
_ENGINE_FAILED = 125
_NO_WRAPPERS = ("vllm", "sglang", "python", "sh", "bash")


@dataclass(frozen=True)
class Image:
    """An image that the engine has, and how a command is run in it."""

    id: str
    entrypoint: list[str]
    env: dict[str, str]

    def running(self, command: list[str], engine_args: list[str]) -> list[str]:
        """Build the end of an engine's `run` line that runs `command` in it."""
        given = option(engine_args, "--entrypoint")
        wrapper = _wrapper_in(self.entrypoint if given is None else _words(given))
        others = without(engine_args, "--entrypoint")
        if wrapper == self.entrypoint:
            return [*others, self.id, *command]
        first, *rest = [*wrapper, *command]
        return [*others, f"--entrypoint={first}", self.id, *rest]


def find_image(server: Server, engine: Engine, progress: Progress, *, pull: bool) -> Image:
    name = str(server.image)
    found = engine.inspect_image(name)
    if found is None and pull:
        platform = option(server.engine_args, "--platform")
        engine.pull(name, [f"--platform={platform}"] if platform else [], progress)
        found = engine.inspect_image(name)
    if found is None:
        message = f"The image {name} is not here, so what it holds cannot be checked."
        hint = f"`modelctl start` pulls it, as does: {engine.name} pull {name}"
        raise BadInput(message, hint, code="unknown-image")
    config = found.get("Config") or {}
    return Image(
        id=f"sha256:{found['Id'].removeprefix('sha256:')}",
        entrypoint=config.get("Entrypoint") or [],
        env=dict(pair.partition("=")[::2] for pair in config.get("Env") or []),
    )


def _wrapper_in(entrypoint: list[str]) -> list[str]:
    """Find the part of an entry point that prepares for a command. NVIDIA's is all such."""
    for place, word in enumerate(entrypoint):
        program = PurePath(word).name.rstrip("0123456789.")
        runs_a_script = program != "vllm" and "/" in "".join(entrypoint[place + 1 : place + 2])
        if program in _NO_WRAPPERS and not runs_a_script:
            return entrypoint[:place]
    return entrypoint


def _words(entrypoint: str) -> list[str]:
    try:
        return [str(word) for word in json.loads(entrypoint)]  # Podman takes a JSON list
    except (ValueError, TypeError):
        return [entrypoint] if entrypoint else []


def read_install(server: Server, image_id: str, run: RunInside, progress: Progress) -> Install:
    """Describe the runtime in an image. `package_dir` is a copy on the host, unlike the rest."""
    key = repr([image_id, server.runtime, server.executable, server.env.get("PATH"), _script()])
    digest = hashlib.sha256(key.encode()).hexdigest()[:16]
    folder = paths.image_copies_dir() / digest
    facts = _remembered(server, folder) or _probe_into(folder, server, run)
    IMAGE_COPIES.prune(folder.parent, needed=[digest])
    executable, python = Path(facts["executable"]), Path(facts["python"])
    install = Install(executable, python, facts["version"], folder / server.runtime)

    def run_python(code: str, doing: str) -> str:
        progress(doing)
        try:
            done = run([str(python), "-c", code], Mount(str(folder), str(folder), "ro"))
        except ModelctlError:
            return ""
        return "" if done.returncode else done.stdout

    return replace(install, flags=runtime_named(server.runtime).flags_of(install, run_python))


def _script() -> str:
    return Path(__file__).with_name("probe.py").read_text()


def _remembered(server: Server, folder: Path) -> dict[str, str] | None:
    try:
        facts: dict[str, str] = json.loads((folder / _FACTS).read_bytes())
        return facts if facts["mounts"] == _mounts_over(server, facts["package_dir"]) else None
    except (OSError, ValueError, KeyError):
        return None


def _mounts_over(server: Server, package_dir: str) -> str:
    """List the mounts that supply or patch the runtime, which the image's id does not cover."""
    package = PurePath(package_dir)
    return " ".join(
        str(mount)
        for mount in server.resolved_mounts
        if package.is_relative_to(mount.target) or PurePath(mount.target).is_relative_to(package)
    )


def _probe_into(folder: Path, server: Server, run: RunInside) -> dict[str, str]:
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix=".draft-", dir=folder.parent))
    try:
        facts = _probe(server, draft, run)
        _require_this_host(facts)
        facts["mounts"] = _mounts_over(server, facts["package_dir"])
        (draft / _FACTS).write_text(json.dumps(facts))
        shutil.rmtree(folder, ignore_errors=True)
        draft.rename(folder)
        return facts
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _probe(server: Server, folder: Path, run: RunInside) -> dict[str, str]:
    command = server.executable or server.runtime
    # The first is beside the command, or on the image's PATH.
    pythons, why = [str(PurePath(command).with_name("python3")), "python3", "python"], ""
    tried = set()
    while pythons:
        if (python := pythons.pop(0)) in tried:
            continue
        tried.add(python)
        words = [python, "-c", _script(), server.runtime, command, str(folder)]
        done = run(words, Mount(str(folder), str(folder)))
        if done.returncode == _ENGINE_FAILED and "not found" not in done.stderr:
            message = f"The engine cannot run {server.image}: {last_words(done.stderr)}"
            raise BadInput(
                message, "Check the server's mounts and engine_args.", code="engine-failed"
            )
        if not (folder / _FACTS).exists():
            why = why or last_words(done.stderr)
            continue
        facts: dict[str, str] = json.loads((folder / _FACTS).read_bytes())
        if "version" in facts:
            return facts
        (folder / _FACTS).unlink()
        why = facts.get("error", why)
        pythons = [facts["python"]] if "python" in facts else []
    raise BadInput(
        f"No {server.runtime} was found in the image {server.image}: {why}",
        "Name its command with --executable. If the image's entry point does not run the command "
        "that it is given, add --engine-arg=--entrypoint=",
        code="missing-runtime",
    )


def _require_this_host(facts: dict[str, str]) -> None:
    own = (str(Path("/proc/self/ns/net").readlink()), proc.boot_id())
    if (facts["network"], facts["boot_id"]) != own:
        raise BadInput(
            "The engine's containers do not share this machine's network, as with a remote "
            "engine, Docker Desktop or rootless Docker. modelctl could not watch one.",
            "Use the system's Docker, or --engine podman.",
            code="engine-unreachable",
        )
