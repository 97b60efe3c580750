"""Statuses as text and as JSON."""

from collections.abc import Iterator
from typing import Any

from modelctl.cli import output
from modelctl.cli.layout import rows, styled, table
from modelctl.cli.router_view import RouterView
from modelctl.runtimes.metrics import Load
from modelctl.servers.live.status import Kernel, Status
from modelctl.wording import duration, size

NO_SERVERS = "There are no servers yet. Start one: modelctl start MODEL"
STATE_COLOURS = {"ready": "green", "starting": "yellow", "unhealthy": "red", "failed": "red"}
_KEEPERS = {
    "systemd": "under systemd",
    "detached": "detached: nothing will restart it",
    "foreground": "in the foreground",
}


def as_json(status: Status) -> dict[str, Any]:
    server, launch, load, cuts = status.server, status.launch, status.load, status.truncation
    return {
        "name": status.name,
        "state": status.state,
        "phase": status.phase,
        "url": status.url,
        "pid": status.pid,
        "model": server and server.model,
        "served_name": launch and launch.served_name,
        "runtime": server and server.runtime,
        "profile": server and server.profile,
        "emulated": server and server.emulate,
        "supervisor": launch and launch.supervisor,
        "rank": status.rank,
        "uptime_seconds": status.uptime and round(status.uptime, 1),
        "max_model_len": status.context,
        "requests_running": load and load.running,
        "requests_waiting": load and load.waiting,
        "kv_cache_usage": load and load.kv_usage,
        "kv_cache_tokens": load and load.kv_tokens,
        "planned_kv_cache_tokens": status.planned_tokens,
        "gpus": [gpu._asdict() for gpu in status.gpus],
        **{
            key: getattr(cuts, key, None)
            for key in ("finished", "cut_by_context", "cut_by_max_tokens", "abandoned", "rejected")
        },
        "kernel": (status.kernel or Kernel())._asdict(),
        "ended_while_thinking": cuts and cuts.ended_while_thinking,
        "pending_edits": [change._asdict() for change in status.pending],
        "problem": status.problem
        and dict(zip(("code", "cause", "fix"), status.problem, strict=True)),
        "warnings": status.warnings,
    }


def show(statuses: list[Status], router: RouterView) -> None:
    if not statuses:
        output.say(NO_SERVERS)
    elif len(statuses) == 1:
        output.say(f"{styled(statuses[0].name, bold=True)}  {state_of(statuses[0])}")
        output.say(rows(_details(statuses[0])))
    else:
        headings = ["NAME", "STATE", "PROFILE", "RUN/WAIT", "KV", "UP", "URL", "MODEL"]
        output.say(table(headings, [_summary(status) for status in statuses]))
    if lines := router.lines([status.name for status in statuses]):
        output.say(f"\n{lines}")
    for status in statuses:
        subject = f"{status.name}: " if len(statuses) > 1 else ""
        for warning in concerns(status):
            output.warn(subject + warning)


def state_of(status: Status) -> str:
    return styled(state_text(status), STATE_COLOURS.get(status.state))


def state_text(status: Status) -> str:
    return f"{status.state} ({status.phase})" if status.phase else status.state


def _details(status: Status) -> Iterator[tuple[str, str]]:
    server, launch, load = status.server, status.launch, status.load
    if server:
        yield "Model", server.model + (" (emulated on the CPU)" if server.emulate else "")
        yield "Profile", server.profile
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
        yield "Requests", f"{load.running:,} running, {load.waiting:,} waiting"
        planned = status.planned_tokens
        yield "KV cache", cache_use(load) + (f" ({planned:,} planned)" if planned else "")
    for gpu in status.gpus:
        own = f", {size(gpu.own_bytes)} by this server" if gpu.own_bytes else ""
        yield f"GPU {gpu.number}", f"{size(gpu.used_bytes)} of {size(gpu.total_bytes)} used{own}"
    if kernel := status.kernel:
        yield (
            "Budget kernel",
            f"self-test {kernel.self_test} on {kernel.device}" if kernel.device else "unknown",
        )
    if status.truncation:
        yield "Responses", status.truncation.description
    for change in status.pending:
        yield "Pending edit", str(change)


def cache_use(load: Load) -> str:
    used = "use unknown" if load.kv_usage is None else f"{load.kv_usage:.0%} used"
    return used + (f" of {load.kv_tokens:,} tokens" if load.kv_tokens else "")


def _summary(status: Status) -> list[str]:
    server, load = status.server, status.load
    return [
        status.name,
        styled(status.state, STATE_COLOURS.get(status.state)),
        server.profile if server else "-",
        f"{load.running}/{load.waiting}" if load else "-",
        f"{load.kv_usage:.0%}" if load and load.kv_usage is not None else "-",
        duration(status.uptime) if status.uptime else "-",
        status.url or ("-" if status.rank is None else f"rank {status.rank}"),
        server.model if server else "-",
    ]


def concerns(status: Status) -> Iterator[str]:
    if status.problem:
        yield "\n  ".join(filter(None, [status.problem.message, status.problem.hint]))
    if status.pending:
        yield f"Edits to its file are not in force. Apply them: modelctl restart {status.name}"
    yield from status.warnings
