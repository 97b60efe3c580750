"""The TOML form of a server. People edit it, so a rewrite keeps their comments and spelling."""

import json
from collections.abc import Callable, MutableMapping
from pathlib import Path
from typing import Any

from modelctl import paths, schema
from modelctl.errors import BadInput
from modelctl.files import read_settings
from modelctl.runtimes import RUNTIMES, runtime_named
from modelctl.runtimes.flags import Flags, as_word
from modelctl.runtimes.secrets import is_secret
from modelctl.schema import Table
from modelctl.servers.definition import keys
from modelctl.servers.definition.server import SETTING_TYPES, Server

_SECTIONS = dict.fromkeys(("env", *RUNTIMES), Table)
# Files from before these were settings may hold variables of the same names.
_ALSO_VARIABLES = {"image", "engine", "mounts", "plain"}


def read(name: str, path: Path, secrets_path: Path) -> Server:
    text = read_settings(path)
    secrets_text = read_settings(secrets_path) if secrets_path.exists() else ""
    with schema.blaming(secrets_path, "bad-server-file", "Correct the file, or put back a copy."):
        secrets = schema.parse_toml(secrets_text)
        types = _SECTIONS | {"key_history": str}
        schema.check({key: secrets[key] for key in types if key in secrets}, types)
    with schema.blaming(path, "bad-server-file", "Correct the file, and run the command again."):
        table = schema.parse_toml(text)
        _check(table)
        server = _server(name, table, secrets)
    is_lost = (keys.is_marked(text) or keys.is_expected(server)) and not keys.saved(server)
    return keys.lost(server) if is_lost else server


def tables(server: Server) -> tuple[Table, Table]:
    """What goes in the server's file, and what goes in its secrets file."""
    defaults = Server(server.name, server.model)
    public: Table = {
        key: getattr(server, key)
        for key in SETTING_TYPES
        if key in ("model", "profile") or getattr(server, key) != getattr(defaults, key)
    }
    is_noted = server.key_history not in (None, "lost")  # the public file's mark tells of a loss
    secret: Table = {"key_history": server.key_history} if is_noted else {}
    for name, value in server.flags.items():
        if runtime_named(server.runtime).is_secret(name, value):
            as_text = isinstance(value, dict)  # TOML has no null
            secret.setdefault(server.runtime, {})[name] = as_word(value) if as_text else value
        else:
            public.setdefault(server.runtime, {})[name] = value
    for key, value in server.env.items():
        (secret if is_secret(key, value) else public).setdefault("env", {})[key] = value
    return public, secret


def rewritten(text: str, wanted: Table, server: Server) -> str:
    import tomlkit

    document = tomlkit.parse(text)
    sections = [key for key in (server.runtime, "env") if key in wanted or key in document]
    for key in [key for key in document if key not in wanted and key not in sections]:
        del document[key]
    for key in SETTING_TYPES:
        if key in wanted and document.get(key) != wanted[key]:
            document[key] = wanted[key]

    runtime, folder = runtime_named(server.runtime), _folder(server.directory)
    for key in sections:
        meaning = _variables if key == "env" else lambda table: runtime.from_table(table, folder)
        _rewrite_section(document.setdefault(key, tomlkit.table()), wanted.get(key, {}), meaning)
    return keys.marked(tomlkit.dumps(document), has_key=keys.is_expected(server))


def _rewrite_section(
    section: MutableMapping[str, Any], wanted: Table, meaning: Callable[[Table], Table]
) -> None:
    missing = dict(wanted)
    for key, value in section.unwrap().items():  # type: ignore[attr-defined]
        meant = meaning({key: value})
        if all(name in missing and missing[name] == meant[name] for name in meant):
            for name in meant:
                del missing[name]
        elif key in missing and not isinstance(value, dict):
            section[key] = _toml_value(missing.pop(key))
        else:
            del section[key]
    for key, value in missing.items():
        section[key] = _toml_value(value)


def _toml_value(value: Any) -> Any:
    import tomlkit

    if not isinstance(value, dict | list):
        return value
    if "null" in json.dumps(value):  # TOML has no null, and JSON flags may be given as text
        return as_word(value) if isinstance(value, dict) else value
    if isinstance(value, list):
        return value
    table = tomlkit.inline_table()
    table.update(value)
    return table


def _check(table: Table) -> None:
    runtime = table.get("runtime", "vllm")
    if runtime not in RUNTIMES:
        raise BadInput(f"runtime must be {' or '.join(RUNTIMES)}.")
    hint = f"A runtime's flags go under [{runtime}]."
    schema.check(table, SETTING_TYPES | _SECTIONS, unknown_hint=hint)
    if other := next((key for key in RUNTIMES if key in table and key != runtime), None):
        raise BadInput(f"[{other}] would be ignored.", f'Set runtime = "{other}", or remove it.')
    if "model" not in table:
        raise BadInput("It names no model.", 'Add, above any [table]: model = "Qwen/Qwen3-8B"')


def _server(name: str, table: Table, secrets: Table) -> Server:
    scalars = {key: table[key] for key in SETTING_TYPES if key in table}
    runtime = runtime_named(table.get("runtime", "vllm"))
    flags: Flags = {}
    env: dict[str, str] = {}
    for source in (secrets, table):
        flags |= runtime.from_table(source.get(runtime.name, {}), _folder(table.get("directory")))
        env |= _variables(source.get("env", {}))
    # A line added at the end of the file lands in its last table.
    as_keys = {name.replace("-", "_") for name in flags}
    for section, names in ((runtime.name, as_keys), ("env", env.keys() - _ALSO_VARIABLES)):
        if misplaced := [key for key in SETTING_TYPES if key in names]:
            hint = f"Move it above the first [table] heading, out of [{section}]."
            raise BadInput(f"{misplaced[0]} is a setting of the server itself.", hint)
    return Server(name, **scalars, flags=flags, env=env, key_history=secrets.get("key_history"))


def _variables(table: Table) -> dict[str, str]:
    if nested := [key for key, value in table.items() if not isinstance(value, str | int | float)]:
        raise BadInput(f"The variable {nested[0]} must be text or a number.")
    # Programs read 1 and 0 far more often than true and false.
    return {key: str(int(v) if isinstance(v, bool) else v) for key, v in table.items()}


def _folder(directory: str | None) -> Path:
    try:
        return Path(directory).expanduser() if directory else paths.servers_dir()
    except (RuntimeError, ValueError):
        message = f"directory = {json.dumps(directory)} begins with the home of no user here."
        raise BadInput(message, "Correct the name after the ~, or give the whole path.") from None
