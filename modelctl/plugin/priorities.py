"""Give each request to the engine its caller's turn as its priority, whatever the client claimed.

Routes differ in whether they read a priority from the header, the body or neither. So it is set
where they all meet, in the engine's `generate` and `encode`. Each prompt of a batch takes a turn.
"""

import os
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from contextvars import ContextVar
from functools import wraps
from inspect import signature
from pathlib import Path
from typing import Any

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from modelctl import access
from modelctl.plugin import gate_files
from modelctl.turns import TakenTurn, Turns

Outputs = AsyncGenerator[Any, None]

_caller = ContextVar("modelctl_turn_of", default="")


class TakeTurns:
    """ASGI middleware that ranks requests by caller. `Authenticate` drops a forged name."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app
        self._turns, self._engine = Turns(), None
        self._shared = _SharedNumber()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            if self._engine is None:  # it does not exist until the application has started
                self._wrap(getattr(scope.get("app"), "state", None))
            peer, _ = scope.get("client") or ("", 0)
            _caller.set(Headers(scope=scope).get(access.TURN_HEADER, peer))
        await self.app(scope, receive, send)

    def _wrap(self, state: Any) -> None:
        self._engine = engine = getattr(state, "engine_client", None)
        found = {name: getattr(engine, name, None) for name in ("generate", "encode")}
        ranked = {n: run for n, run in found.items() if run and _takes_priority(run)}
        for name, run in ranked.items():
            setattr(engine, name, self._in_turn(run))
        if ranked:
            self._shared.open()

    def _in_turn(self, run: Callable[..., Outputs]) -> Callable[..., Outputs]:
        @wraps(run)
        async def ranked(*args: Any, **kwargs: Any) -> Outputs:
            params = kwargs.get("sampling_params", args[1] if args[1:] else None)
            turns, served = self._take(getattr(params, "n", 1)), False
            try:
                async with aclosing(run(*args, **kwargs | {"priority": turns[-1].number})) as each:
                    async for output in each:
                        served = True
                        yield output
            finally:
                for turn in reversed(turns):
                    self._turns.end(turn, served=served)
                self._shared.raise_to(self._turns.now)

        return ranked

    def _take(self, choices: int) -> list[TakenTurn]:
        """Take a turn for each choice. They can have only one priority, which is the last's."""
        self._turns.advance_to(self._shared.read())
        return [self._turns.take(_caller.get()) for _ in range(choices)]


def _takes_priority(run: Callable[..., Outputs]) -> bool:
    return "priority" in signature(run).parameters


class _SharedNumber:
    """Where service stands, in a file, so that a server's API processes number alike."""

    def __init__(self) -> None:
        self._file = -1

    def open(self) -> None:
        """Make the file, which also tells the router that it need not hold requests back."""
        path = Path(os.environ[gate_files.FOLDER_VARIABLE], gate_files.TURN)
        with suppress(OSError):
            self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)

    def read(self) -> int:
        with suppress(OSError):
            return int.from_bytes(os.pread(self._file, 6, 0), "little")
        return 0

    def raise_to(self, number: int) -> None:
        if number > self.read():
            with suppress(OSError):
                os.pwrite(self._file, number.to_bytes(6, "little"), 0)
