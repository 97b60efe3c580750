"""Usage in the router: it counts for servers that cannot, and knows each key's tokens today."""

import asyncio
import logging
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from pathlib import Path

from aiohttp import web

from modelctl.client import PROBE_HEADER
from modelctl.records import usage
from modelctl.records.usage import COUNTED_HEADER, Ledger, UnreadableLedger, Usage
from modelctl.router import discovery
from modelctl.router.backend import Backend, BackendReply, NotAdmitted, OwnHeaders
from modelctl.router.callers import Caller
from modelctl.router.reported_usage import estimated_output, estimated_prompt, figures_in
from modelctl.servers.responses import ledgers
from modelctl.wording import midnight

READ_SECONDS = 1.0

_RUN_NO_MODEL = ("/tokenize", "/detokenize", "/count_tokens")
_COUNTED = COUNTED_HEADER.lower()

log = logging.getLogger(__name__)


class Meter:
    """The router's own ledger, and its view of all of them."""

    def __init__(self) -> None:
        self.ledger = Ledger(discovery.folder(), log)
        self.estimates = Ledger(discovery.folder() / "estimates", log)
        """Guesses at the tokens that replies did not tell. Only daily limits go by them."""
        self.not_counting: set[str] = set()
        """Servers whose last reply did not say that they count it, whatever their launch says."""
        self._read: dict[Path, tuple[object, Counter[str]]] = {}
        """Each ledger's tokens today by key, with the day and the version that were read."""

    def tokens_today(self, key: str) -> int:
        """Count a key's prompt and output tokens since local midnight. It reads no file."""
        return sum(tokens[key] for _, tokens in self._read.values())

    async def run(self) -> None:
        while True:
            await asyncio.sleep(READ_SECONDS)
            await asyncio.to_thread(self.read)

    def read(self) -> None:
        """Read again the ledgers that have changed. One that cannot be read keeps its figures."""
        today = midnight(date.today())
        read = {}
        for file in [*ledgers.files(), self.estimates.path]:
            version, tokens = self._read.get(file, (None, Counter()))
            with suppress(OSError, UnreadableLedger):
                if (latest := (today, file.stat().st_mtime_ns)) != version:
                    version, tokens = latest, _tokens_since(file, today)
            read[file] = version, tokens
        self._read = read


class Metered:
    """One try at sending a request. On the way out it is counted, unless its server does that."""

    def __init__(self, meter: Meter, caller: Caller, backend: Backend) -> None:
        self._meter, self._caller, self._backend = meter, caller, backend
        self._reply: BackendReply | None = None
        self._is_usage, self._estimated_prompt = False, 0
        self._may_count = bool(backend.serving and backend.serving.counts_usage)

    async def send(
        self, request: web.BaseRequest, body: bytes | bytearray, headers: OwnHeaders
    ) -> BackendReply:
        is_probe = PROBE_HEADER in request.headers and PROBE_HEADER not in headers
        self._is_usage = not (is_probe or request.path.endswith(_RUN_NO_MODEL))
        if not self._may_count:  # a compressed reply would hide its usage
            headers = {**headers, "Accept-Encoding": "identity"}
        if self._has_daily_limit and not self._server_counts:  # while the server is at work
            asyncio.get_running_loop().call_soon(self._estimate_prompt, request, body)
        reply = self._reply = await self._backend.send(request, body, headers)
        self._note_who_counts(reply)
        return reply

    def __enter__(self) -> "Metered":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        meter, server, reply = self._meter, self._backend.name, self._reply
        was_refused = reply.status >= 400 if reply else kind is NotAdmitted
        if self._is_usage and not (was_refused or self._server_counts):
            figures = figures_in(*reply.excerpt()) if reply else {}
            meter.ledger.add(self._caller.name, server, usage.of_request(figures))
            if self._has_daily_limit and (untold := self._estimates(figures)):
                meter.estimates.add(self._caller.name, server, untold)

    @property
    def _server_counts(self) -> bool:
        return self._may_count and self._backend.name not in self._meter.not_counting

    @property
    def _has_daily_limit(self) -> bool:
        return bool(self._caller.key and self._caller.key.tokens_per_day)

    def _note_who_counts(self, reply: BackendReply) -> None:
        """Take out the header by which a server says that it counts, and remember if it came."""
        others = [header for header in reply.headers if header[0].lower() != _COUNTED]
        if len(others) < len(reply.headers):
            self._meter.not_counting.discard(self._backend.name)
        elif reply.status < 400:
            self._meter.not_counting.add(self._backend.name)
        reply.headers = others

    def _estimate_prompt(self, request: web.BaseRequest, body: bytes | bytearray) -> None:
        if request.content_type != "multipart/form-data":
            self._estimated_prompt = estimated_prompt(body)

    def _estimates(self, figures: Mapping[str, int | None]) -> Usage:
        output = estimated_output(self._reply.length, self._reply.events) if self._reply else 0
        guesses = {"prompt_tokens": self._estimated_prompt, "output_tokens": output}
        return Counter({name: n for name, n in guesses.items() if figures.get(name) is None})


def _tokens_since(file: Path, since: int) -> Counter[str]:
    by_key = usage.read(file, since, ["key"])
    return Counter({key: used["prompt_tokens"] + used["output_tokens"] for (key,), used in by_key})
