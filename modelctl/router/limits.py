"""A personal key's limits: its requests at once, and its tokens a day."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from datetime import date, timedelta
from math import inf

from modelctl.router.api import Refusal
from modelctl.servers.definition.personal_keys import PersonalKey
from modelctl.wording import counted, duration, midnight

_BUSY_SECONDS = 1.0
_GRACE_SECONDS = 0.05
"""A client that has read a stream's last event can ask again before its hang-up is seen."""


class KeyLimits:
    """Counts each key's open requests. `tokens_today` is asked by a key's name."""

    def __init__(self, tokens_today: Callable[[str], int]) -> None:
        self._tokens_today = tokens_today
        self._open = Counter[str]()

    async def begin(self, key: PersonalKey) -> None:
        """Count a request from its first byte until `end`, or refuse it."""
        self.require_tokens(key)
        most = inf if key.max_concurrent is None else key.max_concurrent
        if self._open[key.name] >= most:
            await asyncio.sleep(_GRACE_SECONDS)
        if self._open[key.name] >= most:
            limit = counted(int(most), "request")
            message = f"The key of {key.name} may have {limit} at once. Try again when one ends."
            raise Refusal(429, "rate_limit_exceeded", message, _BUSY_SECONDS)
        self._open[key.name] += 1

    def end(self, key: PersonalKey) -> None:
        self._open[key.name] -= 1

    def require_tokens(self, key: PersonalKey | None) -> None:
        """Refuse a key that has had the day's tokens. A request that has begun is never cut."""
        if key is None or key.tokens_per_day is None:
            return
        if (used := self._tokens_today(key.name)) >= key.tokens_per_day:
            now = time.time()
            left = midnight(date.fromtimestamp(now) + timedelta(days=1)) - now
            message = (
                f"The key of {key.name} has used {used:,} of its {key.tokens_per_day:,} tokens "
                f"a day. The next day begins in {duration(left)}."
            )
            raise Refusal(429, "rate_limit_exceeded", message, left)
