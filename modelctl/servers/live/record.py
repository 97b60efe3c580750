"""The record of a server's last deliberate launch. The guard, `status` and restarts trust it."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from modelctl import paths
from modelctl.errors import ModelctlError
from modelctl.files import private_dir, write_atomically
from modelctl.runtimes import runtime_named
from modelctl.runtimes.base import Runtime
from modelctl.runtimes.flags import Flags
from modelctl.servers.definition.endpoint import Endpoint
from modelctl.servers.definition.server import Server

FORMAT = 1


@dataclass(frozen=True)
class Launch:
    server: Server
    """The definition as it stood."""

    settings_id: str
    """Differs between launches whose responses could differ."""

    supervisor: str
    runtime_version: str
    argv: list[str]
    flags: Flags
    """As in `argv`: the user's flags with modelctl's additions, and no secrets."""

    env: dict[str, str]
    shell_env: dict[str, str]
    """What was inherited, kept so that a restart from another shell does not lose it."""

    directory: str
    endpoint: Endpoint | None
    """None for a headless rank."""

    api_key: str | None
    gate: str | None
    bundle: str | None
    gpus: list[str]
    plan: dict[str, Any] | None
    secret_files: dict[str, str] = field(default_factory=dict)
    """Written anew at each start, so that a launch which is brought back has its own keys."""

    @property
    def name(self) -> str:
        return self.server.name

    @property
    def runtime(self) -> Runtime:
        return runtime_named(self.server.runtime)

    @property
    def served_name(self) -> str:
        return self.runtime.served_name(self.server.expanded_model, self.flags)


def read(name: str) -> Launch | None:
    try:
        stored = json.loads(_path(name).read_bytes())
        if stored.pop("format") > FORMAT:
            message = f"A newer modelctl launched {name}."
            raise ModelctlError(message, "Upgrade this one.", code="bad-record")
        server, endpoint = Server(**stored.pop("server")), stored.pop("endpoint")
        return Launch(server=server, endpoint=endpoint and Endpoint(*endpoint), **stored)
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError, AttributeError):
        hint = f"Delete it, then: modelctl stop {name} --force; modelctl start {name}"
        raise ModelctlError(f"{_path(name)} is damaged.", hint, code="bad-record") from None


def write(launch: Launch) -> None:
    private_dir(paths.state_dir(launch.name))
    write_atomically(_path(launch.name), json.dumps({"format": FORMAT, **asdict(launch)}, indent=2))


def _path(name: str) -> Path:
    return paths.state_dir(name) / "launch.json"
