"""The router, and what it does with each server, as text and as JSON."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from modelctl.cli import output
from modelctl.cli.layout import rows, styled, table
from modelctl.errors import ModelctlError
from modelctl.router import presence
from modelctl.router.presence import Presence
from modelctl.servers.definition import store
from modelctl.servers.definition.server import Server
from modelctl.wording import counted, duration

STOPPED = "The router is not running."
_KEEPERS = {"systemd": "under systemd", "detached": "detached", "foreground": "in the foreground"}


class RouterView(NamedTuple):
    running: Presence | None
    servers: dict[str, dict[str, Any]] | None
    """None if it does not answer."""

    @classmethod
    def now(cls) -> "RouterView":
        running = presence.running()
        return cls(running, running.report() if running else None)

    @property
    def state(self) -> str:
        if self.running is None:
            return "stopped"
        return "unhealthy" if self.servers is None else "ready"

    def as_json(self) -> dict[str, Any]:
        running = self.running
        return {
            "state": self.state,
            "url": running and running.endpoint.url,
            "pid": running and running.process.pid,
            "supervisor": running and running.supervisor,
            "uptime_seconds": running and round(running.process.uptime, 1),
            "requests_held": None if self.servers is None else self._held(),
        }

    def server_json(self, name: str) -> dict[str, Any]:
        routed, saved = (self.servers or {}).get(name, {}), _saved(name)
        return {
            "on_demand": bool(saved and saved.on_demand),
            "requests_held": routed.get("requests_held"),
            "idle_stop_seconds": routed.get("idle_stop_seconds"),
        }

    def lines(self, names: list[str]) -> str:
        """What `status` says of the router. Empty where it has no part to play."""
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

    def _held(self) -> int:
        return sum(each["requests_held"] for each in (self.servers or {}).values())


def report_status(*, as_json: bool) -> None:
    from modelctl.cli.status_view import STATE_COLOURS
    from modelctl.servers.live.status import observe_all

    view = RouterView.now()
    servers = [
        {"name": status.name, "state": status.state, **view.server_json(status.name)}
        for status in observe_all(list(view.servers or ()))
    ]

    def row(server: dict[str, Any]) -> list[str]:
        idle = server["idle_stop_seconds"]
        return [
            server["name"],
            styled(server["state"], STATE_COLOURS.get(server["state"])),
            "yes" if server["on_demand"] else "no",
            str(server["requests_held"]),
            "-" if idle is None else f"in {duration(idle)}",
        ]

    def render() -> None:
        output.say(view.headline())
        if servers:
            headings = ["NAME", "STATE", "ON DEMAND", "HELD", "IDLE STOP"]
            output.say(table(headings, [*map(row, servers)]))

    output.report(view.as_json() | {"servers": servers}, render, as_json=as_json)


def report_start(running: Presence, *, changed: bool, as_json: bool) -> None:
    from modelctl.supervisors import supervisor_named

    view, url = RouterView(running, running.report()), running.endpoint.url
    warnings = supervisor_named(running.supervisor).caveats() if changed else []
    for warning in warnings:
        output.warn(warning)
    models = ", ".join(view.servers or ()) or "none yet. Add one: modelctl add MODEL --on-demand"
    text = (
        f"The router is {'ready' if changed else 'already running'} at {url}/v1\nModels: {models}"
    )
    result = view.as_json() | {"changed": changed, "warnings": warnings}
    output.report(result, lambda: output.say(text), as_json=as_json)


def report_boot(warnings: list[str], *, enabled: bool, as_json: bool) -> None:
    for warning in warnings:
        output.warn(warning)
    text = f"The router will {'' if enabled else 'no longer '}start at boot."
    output.report(
        {"enabled": enabled, "warnings": warnings}, lambda: output.say(text), as_json=as_json
    )


def waking_warning(name: str) -> str | None:
    """What `stop` must say of a server that will not stay stopped."""
    if not ((saved := _saved(name)) and saved.on_demand):
        return None
    return (
        f"{name} is on demand, so the next request through the router will wake it. "
        f"To prevent that: modelctl add {name} --no-on-demand"
    )


def _saved(name: str) -> Server | None:
    with suppress(ModelctlError):
        return store.load(name)
    return None


def _remarks(
    on_demand: bool, requests_held: int | None, idle_stop_seconds: float | None
) -> Iterator[str]:
    if on_demand:
        yield "on demand"
    if requests_held:
        yield f"{counted(requests_held, 'request')} held"
    if idle_stop_seconds is not None:
        yield f"idle stop in {duration(idle_stop_seconds)}"
