"""A server on this machine as a backend: how it is looked at, woken, stopped and sent to."""

import asyncio
import fcntl
import json
import logging
import os
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from aiohttp import web

from modelctl.client import Client, ProbeError, WrongModel
from modelctl.errors import ModelctlError
from modelctl.files import require_space
from modelctl.plugin import gate_files
from modelctl.router import catalog
from modelctl.router.backend import BackendReply, NotAdmitted, OwnHeaders
from modelctl.router.catalog import Entry
from modelctl.router.state import COMING_UP, State
from modelctl.router.upstream import Upstream
from modelctl.runtimes.metrics import Load
from modelctl.servers import gate, locks
from modelctl.servers.definition import store
from modelctl.servers.definition.launch import Launch, record_path
from modelctl.servers.definition.server import Server, pending_changes
from modelctl.servers.launch import downloads
from modelctl.servers.live import incidents
from modelctl.servers.live.instance import Instance
from modelctl.servers.live.status import STATUS_SECONDS, Depth, Status, observe
from modelctl.wording import duration

_FOLLOWS_RUNS = "modelctl.plugin.recorder_runs.FollowRuns"
_READERS = ThreadPoolExecutor(4)
"""Apart from the looks, which a slow Hub must not delay."""

log = logging.getLogger(__name__)


class _Proven(NamedTuple):
    """A process that has been seen to serve its model, and the way to it."""

    instance: Instance
    upstream: Upstream
    proof: dict[str, str]
    """The header by which it knows the router, and so believes a caller's name."""


class LocalBackend:
    """The `ManagedBackend` of a server on this machine. Looks block, so they run in threads."""

    def __init__(self, entry: Entry) -> None:
        self.name = entry.name
        self.serving: Entry | None = None
        self.hang: str | None = None
        self._proven: _Proven | None = None
        self._reported: tuple[Server, int] | None = None
        """The context that it last reported, with the definition that it then ran."""
        self._scraping: asyncio.Task[str | None] | None = None
        self._foreseen: tuple[Server, asyncio.Future[int | None]] | None = None

    @property
    def reported(self) -> str | None:
        return "hung" if self.hang else None

    async def look(self) -> tuple[State, ModelctlError | None]:
        known = self._proven.instance if self._proven else None
        try:
            state, instance, status = await asyncio.to_thread(_look, self.name, known)
        except ModelctlError as error:
            self._use(None)
            self.hang = None
            return State.FAILED, error
        if instance and (stalled := incidents.stalled_seconds(self.name)) is not None:
            # Held here, requests outlast its restart. Sent on, they would end with its engine.
            state, since = State.PAUSED, duration(stalled)
            self.hang = (
                f"{self.name} seems hung: it has work, and has made no progress for {since}."
            )
        elif state not in COMING_UP:
            self.hang = None
        elif self.hang or (status.problem and status.problem.code == "hung"):
            self.hang = f"{self.name} hung, and is being restarted."
        if instance is not known:
            self._use(instance)
            if instance:
                self._reported = (
                    (instance.launch.server, status.context) if status.context else None
                )
        return state, None

    async def load(self) -> Load | None:
        proven = self._proven
        return await asyncio.to_thread(proven.instance.load, STATUS_SECONDS) if proven else None

    async def scrape(self) -> str | None:
        if self._proven is None:
            return None
        # Callers share one, so that a server which does not answer ties up only one thread.
        if self._scraping is None or self._scraping.done():
            client = self._proven.instance.launch.client.within(STATUS_SECONDS)
            self._scraping = asyncio.create_task(asyncio.to_thread(_metrics_if_given, client))
        return await asyncio.shield(self._scraping)

    async def context(self, entry: Entry) -> int | None:
        saved = entry.saved
        if self._reported:
            ran, context = self._reported
            if self._proven or (saved and not pending_changes(ran, saved)):
                return context
        if saved is None:
            return None
        if self._foreseen is None or self._foreseen[0] != saved:
            loop = asyncio.get_running_loop()
            self._foreseen = saved, loop.run_in_executor(_READERS, catalog.context_of, saved)
        reading = self._foreseen[1]
        await asyncio.wait([reading], timeout=STATUS_SECONDS)
        if reading.done() and reading.result() is None:
            self._foreseen = None  # the Hub may answer next time
        return reading.result() if reading.done() else None

    async def adapters(self) -> list[str]:
        if self._proven and (launch := self._proven.instance.launch).flags.get("enable-lora"):
            with suppress(ProbeError):
                return list(await asyncio.to_thread(launch.client.within(STATUS_SECONDS).models))
        return []

    async def lacks_weights(self) -> bool:
        def look() -> bool:
            return downloads.lacks_weights(store.load(self.name), catalog.waking_environ(self.name))

        _require_own_files()
        return await asyncio.to_thread(look)

    async def download(self) -> None:
        await self._run("modelctl", "pull", self.name, "--json")
        if await self.lacks_weights():
            raise ModelctlError(f"{self.name} still lacks weights.", f"modelctl pull {self.name}")

    async def victims(self, candidates: Sequence[str]) -> list[str]:
        return list((await self._run("modelctl.router.room", self.name, *candidates))["victims"])

    def require_space(self) -> None:
        require_space(record_path(self.name))

    async def wake(self) -> None:
        await self._run("modelctl", "start", self.name, "--json")

    async def stop(self, *, drain: bool) -> None:
        await self._run("modelctl", "stop", self.name, "--json", *(["--wait"] if drain else []))

    async def send(
        self, request: web.BaseRequest, body: bytes | bytearray, headers: OwnHeaders
    ) -> BackendReply:
        if self._proven is None:
            raise NotAdmitted
        instance, upstream, proof = self._proven
        in_flight = _pass_gate(instance.launch)
        try:
            return await upstream.send(request, body, {**headers, **proof})
        finally:
            _release(in_flight)

    def _use(self, instance: Instance | None) -> None:
        self.serving = self._proven = None
        if instance:
            launch = instance.launch
            follows_runs = _FOLLOWS_RUNS in launch.flags.get("middleware", ())
            upstream = Upstream(self.name, launch.client, instance.alive, follows_runs=follows_runs)
            proof = launch.gate and gate.owner_header(Path(launch.gate), instance.pids())
            self._proven = _Proven(instance, upstream, proof or {})
            self.serving = catalog.of_launch(launch)

    async def _run(self, module: str, *words: str) -> Any:
        """Run an operation in a child, since it blocks, changes directory and may be killed."""
        _require_own_files()
        child = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", module, *words),
            env=catalog.waking_environ(self.name),
            cwd="/",
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            start_new_session=True,  # a Ctrl-C is the router's to handle
        )
        output, complaints = await child.communicate()
        try:
            result = json.loads(output)
        except ValueError:
            log.error("%s", complaints.decode(errors="replace"))
            message = f"The router's command for {self.name} ended with status {child.returncode}."
            raise ModelctlError(message, "modelctl router logs") from None
        if error := result.get("error"):
            raise ModelctlError(error["message"], error["hint"], code=error["code"])
        return result


