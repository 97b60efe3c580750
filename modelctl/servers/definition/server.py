"""A server as its owner describes it."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Annotated, Any, Literal, NamedTuple

from modelctl.errors import BadInput
from modelctl.runtimes import runtime_named
from modelctl.runtimes.flags import Flags, as_word
from modelctl.runtimes.secrets import MASK, is_secret, masked_value
from modelctl.schema import Duration, types_of
from modelctl.servers.definition.mounts import Mount
from modelctl.wording import parse_duration, seconds_in

# Safe as a file name, as a systemd instance without escaping, and as an argument.
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
ENGINES = ("docker", "podman")
NEVER = "never"
LIVE_SETTINGS = ("on_demand", "idle_stop", "no_api_key")
"""These are only ever read from the file, so a change to them needs no restart."""

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


@dataclass(frozen=True)
class Server:
    name: str
    model: str
    runtime: str = "vllm"
    port: int | None = None
    profile: str = "open"
    gpus: Annotated[list[int | str], "a list of indices or UUIDs, such as [0, 1]"] | None = None
    emulate: bool = False
    executable: str | None = None
    directory: str | None = None
    """Where relative paths start from."""

    flags: Flags = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    plain: bool = False
    """Launched with nothing of modelctl's inside the runtime."""

    on_demand: bool = False
    idle_stop: Duration | None = None
    image: str | None = None
    engine: str | None = None
    mounts: Annotated[list[str], 'a list, such as ["/data:/data:ro"]'] = field(default_factory=list)
    engine_args: list[str] = field(default_factory=list)
    load_timeout: Duration | None = None
    hang_timeout: Duration | None = None
    no_api_key: bool = False
    """Its owner's leave to listen beyond loopback without a key."""

    key_history: Literal["exported", "removed", "lost"] | None = None
    """Its API key came from a shell, was taken away by its owner, or should be there and is not."""

    def __post_init__(self) -> None:
        check_name(self.name)
        if not self.model.strip() or self.model.startswith("-"):
            raise BadInput(f"{self.model!r} is not a model.", "Give a Hub id or a folder.")
        if self.port is not None and not 1 <= self.port <= 65535:
            raise BadInput(f"The port must be between 1 and 65535, not {self.port}.")
        if self.gpus is not None and len(set(self.gpus)) != max(len(self.gpus), 1):
            raise BadInput("The GPUs must be at least one, and each named once.")
        if invalid := [key for key in self.env if not _VARIABLE.fullmatch(key)]:
            raise BadInput(f"{invalid[0]!r} is not the name of an environment variable.")
        if self.image is not None and not re.fullmatch(r"[^\s-]\S*", self.image):
            raise BadInput(f"{self.image!r} is not an image.", "Give one such as vllm/vllm-openai.")
        if self.engine not in (None, *ENGINES):
            raise BadInput(f"The engine must be {' or '.join(ENGINES)}, not {self.engine!r}.")
        if self.idle_stop is not None:
            seconds_in(self.idle_stop, "idle_stop")
        if self.load_timeout is not None:
            seconds_in(self.load_timeout, "load_timeout")
        if self.hang_timeout not in (None, NEVER) and not parse_duration(self.hang_timeout or ""):
            hint = f"Give a time with its unit, such as 90s or 10m, or {NEVER}."
            raise BadInput(f"hang_timeout cannot be {self.hang_timeout!r}.", hint)
        for mount in self.mounts:
            Mount.parse(mount)
        for key, value in settings(self).items():
            if re.search("[\0\ud800-\udfff]", as_word(value)):
                raise BadInput(f"{key} holds a NUL character or bytes that are not UTF-8.")

    @property
    def expanded_model(self) -> str:
        return os.path.expanduser(self.model)  # noqa: PTH111 (Path would also drop a "./")

    @property
    def idle_seconds(self) -> float | None:
        """How long the router lets it idle. Only a server that can be woken is ever stopped."""
        return (
            seconds_in(self.idle_stop, "idle_stop") if self.on_demand and self.idle_stop else None
        )

    @property
    def hang_seconds(self) -> float | None:
        """How long its engine may have work and make no progress. None is for ever."""
        return parse_duration(self.hang_timeout or "5m")

    @property
    def resolved_mounts(self) -> list[Mount]:
        return [Mount.parse(mount).resolved(self.working_directory) for mount in self.mounts]

    @property
    def working_directory(self) -> Path:
        # The default holds no folder that could be taken for a Hub id, and is never deleted.
        return Path(os.path.expanduser(self.directory or "/"))  # noqa: PTH111 (its user may be gone)


SETTING_TYPES = types_of(Server, without=("name", "flags", "env", "key_history"))
"""The keys that stand above any table in a server's file."""


class Change(NamedTuple):
    setting: str
    before: str | None
    after: str | None

    def __str__(self) -> str:
        before, after = ("(unset)" if text is None else text for text in self[1:])
        return f"{self.setting}: {before} -> {after}"


def check_name(name: str) -> str:
    if not NAME.fullmatch(name):
        raise BadInput(
            f"{name!r} cannot name a server, because it becomes a file name and a systemd unit.",
            "Use up to 64 letters, digits, dots, hyphens and underscores, a letter or digit first.",
            code="bad-name",
        )
    return name


def gpu_list(text: str) -> list[int | str]:
    return [int(word) if word.isdecimal() else word for word in text.replace(",", " ").split()]


def name_for(model: str) -> str:
    last = PurePath(model).name.lower()
    return re.sub(r"[^a-z0-9_.-]+", "-", last).strip("-._")[:64] or "server"


def settings(server: Server) -> dict[str, Any]:
    return {
        **{key: getattr(server, key) for key in SETTING_TYPES},
        **{f"--{name}": value for name, value in server.flags.items()},
        **{f"env {key}": value for key, value in server.env.items()},
    }


def differences(before: Server, after: Server) -> list[Change]:
    old, new = settings(before), settings(after)
    secret_flags = [f"--{name}" for name in runtime_named(after.runtime).secret_flags]

    def shown(key: str, value: Any) -> str | None:
        if value in (None, []):
            return None
        secret = key in secret_flags or (key.startswith("env ") and is_secret(key[4:], value))
        return MASK if secret else as_word(masked_value(key, value))

    return [
        Change(key, shown(key, old.get(key)), shown(key, new.get(key)))
        for key in old | new
        if old.get(key) != new.get(key)
    ]


def pending_changes(launched: Server, saved: Server) -> list[Change]:
    """The differences that only a restart puts into effect."""
    changes = differences(launched, saved)
    return [change for change in changes if change.setting not in LIVE_SETTINGS]
