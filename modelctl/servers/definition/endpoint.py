"""Where a server listens."""

import ipaddress
from typing import NamedTuple

LOOPBACK = "127.0.0.1"
_REACHED_AT = {"0.0.0.0": LOOPBACK, "": LOOPBACK, "::": "::1"}


class Endpoint(NamedTuple):
    host: str
    port: int
    tls: bool = False
    socket_path: str | None = None

    @property
    def local_host(self) -> str:
        return _REACHED_AT.get(self.host, self.host)

    @property
    def url(self) -> str:
        if self.socket_path:
            return f"unix:{self.socket_path}"
        return self.http_url

    @property
    def http_url(self) -> str:
        host = f"[{self.local_host}]" if ":" in self.local_host else self.local_host
        return f"{'https' if self.tls else 'http'}://{host}:{self.port}"

    @property
    def exposed(self) -> bool:
        """Whether other machines can reach it."""
        try:
            return not (self.socket_path or ipaddress.ip_address(self.host).is_loopback)
        except ValueError:
            return self.host != "localhost"
