"""What `status`, `status --watch` and `router status` show alike, of servers and the router."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from modelctl.cli.layout import rows
from modelctl.errors import ModelctlError
from modelctl.router import discovery
from modelctl.router.discovery import RouterProcess
from modelctl.runtimes.metrics import Load
from modelctl.servers.definition import store
from modelctl.servers.definition.server import Server
from modelctl.servers.live.status import Status
from modelctl.wording import counted, duration

NO_SERVERS = "There are no servers yet. Start one: modelctl start MODEL"
STATE_COLOURS = {"ready": "green", "starting": "yellow", "draining": "yellow"}
STATE_COLOURS |= dict.fromkeys(("unhealthy", "failed", "hung", "unreachable"), "red")
STOPPED = "The router is not running."
_KEEPERS = {"systemd": "under systemd", "detached": "detached", "foreground": "in the foreground"}


def state_text(status: Status) -> str:
    return f"{status.state} ({status.phase})" if status.phase else status.state


def cache_use(load: Load) -> str:
    used = "use unknown" if load.kv_usage is None else f"{load.kv_usage:.0%} used"
    return used + (f" of {load.kv_tokens:,} tokens" if load.kv_tokens else "")


def concerns(status: Status) -> Iterator[str]:
    if status.problem:
        yield "\n  ".join(filter(None, [status.problem.message, status.problem.hint]))
    if status.pending:
        yield f"Edits to its file are not in force. Apply them: modelctl restart {status.name}"
    yield from status.warnings


class RouterView(NamedTuple):
    """The router, and what it is doing with each server."""

    running: RouterProcess | None
    servers: dict[str, dict[str, Any]] | None
    """None if it does not answer."""

    @classmethod
    def now(cls) -> "RouterView":
        running = discovery.running()
        return cls(running, running.report() if running else None)

    @property
    def state(self) -> str:
        if self.running is None:
            return "stopped"
        return "unhealthy" if self.servers is None else "ready"

    def as_json(self) -> dict[str, Any]:
        running = self.running
        held = sum(each["requests_held"] for each in (self.servers or {}).values())
        return {
            "state": self.state,
            "url": running and running.endpoint.url,
            "pid": running and running.process.pid,
            "supervisor": running and running.supervisor,
            "uptime_seconds": running and round(running.process.uptime, 1),
            "requests_held": None if self.servers is None else held,
        }

    def server_json(self, name: str) -> dict[str, Any]:
        routed, saved = (self.servers or {}).get(name, {}), saved_server(name)
        return {
            "on_demand": bool(saved and saved.on_demand),
            "requests_held": routed.get("requests_held"),
            "requests_by_key": routed.get("requests_by_key"),
            "idle_stop_seconds": routed.get("idle_stop_seconds"),
        }

    def lines(self, names: list[str]) -> str:
        """Say what the router does with these servers. It is empty if the router has no part."""
        remarks = {name: ", ".join(_remarks(**self.server_json(name))) for name in names}
        routed = [(name, text) for name, text in remarks.items() if text]
        if self.running is None:
            return f"{STOPPED} On-demand servers need it: modelctl router start" if routed else ""
        return f"{self.headline()}\n{rows(routed)}".rstrip()

    def headline(self) -> str:
        if self.running is None:
            return STOPPED
        process, keeper = self.running.process, _KEEPERS[self.running.supervisor]
        how = f"pid {process.pid}, up {duration(process.uptime)}, {keeper}"
        if self.servers is None:
            return f"The router ({how}) does not answer. It may be draining: modelctl router logs"
        return f"The router is at {self.running.endpoint.url} ({how})."


def saved_server(name: str) -> Server | None:
    with suppress(ModelctlError):
        return store.load(name)
    return None


def _remarks(
    on_demand: bool,
    requests_held: int | None,
    requests_by_key: dict[str, int] | None,
    idle_stop_seconds: float | None,
) -> Iterator[str]:
    if on_demand:
        yield "on demand"
    if requests_by_key:
        yield discovery.whose(requests_by_key)
    if requests_held:
        yield f"{counted(requests_held, 'request')} held"
    if idle_stop_seconds is not None:
        yield f"idle stop in {duration(idle_stop_seconds)}"
