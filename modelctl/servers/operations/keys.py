"""A port that asked for an API key goes on asking for one, until its owner removes the key."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from modelctl import paths
from modelctl.errors import BadInput
from modelctl.runtimes import runtime_named
from modelctl.servers.definition import store
from modelctl.servers.definition.edits import Edits
from modelctl.servers.definition.server import Server
from modelctl.servers.launch.ports import wanted_endpoint
from modelctl.servers.launch.preflight import LaunchOptions
from modelctl.servers.live import record
from modelctl.servers.live.record import Launch
from modelctl.servers.operations.outcome import Observer


def for_file(edits: Edits, saved: Server) -> Edits:
    """The edits, less an --unset of a key that is not the file's but would be kept."""
    if _keys(saved, {}) or _is_empty(saved):
        return edits
    return replace(edits, unset=[name for name in edits.unset if not _names_key(name, saved)])


def kept(
    server: Server, edits: Edits, options: LaunchOptions, observer: Observer
) -> tuple[Server, LaunchOptions]:
    """The server and its options, with the key of whatever served there before, if it has none."""
    own, leaving = record.read_if_sound(server.name), options.leaving
    if _removes_key(edits, server) or _was_removed(server.name):
        env = {k: v for k, v in options.earlier_env.items() if not _names_key(k, server)}
        return server, replace(options, earlier_env=env)
    if leaving and leaving.name != server.name and leaving.api_key and _shares(leaving, server):
        return _with_keys_of(leaving, server, options, observer), options
    if own is None or not own.api_key:
        _warn_of_others(server, options, observer)
        return server, options
    exported = {k: v for k, v in own.shell_env.items() if v and _names_key(k, server)}
    # Kept as a shell's, so that exporting another key still replaces it.
    options = replace(options, earlier_env={**exported, **options.earlier_env})
    if _is_keyed(server, options):
        return server, options
    from_drop_in = not _keys(own.server, own.shell_env) and options.supervisor == "systemd"
    if from_drop_in:
        return server, options
    if _keys(own.server, {}) and not _is_empty(server) and _has_secrets_file(server):
        observer.warn("Its last launch had an API key, and this one has none.")
        return server, options
    return _with_keys_of(own, server, options, observer), options


def note_removal(server: Server, edits: Edits) -> None:
    """Let an --unset of the key that is saved now hold for the next launch."""
    if _removes_key(edits, server) and record.is_on_disk(server.name):
        _removal_note(server.name).touch()


def _removes_key(edits: Edits, server: Server) -> bool:
    return any(_names_key(name, server) for name in edits.unset)


def _was_removed(name: str) -> bool:
    with suppress(OSError):
        return _removal_note(name).stat().st_mtime_ns > record.path_of(name).stat().st_mtime_ns
    return False


def _removal_note(name: str) -> Path:
    return paths.state_dir(name) / "key-removed"


def _with_keys_of(
    earlier: Launch, server: Server, options: LaunchOptions, observer: Observer
) -> Server:
    if _is_keyed(server, options):
        return server
    removal = "To serve without a key, add --unset api-key."
    if _is_empty(server):
        message = f"The API key is empty, which would open the port that {earlier.name} guarded."
        raise BadInput(message, f"Check --api-key and VLLM_API_KEY. {removal}", code="bad-api-key")
    runtime, keys = runtime_named(server.runtime), _keys(earlier.server, earlier.env)
    keys = keys if keys and server.runtime == earlier.server.runtime else [earlier.api_key or ""]
    # Each runtime has its own shape for this flag: a list, or one word.
    shape = runtime.parse(["--api-key", "key"])[1]["api-key"]
    observer.warn(
        f"It was given no API key, so it keeps the one that {earlier.name} had. {removal}"
    )
    return replace(
        server, flags=server.flags | {"api-key": keys if isinstance(shape, list) else keys[0]}
    )


def _warn_of_others(server: Server, options: LaunchOptions, observer: Observer) -> None:
    if _is_keyed(server, options):
        return
    for other in filter(None, map(record.read_if_sound, store.names())):
        if other.api_key and _shares(other, server):
            observer.warn(f"{other.name} asked for an API key on this port, and this has none.")


def _keys(server: Server, shell_env: dict[str, str]) -> list[str]:
    return runtime_named(server.runtime).api_keys(server.flags, shell_env | server.env)


def _is_keyed(server: Server, options: LaunchOptions) -> bool:
    return any(_keys(server, {**options.earlier_env, **os.environ})[:1])


def _is_empty(server: Server) -> bool:
    """For a server with no key: whether one is given, as an unset shell variable expands."""
    return "api-key" in server.flags or any(_names_key(name, server) for name in server.env)


def _names_key(setting: str, server: Server) -> bool:
    runtime = runtime_named(server.runtime)
    is_variable = bool(runtime.api_keys({}, {setting: "key"}))
    return is_variable or runtime.canonical_name(setting) == "api-key"


def _shares(launch: Launch, server: Server) -> bool:
    theirs, wanted = launch.endpoint, wanted_endpoint(server)
    return bool(
        theirs and (theirs.socket_path or theirs.port) == (wanted.socket_path or server.port)
    )


def _has_secrets_file(server: Server) -> bool:
    """A key that is gone from the file was taken out. A file that is gone may have been lost."""
    return (paths.secrets_dir() / f"{server.name}.toml").exists()
