"""One run of a harness against a server: the address that it gets, and the rows that come back."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

from modelctl import paths
from modelctl.client import Client
from modelctl.errors import NotReady
from modelctl.files import private_dir
from modelctl.records import run_log
from modelctl.retention import RUN_LOGS
from modelctl.runtimes import runtime_named
from modelctl.runtimes.vllm.middleware import FOLLOW_RUNS
from modelctl.servers.definition.launch import Launch
from modelctl.servers.definition.server import Server
from modelctl.servers.live import status
from modelctl.servers.responses.tally import RowTally

LAST_ROWS_SECONDS = 10.0
"""How long to wait for rows once none arrives. They follow a response by about 0.1 s."""
BUSY_SERVER_SECONDS = 30.0
"""How long a run waits for the answer to a probe."""


class Destination(NamedTuple):
    """Where a run's requests go: to the server itself, or to the router."""

    client: Client
    models: frozenset[str]
    """The names that are served there, and so are no grader's."""
    lasting_keys: frozenset[str]
    """Every key of the server and of the router. A harness is given none of them."""


class HarnessRun:
    """One run of a harness, and the rows that the server has reported for it."""

    def __init__(self, name: str, destination: Destination, pid: int | None) -> None:
        self.name, self.id, self.destination = name, run_log.new_id(), destination
        self.sent_elsewhere: Counter[tuple[str, str]] = Counter()
        """The requests that went to a grader, by model and host."""
        self.answered_elsewhere: set[str] = set()
        self.path = run_log.path_of(paths.state_dir(name), self.id)
        self.tally = RowTally()
        self.log = run_log.RunLogReader(self.path)
        self.pid = pid  # None behind the router, which holds requests while a server is down.

    def catch_up(self) -> None:
        self.tally.add(self.log.new_rows())

    def wait_for_last_rows(self) -> None:
        fewest, deadline = None, 0.0
        while True:
            self.catch_up()
            if self.log.unfinished <= 0 or self.log.dropped:
                return
            if fewest is None or self.log.unfinished < fewest:
                fewest, deadline = self.log.unfinished, time.monotonic() + LAST_ROWS_SECONDS
            if time.monotonic() > deadline:
                return
            time.sleep(0.02)


@contextmanager
def direct_run(name: str, models: frozenset[str], keys: frozenset[str]) -> Iterator[HarnessRun]:
    """Open a run straight to the server. Raises NotReady unless it answers and can record one."""
    current = status.observe(name)
    launch = current.require_ready("exec")
    _require_recorder(launch.server, launch)
    if launch.endpoint is None or launch.endpoint.socket_path:
        message = f"{name} has no TCP address to give to a harness."
        raise NotReady(message, "Go through the router: modelctl router start, then add --router.")
    destination = Destination(launch.client, models, keys)
    with _logged(HarnessRun(name, destination, current.pid)) as run:
        # A probe leaves a mark in the log, so a server that cannot write fails now, not by morning.
        launch.client.within(BUSY_SERVER_SECONDS).get(
            run_log.prefix(run.id) + launch.runtime.health_path
        )
        if not run.path.exists() or not run.path.stat().st_size:
            raise _cannot_record(name, f"it cannot write to {run.path.parent}", None)
        yield run


def routed_run(server: Server, router: Destination) -> AbstractContextManager[HarnessRun]:
    """Open a run through the router, whose first request wakes the server if it sleeps."""
    current = status.observe(server.name)
    launch = current.launch if current.pid else None
    _require_recorder(launch.server if launch else server, launch)
    return _logged(HarnessRun(server.name, router, None))


@contextmanager
def _logged(run: HarnessRun) -> Iterator[HarnessRun]:
    private_dir(run.path.parent.parent)
    private_dir(run.path.parent)
    RUN_LOGS.prune(run.path.parent)
    run.path.touch(0o600, exist_ok=False)
    try:
        yield run
    finally:
        run.path.unlink(missing_ok=True)


def _require_recorder(server: Server, launch: Launch | None) -> None:
    if not runtime_named(server.runtime).runs_plugin or server.plain:
        kind = "a plain launch" if server.plain else server.runtime
        hint = "Run the harness on its own, and give its logs to `modelctl explain`."
        raise _cannot_record(server.name, f"modelctl's recorder does not run in {kind}", hint)
    if launch and FOLLOW_RUNS not in launch.flags.get("middleware", []):
        why = "an earlier modelctl launched it, or its front end runs no middleware"
        raise _cannot_record(server.name, why, f"modelctl restart {server.name}")


def _cannot_record(name: str, why: str, hint: str | None) -> NotReady:
    return NotReady(f"{name} cannot record a run: {why}.", hint, code="no-record")
