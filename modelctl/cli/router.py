"""The `router` verb and its actions."""

import os
from contextlib import suppress
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from modelctl import paths
from modelctl.cli import options, output
from modelctl.cli.layout import styled, table
from modelctl.cli.status_view import STATE_COLOURS, STOPPED, RouterView
from modelctl.errors import BadInput, NotReady
from modelctl.router import aliases, discovery
from modelctl.router import settings as settings_file
from modelctl.router.settings import Settings
from modelctl.servers.definition import keys, store
from modelctl.servers.live.status import observe_all
from modelctl.supervisors import supervisor_named
from modelctl.supervisors.base import SUPERVISOR_VARIABLE
from modelctl.wording import duration

KEY_VARIABLE = "MODELCTL_ROUTER_API_KEY"


class Action(StrEnum):
    start = "start"
    restart = "restart"
    stop = "stop"
    status = "status"
    logs = "logs"
    enable = "enable"
    disable = "disable"
    run = "run"
    alerts = "alerts"
    dashboard = "dashboard"


class Unset(StrEnum):
    api_key = "api-key"
    allow_origin = "allow-origin"
    tls = "tls"


_SHIPPED = {Action.alerts: "alerts.yml", Action.dashboard: "dashboard.json"}
_UNSET: dict[Unset, dict[str, Any]] = {
    Unset.api_key: {"api_key": None, "key_is_lost": False},
    Unset.allow_origin: {"allow_origins": []},
    Unset.tls: {"tls_cert": None, "tls_key": None},
}


def _option(help: str, *names: str, metavar: str | None = None, least: int | None = None) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, min=least)


def command(
    action: Annotated[
        Action | None,
        typer.Argument(metavar="[ACTION]", help="One of those above. By default, status."),
    ] = None,
    port: Annotated[int | None, _option("8080 unless given.", metavar="PORT")] = None,
    host: Annotated[
        str | None, _option("127.0.0.1 unless given. Any other needs a key.", metavar="ADDRESS")
    ] = None,
    api_key: Annotated[
        list[str] | None, _option(f"Opens every server. Or set {KEY_VARIABLE}.", metavar="KEY")
    ] = None,
    new_api_key: options.NewApiKey = False,
    no_api_key: Annotated[
        bool, _option("Serve without a key, even beyond loopback. It is saved.", "--no-api-key")
    ] = False,
    allow_origin: Annotated[
        list[str] | None, _option("Let this origin's web pages in. Repeatable.", metavar="ORIGIN")
    ] = None,
    tls_cert: Annotated[
        Path | None, _option("Serve HTTPS with this PEM certificate.", metavar="FILE")
    ] = None,
    tls_key: Annotated[
        Path | None, _option("Its key, unless that is in the same file.", metavar="FILE")
    ] = None,
    max_wait: Annotated[
        str | None, _option("How long a request may be held. 10m unless given.", metavar="TIME")
    ] = None,
    max_held: Annotated[int | None, _option("How many may be held. 1024 unless given.")] = None,
    max_held_mib: Annotated[int | None, _option("Their size in all. 256 unless given.")] = None,
    max_body_mib: Annotated[int | None, _option("The size of one body. 64 unless given.")] = None,
    unset: Annotated[list[Unset] | None, _option("Drop a saved setting.")] = None,
    timeout: options.Timeout = None,
    force: Annotated[bool, _option("With stop: end its requests.", "--force")] = False,
    follow: Annotated[bool, _option("With logs: keep printing.", "--follow", "-f")] = False,
    lines: Annotated[
        int | None, _option("With logs: only the last N lines.", "--lines", "-n", least=0)
    ] = None,
    as_json: options.Json = False,
) -> None:
    """One address for every server. It holds requests through restarts, and wakes what sleeps.

    `start` saves the settings that it is given and runs the router in the background. If they or
    modelctl have changed, it replaces it, as `restart` always does, and no request is lost. `stop`
    drains it, and leaves the servers as they are. `status` and `logs` show what it does. `enable`
    and `disable` say whether it starts at boot. `run` runs it in the foreground, and saves nothing.
    `alerts` and `dashboard` print Prometheus rules and a Grafana dashboard for its /metrics.
    """
    action = action or Action.status
    settings_file.refuse_wildcards(allow_origin or [])
    given = {"host": host, "port": port, "allow_origins": allow_origin or None}
    given |= {"max_wait": max_wait, "max_held": max_held}
    given |= {"max_held_mib": max_held_mib, "max_body_mib": max_body_mib}
    edits = {name: value for name, value in given.items() if value is not None}
    files = {"tls_cert": tls_cert, "tls_key": tls_key}
    edits |= {name: str(file.expanduser().absolute()) for name, file in files.items() if file}
    edits |= _key_edits(api_key or [], new=new_api_key, none=no_api_key)
    for used, which, actions in (
        (edits or unset, "Settings", ("start", "restart", "enable", "run")),
        (new_api_key, "New keys must be saved, so they", ("start", "restart", "enable")),
        (force or timeout is not None, "--force and --timeout", ("stop",)),
        (follow or lines is not None, "--follow and --lines", ("logs",)),
    ):
        if used and action not in actions:
            raise BadInput(f"{which} go with: modelctl router {'|'.join(actions)}", code="usage")
    if as_json and action in (Action.logs, Action.run, *_SHIPPED):
        what = "a file" if action in _SHIPPED else "a log"
        raise BadInput(
            f"`router {action}` prints {what}, so it cannot go with --json.", code="usage"
        )

    match action:
        case Action.status:
            _status(as_json=as_json)
        case Action.alerts | Action.dashboard:
            output.say((paths.shipped("monitoring") / _SHIPPED[action]).read_text().rstrip())
        case Action.logs:
            _logs(lines, follow=follow)
        case Action.run:
            _run(edits, unset)
        case Action.stop:
            _stop(timeout, force=force, as_json=as_json)
        case Action.disable:
            _disable(as_json=as_json)
        case Action.start | Action.restart | Action.enable:
            settings = _settings(edits, unset)
            try:
                if action is Action.enable:
                    _enable(settings, as_json=as_json)
                else:
                    _start(settings, afresh=action is Action.restart, as_json=as_json)
            finally:
                if new_api_key:
                    _show_if_saved(settings.api_key, as_json=as_json)


