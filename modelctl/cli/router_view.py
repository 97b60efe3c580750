"""What the `router` verbs report."""

from typing import Any

from modelctl.cli import output
from modelctl.cli.layout import styled, table
from modelctl.cli.status_view import STATE_COLOURS, RouterView, saved_server
from modelctl.router.presence import Presence
from modelctl.servers.live.status import observe_all
from modelctl.wording import duration


def report_status(*, as_json: bool) -> None:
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
    if not ((saved := saved_server(name)) and saved.on_demand):
        return None
    return (
        f"{name} is on demand, so the next request through the router will wake it. "
        f"To prevent that: modelctl add {name} --no-on-demand"
    )
