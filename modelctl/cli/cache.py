"""The `cache` verb: the things that people call a server's cache, and what clears each."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from modelctl import paths, retention
from modelctl.cli import options, output
from modelctl.cli.layout import rows, styled, table
from modelctl.cli.names import server_named
from modelctl.records import record, run_log
from modelctl.servers.definition import store
from modelctl.servers.definition.launch import PlanSummary
from modelctl.servers.live import compiled, log_filter, logfile
from modelctl.servers.live.status import Depth, Status, observe
from modelctl.servers.operations import hang_report
from modelctl.wording import size

_NOT_HELD = "not in memory"


class Cache(NamedTuple):
    kind: str
    bytes: int | None
    """For each GPU, and as planned. Compiled kernels are measured on disk."""

    detail: str
    cleared_by: str


class KeptFiles(NamedTuple):
    """Files that modelctl trims by itself."""

    kind: str
    bytes: int
    bound: str


def command(name: options.Name = None, as_json: options.Json = False) -> None:
    """Show what a server holds, what clears each part, and the bounds of its files."""
    status = observe(server_named(name, "cache NAME"), Depth.ENGINE)
    caches, files = _caches_of(status), _files_of(status.name)
    result = {"name": status.name, "state": status.state, "caches": [c._asdict() for c in caches]}
    result["files"] = [each._asdict() for each in files]
    output.report(result, lambda: _show(caches, files), as_json=as_json)


def _show(caches: list[Cache], files: list[KeptFiles]) -> None:
    for cache in caches:
        amount = f"  {size(cache.bytes)}" if cache.bytes else ""
        output.say(styled(cache.kind[0].upper() + cache.kind[1:], bold=True) + amount)
        output.say(rows([("Now", cache.detail), ("Clear", cache.cleared_by)]))
    output.say("\nSizes in memory are the plan's, for each GPU.\n")
    output.say(
        table(["ON DISK", "SIZE", "BOUND"], [[f.kind, size(f.bytes), f.bound] for f in files])
    )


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
    on_disk, places = _disk_use(folders), ", ".join(map(str, folders))
    return [*in_memory, Cache("compiled kernels", on_disk, places, f"{restart} --compiled")]


def _files_of(name: str) -> list[KeptFiles]:
    state, logs = paths.state_dir(name), logfile.files_of(name)
    log_bound = size(log_filter.MOST_PARTS * log_filter.PART_BYTES)
    folders = paths.servers_dir(), paths.secrets_dir()
    kinds: dict[str, tuple[Iterable[Path], str]] = {
        "logs": (
            logs + logfile.files_of(name, previous=True),
            f"{log_bound} for each of the last two starts",
        ),
        "record": (state.glob("endings-*.bin"), f"the latest {record.CAPACITY:,} responses"),
        "run logs": (
            [state / run_log.FOLDER_NAME],
            f"a killed exec's, for {retention.RUN_LOGS.days} days",
        ),
        "hang reports": ([state / "hangs"], f"the latest {hang_report.KEPT}"),
        "backups": (
            (file for folder in folders for file in folder.glob(f"{name}.toml.bak*")),
            f"the latest {store.BACKUPS}",
        ),
        "tuning work": (
            state.glob("tuning-*"),
            f"{size(retention.TUNING_BYTES)}, or the latest run if that is more",
        ),
        "bundles (shared)": ([paths.bundles_dir()], f"those in use, and {retention.SPARE_BUNDLES}"),
        "flag tables (shared)": ([paths.flag_tables_dir()], str(retention.FLAG_TABLES)),
        "image copies (shared)": (
            [paths.image_copies_dir()],
            f"the last used, and {retention.IMAGE_COPIES}",
        ),
    }
    return [KeptFiles(kind, _disk_use(found), bound) for kind, (found, bound) in kinds.items()]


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


def _disk_use(places: Iterable[Path]) -> int:
    total = 0
    for path in (path for place in places for path in (place, *place.rglob("*"))):
        with suppress(FileNotFoundError):  # a compiler's temporary file
            total += path.stat().st_size if path.is_file() else 0
    return total
