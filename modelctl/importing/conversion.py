"""Turn a launch that was found into the server that does the same."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import NamedTemporaryFile

from modelctl.client import LOOPBACK, Endpoint
from modelctl.errors import BadInput
from modelctl.importing import surroundings
from modelctl.importing.calls import SEARCH_PATHS, Call, Container, conda_folder
from modelctl.importing.mistakes import require_no_strays, require_one_model
from modelctl.importing.unknown import IN_A_COPY, first_unknown, reason_of, require_known
from modelctl.runtimes import runtime_named
from modelctl.runtimes.base import Runtime
from modelctl.runtimes.command_line import CommandLine
from modelctl.runtimes.flags import Flags
from modelctl.runtimes.secrets import is_secret
from modelctl.servers.definition import keys
from modelctl.servers.definition.edits import holds_relative_path
from modelctl.servers.definition.server import SETTING_TYPES, Server, name_for
from modelctl.servers.launch.environment import is_inherited

_OWN_ADDRESS = {"vllm": (surroundings.ALL_ADDRESSES, 8000), "sglang": (LOOPBACK, 30000)}
_SAME_WHEN_EMPTY = re.compile(r"(?i)\w+_proxy|LD_\w+|PYTHONPATH")
_PLACEHOLDER = re.compile(r"(?:\w{2}[-_])?<[\w -]+>")
_NAME_THE_MODEL = "Name it after the file: modelctl import FILE -- MODEL"
_SUPPLIED = {"--ipc", "--shm-size", "--runtime", "ipc", "shm_size", "runtime", "ShmSize="}

_SYSTEM = ("/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/local/bin", "/usr/local/sbin")
_CONDA_ROOTS = ("miniconda3", "anaconda3", "miniforge3", "mambaforge", "micromamba", ".conda")


@dataclass
class Conversion:
    """Builds the server for one launch, and gathers what the user must be told."""

    call: Call
    left_out: list[str]
    warnings: list[str]
    notes: list[str]

    @property
    def runtime(self) -> Runtime:
        return runtime_named(self.call.runtime)

    def server(self, name: str | None, incomplete: set[str]) -> Server:
        call, container, runtime = self.call, self.call.container, self.runtime
        require_known([*call.words, *(container.source_text if container else [])])
        require_known([*call.env, call.environment or "", call.config])
        require_no_strays(call.words)
        model, flags, given = line = self._read_line()
        require_one_model(line, call.words[1:])
        if model is None:
            hint = _NAME_THE_MODEL if "--config" in call.words else None
            raise BadInput("The launch names no model.", hint, code="no-launch")
        flags = self._drop_false_secrets(flags, incomplete)
        if _PLACEHOLDER.search(model):
            raise BadInput("Its model is a placeholder in < >.", IN_A_COPY, code="unknown-value")
        host, port = _OWN_ADDRESS[runtime.name]
        port = flags.pop("port", port)
        if "uds" not in flags and not flags.get("headless"):
            flags["host"] = flags.get("host") or host
        name = name_for(model) if name is None else name
        server = Server(name, model, runtime.name, port=port, flags=flags)
        server = self._from_base_gpu(self._with_variables(server))
        server = surroundings.on_same_gpus(server, container, self.warnings)
        server = self._in_container(server, container) if container else self._on_host(server)
        return self._with_key(server, sum(each.name == keys.FLAG for each in given))

    def _read_line(self) -> CommandLine:
        """Read the flags, with those of its --config."""
        words = self._with_plain_switches(self.call.words[1:])
        if "--config" not in words[:-1]:
            return self.runtime.read_line(words, self.runtime.tested_flags)
        index = words.index("--config") + 1
        with NamedTemporaryFile(suffix=".yaml") as copy:
            Path(copy.name).write_text(self.call.config, encoding="utf-8")
            file, words[index] = words[index], copy.name
            try:
                return self.runtime.read_line(words, self.runtime.tested_flags)
            except BadInput as error:
                error.message = error.message.replace(copy.name, file)
                raise

    def _with_plain_switches(self, words: Sequence[str]) -> list[str]:
        """Respell `--switch False` as today's switch, and drop an empty word that no flag takes."""
        kept: list[str] = []
        for word in words:
            spelling, attached, value = word.partition("=")
            if kept and not attached:
                spelling, value = kept[-1], word
            flag, negated = self.runtime.tested_flags.look_up(spelling.replace("_", "-"))
            if not word and (flag.kind == "switch" or not re.fullmatch(r"-[\w.-]+", spelling)):
                continue
            if flag.kind != "switch" or value.lower() not in ("true", "false"):
                kept.append(word)
                continue
            is_on = (value.lower() == "true") != negated
            kept = kept if attached else kept[:-1]
            kept += [f"--{flag.name}"] if is_on else flag.negations[:1]
            self.warnings.append(
                f"{spelling} takes no value today, so its {value} was read as "
                f"{flag.name} = {str(is_on).lower()}."
            )
        return kept

    def _drop_false_secrets(self, flags: Flags, incomplete: set[str]) -> Flags:
        """Drop a placeholder, and what an unset variable leaves of a key. Anyone can guess both."""

        def is_real(name: str, value: str) -> bool:
            if is_placeholder := _PLACEHOLDER.fullmatch(value):
                self.warnings.append(f"{name} is a placeholder in < >, so it was left out.")
            is_key = name in (f"--{keys.FLAG}", self.runtime.key_variable)
            return bool(value) and not (is_placeholder or (is_key and value in incomplete))

        flags = dict(flags)
        for flag in [flag for flag in flags if flag in self.runtime.secret_flags]:
            if isinstance(value := flags.pop(flag), list):
                value = [each for each in value if is_real(f"--{flag}", each)]
            if value and (not isinstance(value, str) or is_real(f"--{flag}", value)):
                flags[flag] = value
        env = {
            name: "" if is_secret(name, "") and not is_real(name, value) else value
            for name, value in self.call.env.items()
        }
        self.call = replace(self.call, env=env)
        return flags

    def _from_base_gpu(self, server: Server) -> Server:
        """Turn SGLang's own choice of GPUs into the list that modelctl places it by."""
        flags = dict(server.flags)
        first, step = flags.pop("base-gpu-id", None), flags.pop("gpu-id-step", None)
        if (first, step) == (None, None) or not (needs := self.runtime.unplanned(flags)):
            return server
        visible = server.env.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(64)))).split(",")
        chosen = {"CUDA_VISIBLE_DEVICES": ",".join(visible[first :: step or 1][: needs.gpus])}
        return replace(server, flags=flags, env=server.env | chosen)

    def _with_variables(self, server: Server) -> Server:
        env = self.call.env
        hidden = [value for key, value in env.items() if is_secret(key, value)]
        hidden += [*keys.saved(server), str(server.flags.get("hf-token", ""))]
        kept: dict[str, str] = {}
        for key, value in env.items():
            if mark := first_unknown(value):
                has_another = self.call.container and key in SEARCH_PATHS  # the image's own
                if (is_inherited(key) or is_secret(key, "")) and not has_another:
                    require_known([mark])
                self.warnings.append(f"The variable {key} is left out: {reason_of(mark)[0]}.")
            elif is_secret(key, value):
                kept |= {key: value} if value else {}
            elif any(_contains(value, secret) for secret in hidden):
                self.left_out.append(f"the variable {key}, which repeats a secret")
            elif key in SETTING_TYPES or not re.fullmatch(r"[A-Za-z_]\w*", key, re.A):
                self.left_out.append(f"the variable {key}, whose name a server's file cannot hold")
            else:
                kept[key] = value
        # A start copies these from its shell, unless the server's file gives them.
        unset = sorted(filter(is_inherited, self.call.unset - env.keys() - {"HOME", "PATH"}))
        kept |= {key: "" for key in unset if _SAME_WHEN_EMPTY.fullmatch(key)}
        if others := ", ".join(key for key in unset if key not in kept):
            self.warnings.append(f"It unsets {others}. Do so too in the shell that starts it.")
        return replace(server, env=kept)

    def _on_host(self, server: Server) -> Server:
        call, values = self.call, {**server.env, **server.flags, "model": server.model}
        relative = any(holds_relative_path(key, value) for key, value in values.items())
        if relative or (call.moved and not first_unknown(call.directory)):
            require_known([call.directory])
            server = replace(server, directory=call.directory)
        if (executable := _executable_of(call)) is None:
            what = f"The environment {call.environment} was not found" if call.environment else None
            (self.warnings if what else self.notes).append(
                f"{what or 'It names no environment'}, so the first start takes the "
                f"{call.runtime} on PATH. To choose another, give that start --executable."
            )
        return replace(server, executable=executable)

    def _in_container(self, server: Server, container: Container) -> Server:
        call = self.call
        self.warnings += container.warnings
        self.warnings += [
            f"${name} is not set, so it was left out. If the old launch had it, give it with --env."
            for name in container.passed_on
            if name not in call.env
        ]
        if "cpu" in container.image.lower() or "VLLM_CPU_KVCACHE_SPACE" in call.env:
            self.warnings.append("It looks made for the CPU, yet a start gives it any GPUs here.")
        if _SUPPLIED & set(self.left_out):
            self.notes.append("modelctl gives the container GPUs and shared memory by itself.")
        if container.restart == "always":
            self.notes.append(
                "The old container restarts always, so it comes back at boot even if stopped. "
                "Remove it once the new server works."
            )
        release = re.search(r":v(\d+)\.(\d+)", container.image)
        is_old = release and (int(release[1]), int(release[2])) <= (0, 10)
        if is_old and "--disable-log-requests" in call.words:
            self.warnings.append(
                "--disable-log-requests is saved under its later name, as enable-log-requests = "
                "false. A start gives this image the spelling that it knows."
            )
        named = call.environment or "/" in call.words[0]
        server = replace(
            server,
            image=container.image,
            engine=container.engine,
            executable=_executable_of(call) if named else None,
            mounts=list(map(str, container.mounts)),
            engine_args=[*container.engine_args, *[f"--workdir={call.directory}"] * call.moved],
        )
        server, kept = surroundings.on_same_networks(server, container, self.warnings), None
        if "host" in server.flags and not container.host_network:
            server, kept = surroundings.as_published(server, container.ports)
        if server.port is None:
            self.warnings.append("It published no fixed port, so the first start picks a free one.")
        self.left_out += [f"the published port {each}" for each in container.ports if each != kept]
        return server

    def _with_key(self, server: Server, times_given: int) -> Server:
        """Save the launch's API key, or mark it as lost if the launch may have had one."""
        call = self.call
        if times_given > 1:
            self.warnings.append("--api-key is given twice. As before, only the last one counts.")
        if mark := first_unknown(call.environ.get(self.runtime.key_variable or "", "")):
            call = replace(call, inherited={}, key_sign=reason_of(mark)[0])
        found = keys.find(server, call.environ)
        if found.source is keys.Source.SHELL:
            self.notes.append(
                f"Its key is the {self.runtime.key_variable} that this shell exports."
            )
        if found.keys:
            return replace(keys.settled(server, found), key_history=None)
        is_empty = times_given > 0 or self.runtime.key_variable in call.env
        if not (is_empty or call.key_sign) or self.runtime.rank(server.flags):
            return server
        sign = "the key is empty here" if is_empty else call.key_sign
        self.warnings.append(
            f"It has no API key, though the old launch may have had one: {sign}. Its first start "
            "asks for it. Give the old one with --api-key KEY, and its clients go on working."
        )
        return keys.lost(server)

    def describe_address(self, server: Server) -> None:
        host = server.flags.get("host")
        if host is None or not Endpoint(host, 0, socket_path=server.flags.get("uds")).exposed:
            return
        self.notes.append(
            f"It listens on {host}, beyond loopback, as the old launch did. "
            "To keep it to this machine, start it with --host 127.0.0.1."
        )
        if not keys.is_expected(server):
            self.warnings.append(
                "It has no API key, so its first start asks you to choose: "
                "--new-api-key, --api-key KEY, --host 127.0.0.1 or --no-api-key."
            )


