"""A server that is ready for requests: where they go, and what they must carry."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from modelctl.plugin import gate_files
from modelctl.records import run_log
from modelctl.router import catalog
from modelctl.router.admission import NotAdmitted
from modelctl.router.upstream import HOP_BY_HOP, Upstream
from modelctl.servers.live.instance import Instance

_SPARES = 4
_SPARE_SECONDS = 10
# The body has been read and decoded, and keys and origins have been checked.
_NOT_SENT = HOP_BY_HOP | {
    *("host", "content-length", "content-encoding", "expect"),
    *("authorization", "x-api-key", "origin", "sec-fetch-site", gate_files.TOKEN_HEADER.lower()),
}
_FOLLOWS_RUNS = "modelctl.plugin.recorder_runs.FollowRuns"


class Target:
    def __init__(self, instance: Instance) -> None:
        launch = instance.launch
        assert launch.endpoint
        self.instance, self.entry = instance, catalog.of_launch(launch)
        self._endpoint = launch.endpoint
        self._follows_runs = _FOLLOWS_RUNS in launch.flags.get("middleware", ())
        self._own_headers = [
            f"Host: {launch.endpoint.http_url.partition('//')[2]}",
            *([f"Authorization: Bearer {launch.api_key}"] if launch.api_key else []),
            "Sec-Fetch-Site: none",  # a page that the router allows is no page to the server
            "X-Modelctl-Retries: 1",
            "Connection: close",
        ]
        self._spares: list[Upstream] = []
        self._connecting: set[asyncio.Task[None]] = set()

    def head(self, method: str, path: str, headers: Mapping[str, str], length: int) -> bytes:
        lines = [
            f"{method} {path if self._follows_runs else run_log.split(path)[1]} HTTP/1.1",
            *self._own_headers,
            *[
                f"{name}: {value}"
                for name, value in headers.items()
                if name.lower() not in _NOT_SENT
            ],
            f"Content-Length: {length}\r\n\r\n",
        ]
        return "\r\n".join(lines).encode(errors="surrogateescape")

    async def connection(self) -> Upstream:
        while self._spares:
            if (spare := self._spares.pop(0)).is_open():
                return spare
        return await self._connect()

    def prepare_next(self) -> None:
        """Open a connection ahead of its request.

        Reusing one would be as quick, but a server times those out, and a request that crossed
        the timeout could not be told from one that had run.
        """
        if len(self._spares) + len(self._connecting) < _SPARES:
            task = asyncio.create_task(self._add_spare())
            self._connecting.add(task)
            task.add_done_callback(self._connecting.discard)

    async def _add_spare(self) -> None:
        with suppress(NotAdmitted):
            self._spares.append(spare := await self._connect())
            asyncio.get_running_loop().call_later(_SPARE_SECONDS, self._expire, spare)

    def _expire(self, spare: Upstream) -> None:
        if spare in self._spares:
            self._spares.remove(spare)
            spare.close()

    async def _connect(self) -> Upstream:
        if not self.instance.alive():
            raise NotAdmitted  # and its port may be another's by now
        return await Upstream.connect(self._endpoint)