def _key_edits(given: list[str], *, new: bool, none: bool) -> dict[str, Any]:
    if len(given) > 1:
        message = "--api-key is given twice, and the router has only one key."
        hint = "Give it once. A server's own key opens that server through the router too."
        raise BadInput(message, hint, code="bad-api-key")
    if len(given) + new + none > 1:
        message = "--api-key, --new-api-key and --no-api-key exclude each other."
        raise BadInput(message, "Give one of them.", code="bad-api-key")
    if not (given or new or none):
        return {}
    return _with_key(keys.new_key() if new else next(iter(given), None))


def _with_key(key: str | None) -> dict[str, Any]:
    return {"api_key": key, "no_api_key": key is None, "key_is_lost": False}


def _show_if_saved(key: str | None, *, as_json: bool) -> None:
    from modelctl.cli.key_choice import show_new_key

    if key and settings_file.load().api_key == key:
        show_new_key(key, settings_file.secrets_path(), as_json=as_json)


def _settings(edits: dict[str, Any], unset: list[Unset] | None) -> Settings:
    key = os.environ.pop(KEY_VARIABLE, None)  # no server is to inherit it
    changes: dict[str, Any] = _with_key(key) if key else {}
    for name in unset or ():
        changes |= _UNSET[name]
    return replace(settings_file.load(), **changes | edits)


def _status(*, as_json: bool) -> None:
    view = RouterView.now()
    routed, elsewhere = view.servers or {}, store.remote_names()
    here = observe_all([name for name in routed if name not in elsewhere])
    states = {status.name: status.state for status in here}
    servers = [
        {"name": name, "state": states.get(name) or told.get("state"), **view.server_json(name)}
        for name, told in routed.items()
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

    try:
        settings_file.load()
    except BadInput as error:
        output.warn(error.message)
    output.report(view.as_json() | {"servers": servers}, render, as_json=as_json)


def _start(settings: Settings, *, afresh: bool, as_json: bool) -> None:
    from modelctl.router import control

    with output.progress() as progress:
        running, changed = control.start(settings, progress, afresh=afresh)
    view = RouterView(running, running.report())
    names = list(view.servers or ())
    with suppress(BadInput):  # which the router's log and `alias list` tell of
        names += aliases.load()
    models = ", ".join(names) or "none yet. Add one: modelctl add MODEL --on-demand"
    state = "ready" if changed else "already running"
    text = f"The router is {state} at {running.endpoint.url}/v1\nModels: {models}"
    warnings = supervisor_named(running.supervisor).caveats() if changed else []
    warnings += _openness(settings)
    _report(view.as_json() | {"changed": changed}, text, warnings, as_json=as_json)


def _stop(timeout: float | None, *, force: bool, as_json: bool) -> None:
    from modelctl.router import control
    from modelctl.servers.operations.guard import DRAIN_SECONDS

    with output.progress() as progress:
        changed = control.stop(DRAIN_SECONDS if timeout is None else timeout, progress, force=force)
    text = "Stopped the router. Its servers are as they were." if changed else STOPPED
    output.report(
        {"state": "stopped", "changed": changed}, lambda: output.say(text), as_json=as_json
    )


def _enable(settings: Settings, *, as_json: bool) -> None:
    from modelctl.router import control

    warnings = control.enable(settings) + _openness(settings)
    _report({"enabled": True}, "The router will start at boot.", warnings, as_json=as_json)


def _disable(*, as_json: bool) -> None:
    from modelctl.router import control

    control.disable()
    _report({"enabled": False}, "The router will no longer start at boot.", [], as_json=as_json)


def _openness(settings: Settings) -> list[str]:
    warning = f"It has no API key, so anyone who can reach {settings.host} can use it."
    return [warning] if settings.is_open else []


def _report(result: dict[str, Any], text: str, warnings: list[str], *, as_json: bool) -> None:
    for warning in warnings:
        output.warn(warning)
    output.report(result | {"warnings": warnings}, lambda: output.say(text), as_json=as_json)


def _run(edits: dict[str, Any], unset: list[Unset] | None) -> None:
    from modelctl.router import keeper

    supervisor = os.environ.pop(SUPERVISOR_VARIABLE, "foreground")
    if supervisor == "detached":
        keeper.keep()  # before the imports that only its child needs

    from modelctl.router import control, proxy

    if supervisor == "systemd":
        control.restore_environment()
    if supervisor == "foreground":
        proxy.run(_settings(edits, unset), supervisor)
    else:
        os.environ.pop(KEY_VARIABLE, None)
        proxy.run(replace(settings_file.in_force(), **edits), supervisor)


def _logs(lines: int | None, *, follow: bool) -> None:
    from modelctl.cli.logs import print_log

    if not discovery.log_file().exists():
        raise NotReady("The router has no log on this machine.", "modelctl router start")
    print_log(discovery.log_file(), lines, follow=follow)
