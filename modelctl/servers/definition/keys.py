"""API keys: where a server's come from, and when it may go without one.

Two rules hold. A key never vanishes: it is saved wherever it came from, and the public file is
marked, so that a lost key is noticed. And nothing listens beyond loopback without a key, unless
its owner said --no-api-key.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from modelctl.client import LOOPBACK, Endpoint
from modelctl.errors import BadInput
from modelctl.runtimes import runtime_named
from modelctl.servers.definition.server import Server

FLAG = "api-key"

# A comment, since a router that is still running an earlier release refuses unknown settings.
_MARK = "# has-api-key: it is saved apart from this file. Keep this line, so a loss is noticed.\n"
_MARK_LINE = re.compile(r"^[ \t]*#[ \t]*has-api-key\b.*\n?", re.M)


class Source(Enum):
    FILE = auto()
    SHELL = auto()
    LAST_LAUNCH = auto()


class Found(NamedTuple):
    keys: list[str]
    source: Source | None


def find(server: Server, shell: Mapping[str, str], last: Sequence[str] = ()) -> Found:
    """Rank the sources of a server's keys. `last` are those of its last launch on this host."""
    own, exported = saved(server), _in_variable(server, shell)
    replaces_an_exported_key = exported and exported != own and server.key_history == "exported"
    if own and not replaces_an_exported_key:
        return Found(own, Source.FILE)
    if server.no_api_key:
        return Found([], None)
    if exported:
        return Found(exported, Source.SHELL)
    if last and server.key_history != "removed":
        return Found(list(last), Source.LAST_LAUNCH)
    return Found([], None)


def saved(server: Server) -> list[str]:
    """The keys in a server's definition. As in vLLM, the flag hides the variable."""
    return list(filter(None, _in_flag(server))) or _in_variable(server, server.env)


def is_expected(server: Server) -> bool:
    """Whether the definition speaks of a key, be it there, empty or lost."""
    return is_given(server) or server.key_history == "lost"


def is_given(server: Server) -> bool:
    return FLAG in server.flags or variable_of(server) in server.env


def variable_of(server: Server) -> str | None:
    return runtime_named(server.runtime).key_variable


def without_variable(server: Server, environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environ.items() if name != variable_of(server)}


def is_named(setting: str, server: Server) -> bool:
    """Whether `setting` is a spelling of the key's flag, or its variable."""
    name = runtime_named(server.runtime).canonical_name(setting)
    return name == FLAG or setting == variable_of(server)


def new_key() -> str:
    """A random key, in the shape that secret scanners and modelctl's own masking know."""
    from secrets import token_hex

    return f"sk-{token_hex(24)}"


# Changing a definition


def cleared(server: Server) -> Server:
    """The server with nothing said about a key."""
    flags = {name: value for name, value in server.flags.items() if name != FLAG}
    env = without_variable(server, server.env)
    return replace(server, flags=flags, env=env, no_api_key=False, key_history=None)


def removed(server: Server) -> Server:
    """The server without its key, which its last launch must then not bring back."""
    return replace(cleared(server), no_api_key=server.no_api_key, key_history="removed")


def lost(server: Server) -> Server:
    """The server with a key that is not here, so that it does not start until it has one."""
    return replace(cleared(server), key_history="lost")


def holding(server: Server, keys: Sequence[str]) -> Server:
    server = cleared(server)
    flag = runtime_named(server.runtime).from_table({FLAG: keys[0]}, Path())[FLAG]
    return replace(server, flags=server.flags | {FLAG: [*keys] if isinstance(flag, list) else flag})


def settled(server: Server, found: Found) -> Server:
    """The server as it is to be saved, with the keys that were found for it."""
    if found.source is None:
        return server
    if found.source is Source.FILE:
        if "" in _in_flag(server):  # a runtime takes an empty key for no key at all
            return holding(server, found.keys)
        history = server.key_history if server.key_history == "exported" else None
        return replace(server, no_api_key=False, key_history=history)
    # A key that only a launch had was once exported, unless the file says that it had it too.
    was_exported = found.source is Source.SHELL or not is_expected(server)
    return replace(holding(server, found.keys), key_history="exported" if was_exported else None)


# The mark in a public file


def is_marked(text: str) -> bool:
    return bool(_MARK_LINE.search(text))


def marked(text: str, *, has_key: bool) -> str:
    if not has_key:
        return _MARK_LINE.sub("", text)
    return text if is_marked(text) else _MARK + text


# Refusals


class WayOut(NamedTuple):
    words: str
    meaning: str


MAKE = WayOut("--new-api-key", "Have modelctl make a key")
GIVE = WayOut("--api-key KEY", "Give a key of your own")
STAY_LOCAL = WayOut(f"--host {LOOPBACK}", "Serve this machine only")
GO_WITHOUT = WayOut("--no-api-key", "Serve without a key")


class KeyNeeded(BadInput):
    """Something would listen without a key, and its owner must choose how to go on."""

    code = "needs-api-key"

    def __init__(self, message: str, ways: Sequence[WayOut], command: str | None) -> None:
        super().__init__(message)
        self.ways = ways
        self.offer(command)

    def offer(self, command: str | None) -> None:
        """List the ways out after `command`, or with None as flags to add to the refused line."""
        width = max(len(way.meaning) for way in self.ways) + 2
        before = f"{command} " if command else ""
        listed = [f"{way.meaning + ':':{width}}{before}{way.words}" for way in self.ways]
        heading = "Run one of these:" if command else "Add one of these to the command:"
        self.hint = "\n  ".join([heading, *listed])


def open_refusal(what: str, host: str, command: str | None) -> KeyNeeded:
    message = (
        f"{what} would listen on {host or 'every address'} with no API key, "
        "so anyone who can reach this machine could use it."
    )
    return KeyNeeded(message, (MAKE, GIVE, STAY_LOCAL, GO_WITHOUT), command)


def lost_refusal(what: str, secrets_file: Path, command: str | None) -> KeyNeeded:
    message = (
        f"{what} is meant to have an API key, but {secrets_file} holds none. "
        "If you have a copy of that file, put it back."
    )
    return KeyNeeded(message, (MAKE, GIVE, GO_WITHOUT), command)


def is_open(server: Server, endpoint: Endpoint | None) -> bool:
    """Whether, having no key, it would be within other machines' reach against the rule."""
    return bool(endpoint and endpoint.exposed and not server.no_api_key)


def require_not_empty(given: Server) -> None:
    """Refuse an empty key that was just typed, which is what an unset shell variable leaves."""
    if is_given(given) and ("" in _in_flag(given) or not saved(given)):
        raise BadInput(
            "The API key is empty, as it is when a shell variable is not set.",
            "Give a key, or --new-api-key to have one made. To serve without: --no-api-key",
            code="bad-api-key",
        )


def require_sendable(keys: Iterable[str]) -> None:
    """Refuse a key that no request can carry, which would lock modelctl's own probes out."""
    if any(not (key.isascii() and key.isprintable()) or key.endswith(" ") for key in keys):
        raise BadInput(
            "The API key cannot be sent in an HTTP header: it has a line break, a space at its "
            "end, or a character that is not printable ASCII.",
            "Correct --api-key or VLLM_API_KEY. A file saved on Windows ends its lines with CR.",
            code="bad-api-key",
        )


def _in_flag(server: Server) -> list[str]:
    value = server.flags.get(FLAG, [])
    return value if isinstance(value, list) else [value]


def _in_variable(server: Server, environ: Mapping[str, str]) -> list[str]:
    key = environ.get(variable_of(server) or "")
    return [key] if key else []
