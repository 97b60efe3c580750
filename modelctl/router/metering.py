"""Usage in the router: it counts for servers that cannot, and knows each key's tokens today."""

import asyncio
import logging
from collections import Counter
from contextlib import suppress
from datetime import date, datetime, time
from pathlib import Path

from modelctl.records import ledgers, usage
from modelctl.records.usage import Ledger, UnreadableLedger
from modelctl.router import discovery

READ_SECONDS = 1.0

log = logging.getLogger(__name__)


class Meter:
    """The router's own ledger, and its view of all of them."""

    def __init__(self) -> None:
        self.ledger = Ledger(discovery.folder(), log)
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
        midnight = int(datetime.combine(date.today(), time.min).timestamp())
        read = {}
        for file in ledgers.files():
            version, tokens = self._read.get(file, (None, Counter()))
            with suppress(OSError, UnreadableLedger):
                if (latest := (midnight, file.stat().st_mtime_ns)) != version:
                    version, tokens = latest, _tokens_since(file, midnight)
            read[file] = version, tokens
        self._read = read


def _tokens_since(file: Path, since: int) -> Counter[str]:
    by_key = usage.read(file, since, ["key"])
    return Counter({key: used["prompt_tokens"] + used["output_tokens"] for (key,), used in by_key})
