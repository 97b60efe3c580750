"""The `cache` verb: the things that people call a server's cache, and what clears each."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from modelctl.cli import options, output
from modelctl.cli.layout import rows, styled
from modelctl.servers.definition import store
from modelctl.servers.definition.launch import PlanSummary
from modelctl.servers.live import compiled
from modelctl.servers.live.status import Depth, Status, observe
from modelctl.wording import size

_NOT_HELD = "not in memory"


class Cache(NamedTuple):
    kind: str
    bytes: int | None
    """For each GPU, and as planned. Compiled kernels are measured on disk."""

    detail: str
    cleared_by: str


def command(name: options.Name = None, as_json: options.Json = False) -> None:
    """Show what a server holds, and what clears each part."""
    status = observe(store.resolve_name(name), Depth.ENGINE)
    caches = _caches_of(status)
    result = {"name": status.name, "state": status.state, "caches": [c._asdict() for c in caches]}
    output.report(result, lambda: _show(caches), as_json=as_json)


def _show(caches: list[Cache]) -> None:
    for cache in caches:
        amount = f"  {size(cache.bytes)}" if cache.bytes else ""
        output.say(styled(cache.kind[0].upper() + cache.kind[1:], bold=True) + amount)
        output.say(rows([("Now", cache.detail), ("Clear", cache.cleared_by)]))
    output.say("\nSizes in memory are the plan's, for each GPU.")


def _caches_of(status: Status) -> list[Cache]:
    name = status.name
    plan = (status.launch.plan if status.launch and status.pid else None) or PlanSummary()
    restart = f"modelctl clear-cache {name}"
    is_recurrent = plan.recurrent_state_bytes != 0
    state = "for each request, within the KV pool" if is_recurrent else "this model has none"
    in_memory = [
        Cache("weights", plan.weights_bytes, "a restart reloads them", f"modelctl stop {name}"),
        Cache("attention KV", plan.kv_cache_bytes, _pool(status), restart),
        Cache("prefix cache", None, _prefixes(status), f"{restart} --prefix-only"),
        Cache("recurrent state", plan.recurrent_state_bytes, state, restart),
        Cache("CUDA graphs", plan.cuda_graph_bytes, "captured at each start", restart),
    ]
    if not status.pid:
        in_memory = [cache._replace(bytes=0, detail=_NOT_HELD) for cache in in_memory]
    folders = compiled.folders(name)
    on_disk, places = sum(map(_disk_use, folders)), ", ".join(map(str, folders))
    return [*in_memory, Cache("compiled kernels", on_disk, places, f"{restart} --compiled")]


def _pool(status: Status) -> str:
    load = status.load
    if load is None or load.kv_usage is None:
        return "reserved at start"
    capacity = f" of {load.kv_tokens:,} tokens" if load.kv_tokens else ""
    return f"reserved at start; requests hold {load.kv_usage:.0%}{capacity}"


def _prefixes(status: Status) -> str:
    if status.launch and status.launch.flags.get("enable-prefix-caching") is False:
        return "switched off"
    load, place = status.load, "finished prompts, kept in free KV blocks"
    if load and load.prefix_queries and load.prefix_hits is not None:
        return f"{place}; {load.prefix_hits / load.prefix_queries:.0%} of prompt tokens have hit"
    return place


def _disk_use(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # a compiler's temporary file
            total += path.stat().st_size if path.is_file() else 0
    return total
