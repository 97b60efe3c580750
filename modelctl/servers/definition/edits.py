"""Applying what was typed on a command line to a server's definition."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from modelctl.errors import BadInput
from modelctl.runtimes import runtime_named
from modelctl.runtimes.flags import Flags, merged
from modelctl.servers.definition import keys, store
from modelctl.servers.definition.mounts import Mount
from modelctl.servers.definition.server import LIVE_SETTINGS, SETTING_TYPES, Server
from modelctl.wording import did_you_mean

_PATH_FLAG_ENDINGS = ("-dir", "-path", "file", "uds")
_NEVER_PATHS = ("served-model-name", "api-key", "hf-token")
_CONTAINER_KEYS = ("image", "engine", "mounts", "engine_args")
_PLACE_KEYS = ("runtime", "port", "gpus", "executable", "env", *_CONTAINER_KEYS, *LIVE_SETTINGS)


@dataclass(frozen=True)
class Edits:
    scalars: dict[str, Any] = field(default_factory=dict)
    flags: Flags = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    unset: list[str] = field(default_factory=list)
    key: str | None = field(default=None, repr=False)
    """An API key that modelctl made, or that was typed at its prompt."""

    fit: bool = False
    """Leave to change whatever makes it fit."""

    @property
    def changes_settings(self) -> bool:
        return bool(self.flags or self.env or self.unset or self.scalars.keys() - {"runtime"})


@dataclass(frozen=True)
class StartRequest:
    """A server as a command line names it. With a model, the line describes it afresh."""

    name: str
    edits: Edits


def define(request: StartRequest) -> tuple[Server | None, Server]:
    """Return a server as it is saved, and as the request would have it."""
    name, edits = request.name, request.edits
    model = edits.scalars.get("model")
    store.refuse_remote(name)
    if model and not store.path_of(name).exists():
        return None, edited(Server(name, model, edits.scalars["runtime"]), edits)
    saved = store.load(name)
    if model is None:
        return saved, edited(saved, edits)
    if model != saved.model:
        raise BadInput(
            f"The server {name} already exists, and serves {saved.model}.",
            f"Choose another --name, or: modelctl restart {name} --model {model}",
            code="name-taken",
        )
    return saved, redefined(saved, edits)


def edited(server: Server, edits: Edits) -> Server:
    if edits.scalars.get("runtime", server.runtime) != server.runtime:
        raise BadInput(
            f"{server.name} runs on {server.runtime}, and its settings would not suit another.",
            f"Add --runtime {server.runtime}, or give the new server another --name.",
        )
    for setting in edits.unset:
        server = _without(server, setting)
    server = _rekeyed(server, edits)
    edits = _anchored(edits, server.directory)
    flags, scalars = dict(edits.flags), dict(edits.scalars)
    if "port" in flags:  # from a --config file, which the command line wins over
        scalars.setdefault("port", flags.pop("port"))
    if "mounts" in scalars:
        by_target = {_target(mount): mount for mount in [*server.mounts, *scalars["mounts"]]}
        scalars["mounts"] = list(by_target.values())
    if "image" in scalars and not server.image:  # the host's executable is not in the image
        scalars.setdefault("executable", None)
    return replace(server, **scalars, flags=merged(server.flags, flags), env=server.env | edits.env)


def redefined(old: Server, edits: Edits) -> Server:
    """Define a server anew from a pasted line. Only its place and its keys carry over."""
    secret_flags = runtime_named(old.runtime).secret_flags
    secrets = {name: value for name, value in old.flags.items() if name in secret_flags}
    place = {key: getattr(old, key) for key in _PLACE_KEYS}
    kept = Server(old.name, old.model, **place, flags=secrets, key_history=old.key_history)
    return edited(kept, edits)


def _rekeyed(server: Server, edits: Edits) -> Server:
    """Replace all that was saved about the key, in whichever form, with what a line says."""
    typed = replace(server, flags=edits.flags, env=edits.env)
    gives, declines = keys.is_given(typed), bool(edits.scalars.get("no_api_key"))
    if gives + declines + (edits.key is not None) > 1:
        message = "A key of your own, --new-api-key and --no-api-key exclude each other."
        raise BadInput(message, "Give one of them.", code="bad-api-key")
    if edits.key is not None:
        keys.require_not_empty(server := keys.holding(server, [edits.key]))
        return server
    keys.require_not_empty(typed)
    return keys.cleared(server) if gives else keys.removed(server) if declines else server


def _target(mount: str) -> str:
    return Mount.parse(mount).target or mount


def _without(server: Server, setting: str) -> Server:
    if keys.is_named(setting, server):
        return keys.removed(server)
    key = setting.lstrip("-")
    flag = runtime_named(server.runtime).canonical_name(setting)
    if key in server.env:
        return replace(server, env={k: v for k, v in server.env.items() if k != key})
    own = {"mount": "mounts", "engine-arg": "engine_args"}.get(key, key.replace("-", "_"))
    if own in SETTING_TYPES and own not in ("model", "runtime"):
        return replace(server, **{own: getattr(Server(server.name, server.model), own)})
    if flag in server.flags:
        return replace(server, flags={k: v for k, v in server.flags.items() if k != flag})
    present = [*server.flags, *server.env]
    hint = did_you_mean(key, present) or f"It has: {', '.join(present) or 'no flags'}"
    raise BadInput(f"{server.name} has no setting {setting} to unset.", hint)


def _anchored(edits: Edits, directory: str | None) -> Edits:
    """Note the working directory, so that relative paths still hold when systemd starts it."""
    typed = {**edits.env, **edits.flags, "model": edits.scalars.get("model", "")}
    relative = [key for key, value in typed.items() if holds_relative_path(key, value)]
    if not relative or directory == str(Path.cwd()):
        return edits
    if directory is None:
        return replace(edits, scalars={**edits.scalars, "directory": str(Path.cwd())})
    raise BadInput(
        f"{relative[0]} is a relative path, but this server's paths start from {directory}.",
        "Give it as an absolute path.",
    )


def holds_relative_path(key: str, value: Any) -> bool:
    def is_relative_path(text: str) -> bool:
        looks_like_one = key.endswith(_PATH_FLAG_ENDINGS) or text.startswith(("./", "../"))
        return bool(text) and text[0] not in "/~" and (looks_like_one or os.path.lexists(text))

    if key in _NEVER_PATHS:
        return False
    return any(is_relative_path(text.rpartition("=")[2]) for text in _texts(value))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
        if value.startswith("{"):  # one of several JSON values, as --lora-modules takes
            yield from value.split('"')[1::2]
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _texts(child)
