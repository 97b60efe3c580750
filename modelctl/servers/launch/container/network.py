"""A container's network: the host's, or those of its neighbours, with its port published."""

import json
import re
import socket
from dataclasses import dataclass

from modelctl.client import Endpoint
from modelctl.errors import BadInput
from modelctl.servers.launch.container.options import option, values_of, without
from modelctl.supervisors.engine import Engine

HOSTS = "--network=host"
UNNAMED = re.compile(r"bridge|default|podman|private|none|slirp4netns|pasta|ns")
"""The modes in which no container is known by name."""

_NETWORK, _ALIAS, _PORT = ("--network", "--net"), ("--network-alias", "--net-alias"), "--expose"


@dataclass(frozen=True)
class Networks:
    """The networks that a server's `engine_args` have it join."""

    names: list[str]
    aliases: list[str]
    port: str | None
    """Where its neighbours call it, unless that is the server's own port."""

    @classmethod
    def of(cls, engine_args: list[str]) -> "Networks":
        names = [name for name in values_of(engine_args, _NETWORK) if name != "host"]
        for name in names:
            if UNNAMED.fullmatch(name) or not re.fullmatch(r"\w[\w.-]*", name):
                hint = "Name one that you or Compose made, or leave it out for the host's."
                raise BadInput(f"engine_args cannot choose the network {name}.", hint)
        port = option(engine_args, _PORT)
        if names and port and not (port.isdecimal() and 0 < int(port) < 2**16):
            raise BadInput(f"In engine_args, --expose must be one port, not {port}.")
        return cls(names, values_of(engine_args, _ALIAS), port)

    def joined(
        self, engine: Engine, endpoint: Endpoint | None, command: list[str]
    ) -> tuple[list[str], list[str], list[str]]:
        """Give the engine's options, the runtime's command as it is inside, and warnings."""
        if not self.names or endpoint is None or endpoint.socket_path:
            return [HOSTS], command, []
        publishes = {name: _can_publish(engine, name) for name in self.names}
        present = [name for name in self.names if publishes[name] is not None]
        cut_off = "so other containers and this one will not find each other by name"
        warnings = [
            f"{engine.name} has no network {name}, {cut_off}. Start them, and then restart it."
            for name in self.names
            if name not in present
        ]
        if not any(publishes.values()):
            warnings += [
                f"No port can be published from the network {name}, {cut_off}. Put them on a "
                "bridge network that is not internal, and name that in engine_args."
                for name in present
            ]
            return [HOSTS], command, warnings
        port = self.port or str(endpoint.port)
        inside = {"--host": "0.0.0.0", "--port": port}
        pairs = zip(["", *command], command, strict=False)
        options = [*self._options(engine, present), f"--publish={_outside(endpoint)}:{port}"]
        return options, [inside.get(before, word) for before, word in pairs], warnings

    def _options(self, engine: Engine, names: list[str]) -> list[str]:
        if names[1:] and not engine.is_podman:  # Docker gives --network-alias only to the first
            aliases = "".join(f",alias={alias}" for alias in self.aliases)
            return [f"--network=name={name}{aliases}" for name in names]
        return [*(f"--network={n}" for n in names), *(f"--network-alias={a}" for a in self.aliases)]


def apart_from_networks(words: list[str]) -> list[str]:
    for name in (*_NETWORK, *_ALIAS, _PORT, "--publish"):
        words = without(words, name)
    return words


def _can_publish(engine: Engine, network: str) -> bool | None:
    """Tell whether the host can reach a container on a network. None if there is no such one."""
    done = engine.run("network", "inspect", network)
    if done.returncode:
        return None
    [described] = json.loads(done.stdout.lower() or "[{}]")  # Docker's keys have capitals.
    return not described.get("internal") and described.get("driver") not in ("macvlan", "ipvlan")


def _outside(endpoint: Endpoint) -> str:
    host = f"[{endpoint.host}]" if ":" in endpoint.host else socket.gethostbyname(endpoint.host)
    return f"{host}:{endpoint.port}"
