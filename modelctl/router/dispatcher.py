"""Carrying out the decisions: holding and releasing requests, and running operations."""

import asyncio
import logging
import time
from math import inf

from modelctl.errors import ModelctlError, NotReady
from modelctl.router import commands, decisions
from modelctl.router.backend import Backend, Operation, Room, State
from modelctl.router.decisions import Refuse, Release, Run
from modelctl.router.queues import Queues, Ticket
from modelctl.router.refusals import RETRY_AFTER_SECONDS, Refusal
from modelctl.router.settings import Settings
from modelctl.router.target import Target
from modelctl.router.watcher import Watcher
from modelctl.wording import counted

log = logging.getLogger(__name__)


class Dispatcher:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.backends: dict[str, Backend] = {}
        self.queues = Queues(settings)
        self.watcher = Watcher(self.backends, self._advance)
        self._operations: set[asyncio.Task[None]] = set()

    async def begin(self, ticket: Ticket) -> Target | None:
        """Wait until the request may be sent. Until `finish`, the router won't stop its server."""
        name = ticket.server
        backend = self.backends[name]
        if backend.serves and not self.queues.requests:  # so there is nothing to decide
            self.backends[name] = backend.sent(1)
        else:
            await self._hold(ticket)
        return self.watcher.target(name)

    def turned_away(self, name: str) -> None:
        self.backends[name] = self.backends[name].turned_away()

    def finish(self, name: str) -> None:
        self.backends[name] = self.backends[name].answered(time.monotonic())
        self._advance()

    async def _hold(self, ticket: Ticket) -> None:
        name = ticket.server
        self.queues.add(ticket)
        self._note_queue(name)
        self._advance()
        try:
            if not ticket.outcome.done():
                self.queues.check_limits()
                self.watcher.hurry(name)
                remaining = ticket.arrived + self.settings.max_wait_seconds - time.monotonic()
                await asyncio.wait([ticket.outcome], timeout=remaining)
            if not ticket.outcome.done():
                message = f"{name} was not ready in {self.settings.max_wait}, the router's limit."
                raise Refusal(503, "held-too-long", message, RETRY_AFTER_SECONDS)
        except BaseException:
            if not ticket.outcome.done():
                self.queues.discard(ticket)
                self._note_queue(name)
                self._advance()
            elif ticket.outcome.result() is None:  # its client hung up as it was released
                self.finish(name)
            raise
        if refusal := ticket.outcome.result():
            raise refusal

    def _advance(self) -> None:
        now = time.monotonic()
        while action := decisions.next_action(self.backends, now):
            match action:
                case Release(name):
                    count = self.queues.settle(name, inf, None)
                    self.backends[name] = self.backends[name].sent(count)
                case Refuse(name, arrived_by):
                    refusal = self._refusal(self.backends[name], now)
                    count = self.queues.settle(name, arrived_by, refusal)
                    log.info("Refused %s for %s: %s", counted(count, "request"), name, refusal.code)
                case Run():
                    self.backends.update(decisions.began(action, self.backends))
                    task = asyncio.create_task(self._operate(action))
                    self._operations.add(task)
                    task.add_done_callback(self._operations.discard)
            self._note_queue(action.name)

    def _note_queue(self, name: str) -> None:
        self.backends[name] = self.backends[name].waited_for(self.queues.oldest(name))

    def _refusal(self, backend: Backend, now: float) -> Refusal:
        name, entry = backend.name, self.watcher.entries.get(backend.name)
        if entry is None:
            return Refusal(404, "model_not_found", f"The server {name} has been removed.")
        if backend.cause and (backend.on_demand or backend.state is State.FAILED):
            pause = backend.retry_at - now
            return Refusal.caused_by(backend.cause, pause if pause > 0 else None)
        message = f"{name} is stopped, and is not on demand."
        stopped = NotReady(message, f"Start it: modelctl start {name}")
        return Refusal.caused_by(entry.problem or stopped)

    async def _operate(self, run: Run) -> None:
        result: Room | ModelctlError | None
        log.info("%s", _described(run))
        try:
            result = await self._run(run)
        except Exception as error:  # whatever it is, those who wait must be told
            result = error if isinstance(error, ModelctlError) else ModelctlError(str(error))
            # Not the message: it can quote the server's log, and that can quote a prompt.
            log.warning("%s: failed (%s)", _described(run), result.code)
        self.backends.update(decisions.ended(run, result, self.backends, time.monotonic()))
        self._advance()

    async def _run(self, run: Run) -> Room | None:
        if run.operation is Operation.PLAN:
            before = dict(self.backends)
            victims = await commands.victims_for(run.name, decisions.evictable(before))
            return decisions.room_without(victims, before)
        try:
            if run.operation is Operation.START:
                await commands.start(run.name)
            else:
                await commands.stop(run.name, drain=run.operation is Operation.EVICT)
        finally:
            self.watcher.read_catalog()  # a start saves the port that it chose
            await self.watcher.look(run.name)
        return None


def _described(run: Run) -> str:
    return {
        Operation.PLAN: f"Planning room for {run.name}",
        Operation.START: f"Waking {run.name}",
        Operation.EVICT: f"Stopping {run.name} to make room for {run.waker}",
        Operation.STOP_IDLE: f"Stopping {run.name}, which is idle",
    }[run.operation]