def _contains(value: str, secret: str) -> bool:
    """Say whether a value repeats a secret.

    A short one, such as the 1 of HF_HUB_DISABLE_IMPLICIT_TOKEN, could be there by chance.
    """
    if len(secret) < 3 or secret.lower() in ("true", "false"):
        return False
    return secret in (value if len(secret) >= 8 else re.split(r"""[\s='"]+""", value))


def _executable_of(call: Call) -> str | None:
    """Find the runtime in the launch's environment. None leaves the choice to the first start.

    Links are not followed, because a virtual environment is made of them.
    """
    require_known([folder := _bin_folder(call) or ""])
    return os.path.normpath(Path(folder, call.runtime)) if folder else None


def _bin_folder(call: Call) -> str | None:
    if "/" in call.words[0]:
        folder = str(Path(call.directory, call.words[0]).parent)
        # The system's Python keeps its packages' commands elsewhere.
        return folder if call.program == call.runtime or folder not in _SYSTEM else None
    if active := call.environment:
        root = active if "/" in active else _conda_environment(call, active)
        return root and f"{root}/bin"
    usual = [*_SYSTEM, *call.inherited.get("PATH", "").split(":")]
    added = [folder for folder in call.env.get("PATH", "").split(":") if folder.startswith("/")]
    likely = [f for f in added if f not in usual and not any(s in f for s in ("cuda", "/snap/"))]
    present = [folder for folder in added if os.access(f"{folder}/{call.runtime}", os.X_OK)]
    if likely and not Path(likely[0]).exists():  # written for another machine
        return likely[0]
    return present[0] if present else None


def _conda_environment(call: Call, name: str) -> str | None:
    roots = [
        call.environ.get("MAMBA_ROOT_PREFIX"),
        call.environ.get("CONDA_EXE", "").removesuffix("/bin/conda"),
        *(f"{call.environ.get('HOME', '')}/{root}" for root in _CONDA_ROOTS),
        "/opt/conda",
    ]
    folders = [conda_folder(root, name) for root in roots if root and not call.container]
    return next((folder for folder in folders if os.access(f"{folder}/bin", os.X_OK)), None)