def _require_own_files() -> None:
    if not (Path(sys.executable).exists() and Path(__file__).exists()):
        message = "modelctl was moved or removed under the router, which can start or stop nothing."
        log.error("%s", message)
        raise ModelctlError(message, "modelctl router restart")


def _look(name: str, known: Instance | None) -> tuple[State, Instance | None, Status]:
    """Put a server's status in the router's terms. Raises the cause if it has failed."""
    # Asked before as well as after, or a command that ends meanwhile would look like a stop.
    was_changing = not (known and known.alive()) and locks.is_changing(name)
    status = observe(name, Depth.PORT, known=known)
    instance, error = status.instance, status.probe_error
    if instance is None:
        return State.RESERVED if was_changing else _without_process(status), None, status
    if isinstance(error, WrongModel):
        message = f"{name} listens, but {error.message}."
        raise ModelctlError(message, f"modelctl logs {name}", code=error.code)
    if error or status.state == "starting" or instance.launch.endpoint is None:
        return State.LOADING, None, status
    is_open = status.state == "ready" and _gate_is_open(instance.launch)
    return State.READY if is_open else State.PAUSED, instance, status


def _metrics_if_given(client: Client) -> str | None:
    with suppress(ProbeError):
        return client.get("/metrics")
    return None


def _without_process(status: Status) -> State:
    if status.state == "starting" or locks.is_changing(status.name):
        return State.RESERVED
    if problem := status.problem:
        lead = f"{status.name} failed. " if status.state == "failed" else ""
        raise ModelctlError(lead + problem.message, problem.hint, code=problem.code)
    return State.STOPPED


def _pass_gate(launch: Launch) -> int | None:
    """Pass a server's gate before sending to it. Until `_release`, no drain overtakes the request.

    The server's own half of the gate sees a request only once it has read it. One that was still
    in a socket's queue when the server stopped would be reset, and nobody could say if it had run.
    """
    in_flight = _enter(launch.gate) if launch.gate else None
    # With no gate, a drain ends only if requests stop coming for the whole command.
    if in_flight is None and locks.is_changing(launch.name):
        raise NotAdmitted
    if in_flight is not None and os.fstat(in_flight).st_size:  # the watchdog's verdict
        os.close(in_flight)
        raise NotAdmitted
    return in_flight


def _release(in_flight: int | None) -> None:
    if in_flight is not None:
        os.close(in_flight)


def _gate_is_open(launch: Launch) -> bool:
    try:
        _release(_pass_gate(launch))
    except NotAdmitted:
        return False
    return True


def _enter(folder: str) -> int | None:
    """Return a descriptor that holds `in-flight`, or None if the gate's files have been deleted."""
    try:
        admission = _shared(f"{folder}/{gate_files.ADMISSION}")
        try:
            return _shared(f"{folder}/{gate_files.IN_FLIGHT}")
        finally:
            os.close(admission)
    except FileNotFoundError:
        return None


def _shared(path: str) -> int:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise NotAdmitted from None
    return descriptor
