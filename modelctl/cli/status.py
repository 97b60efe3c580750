"""The `status` verb, as text and as JSON."""

import time
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from modelctl.cli import names, options, output, remotes
from modelctl.cli.layout import rows, styled, table
from modelctl.cli.remotes import SeenRemote
from modelctl.cli.status_view import (
    NO_SERVERS,
    STATE_COLOURS,
    RouterView,
    cache_use,
    concerns,
    state_text,
)
from modelctl.client import in_background
from modelctl.errors import BadInput
from modelctl.servers.definition import store
from modelctl.servers.live.incidents import Incident
from modelctl.servers.live.status import Depth, Kernel, Status, observe, observe_all
from modelctl.wording import duration, size, utc_time

_KEEPERS = {
    "systemd": "under systemd",
    "detached": "detached",
    "foreground": "in the foreground",
}


def command(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="A server or an alias. By default, all.")
    ] = None,
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Keep a live view on the screen until Ctrl-C.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Show state, load and memory. It exits 0 whatever the state: scripts read --json."""
    chosen = None if name is None else _meant_by(name)
    if watch:
        if as_json:
            raise BadInput("--watch draws a screen, so it cannot go with --json.")
        from modelctl.cli.status_watch import watch_servers

        return watch_servers(chosen)

    elsewhere = [each for each in store.remote_names() if chosen is None or each in chosen]
    here = [each for each in chosen or store.names() if each not in elsewhere]
    asking = in_background(lambda: remotes.observe_remotes(elsewhere))
    # A lone server that cannot be inspected is an error. One of several is shown as failed.
    statuses = [observe(here[0], Depth.ENGINE)] if len(here) == 1 else observe_all(here)
    router, others = RouterView.now(), asking(None)
    described = [*map(_as_json, statuses), *map(_remote_json, others)]
    described = [each | router.server_json(each["name"]) for each in described]
    shown = described[0] if chosen and len(chosen) == 1 else {"servers": described}
    result = {**shown, "router": router.as_json() if router.running else None}
    return output.report(result, lambda: _show(statuses, others, router), as_json=as_json)


def _meant_by(name: str) -> list[str]:
    """List the servers that a name stands for, which for a pool are several."""
    if (alias := names.alias_for(name)) is None:
        return [name if name in store.remote_names() else names.server_named(name, "status NAME")]
    output.note(f"{names.explained(name, alias)}.")
    return [store.resolve_name(each, or_remote=True) for each in alias.servers]


def _as_json(status: Status) -> dict[str, Any]:
    server, launch, load, cuts = status.server, status.launch, status.load, status.truncation
    return {
        "name": status.name,
        "state": status.state,
        "remote": False,
        "phase": status.phase,
        "url": status.url,
        "pid": status.pid,
        "model": server and server.model,
        "served_name": launch and launch.served_name,
        "runtime": server and server.runtime,
        "runtime_version": launch and launch.runtime_version,
        "profile": server and server.profile,
        "emulated": server and server.emulate,
        "supervisor": launch and launch.supervisor,
        "rank": status.rank,
        "uptime_seconds": status.uptime and round(status.uptime, 1),
        "max_model_len": status.context,
        "requests_running": load and load.running,
        "requests_waiting": load and load.waiting,
        "requests_stuck": status.stuck,
        "kv_cache_usage": load and load.kv_usage,
        "kv_cache_tokens": load and load.kv_tokens,
        "planned_kv_cache_tokens": status.plan and status.plan.kv_cache_tokens,
        "gpus": [gpu._asdict() for gpu in status.gpus],
        "host_ram_bytes": status.ram_bytes,
        **{
            key: getattr(cuts, key, None)
            for key in ("finished", "cut_by_context", "cut_by_max_tokens", "abandoned", "rejected")
        },
        "kernel": (status.kernel or Kernel())._asdict(),
        "ended_while_thinking": cuts and cuts.ended_while_thinking,
        "pending_edits": [change._asdict() for change in status.pending],
        "problem": status.problem
        and dict(zip(("code", "cause", "fix"), status.problem, strict=True)),
        "last_incident": status.incident and _incident_json(status.incident),
        "warnings": status.warnings,
    }


def _remote_json(remote: SeenRemote) -> dict[str, Any]:
    name, url, seen = remote
    known = {"state": seen.state, "remote": True, "url": url, "max_model_len": seen.context}
    blank = _as_json(Status(name, "stopped", problem=seen.problem))
    return blank | known | {"model": seen.model, "served_name": seen.model}


def _incident_json(incident: Incident) -> dict[str, Any]:
    when = utc_time(incident.time)
    keys = ("kind", "code", "cause", "report")
    return {"time": when} | {key: getattr(incident, key) for key in keys}


def _incident_text(incident: Incident) -> str:
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(incident.time))
    ago = duration(max(0.0, time.time() - incident.time))
    return f"{when} ({ago} ago). {incident.cause.splitlines()[0]}"


def _show(statuses: list[Status], others: list[SeenRemote], router: RouterView) -> None:
    if not (statuses or others):
        output.say(NO_SERVERS)
    elif len(statuses) == 1:
        state = styled(state_text(statuses[0]), STATE_COLOURS.get(statuses[0].state))
        output.say(f"{styled(statuses[0].name, bold=True)}  {state}")
        output.say(rows(_details(statuses[0])))
    elif statuses:
        headings = ["NAME", "STATE", "VERSION", "PROFILE", "RUN/WAIT", "KV", "UP", "URL", "MODEL"]
        output.say(table(headings, [_summary(status) for status in statuses]))
        for status in statuses:
            if incident := status.incident:
                output.say(f"{status.name}'s last {incident.kind}: {_incident_text(incident)}")
    if others:
        if statuses:
            output.say("")
        remotes.show(others)
    if lines := router.lines([status.name for status in statuses]):
        output.say(f"\n{lines}")
    for status in statuses:
        subject = f"{status.name}: " if len(statuses) > 1 else ""
        for warning in concerns(status):
            output.warn(subject + warning)


def _details(status: Status) -> Iterator[tuple[str, str]]:
    server, launch, load = status.server, status.launch, status.load
    if server:
        yield "Model", server.model + (" (emulated on the CPU)" if server.emulate else "")
        yield "Profile", server.profile
    if launch:
        yield "Runtime", f"{launch.runtime.title} {launch.runtime_version}"
    if status.url:
        yield "URL", status.url
    if status.rank is not None:
        yield "Rank", f"{status.rank}, headless: its head serves the requests"
    if launch and status.pid:
        up = duration(status.uptime or 0)
        yield "Process", f"pid {status.pid}, up {up}, {_KEEPERS[launch.supervisor]}"
    if status.context:
        yield "Context", f"{status.context:,} tokens"
    if load:
        stuck = f", {status.stuck:,} stuck" if status.stuck else ""
        yield "Requests", f"{load.running:,} running, {load.waiting:,} waiting{stuck}"
        planned = status.plan and status.plan.kv_cache_tokens
        yield "KV cache", cache_use(load) + (f" ({planned:,} planned)" if planned else "")
    for gpu in status.gpus:
        own = f", {size(gpu.own_bytes)} by this server" if gpu.own_bytes else ""
        yield f"GPU {gpu.number}", f"{size(gpu.used_bytes)} of {size(gpu.total_bytes)} used{own}"
    if held := status.ram_bytes:
        yield "Host RAM", size(held)
    if kernel := status.kernel:
        yield (
            "Budget kernel",
            f"self-test {kernel.self_test} on {kernel.device}" if kernel.device else "unknown",
        )
    if status.truncation:
        yield "Responses", status.truncation.description
    if incident := status.incident:
        yield f"Last {incident.kind}", _incident_text(incident)
        if incident.report:
            yield "Hang report", incident.report
    for change in status.pending:
        yield "Pending edit", str(change)


def _summary(status: Status) -> list[str]:
    server, load = status.server, status.load
    return [
        status.name,
        styled(status.state, STATE_COLOURS.get(status.state)),
        status.launch.runtime_version if status.launch else "-",
        server.profile if server else "-",
        f"{load.running}/{load.waiting}" if load else "-",
        f"{load.kv_usage:.0%}" if load and load.kv_usage is not None else "-",
        duration(status.uptime) if status.uptime else "-",
        status.url or ("-" if status.rank is None else f"rank {status.rank}"),
        server.model if server else "-",
    ]
