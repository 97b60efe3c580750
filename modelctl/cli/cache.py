from modelctl.cli import options, output
from modelctl.cli.layout import rows, styled
from modelctl.servers.definition import store
from modelctl.servers.live.caches import Cache, caches_of
from modelctl.servers.live.status import Depth, observe
from modelctl.wording import size


def command(name: options.Name = None, as_json: options.Json = False) -> None:
    """Show what a server holds, and what clears each part."""
    status = observe(store.resolve_name(name), Depth.ENGINE)
    caches = caches_of(status)
    result = {"name": status.name, "state": status.state, "caches": [c._asdict() for c in caches]}
    output.report(result, lambda: _show(caches), as_json=as_json)


def _show(caches: list[Cache]) -> None:
    for cache in caches:
        amount = f"  {size(cache.bytes)}" if cache.bytes else ""
        output.say(styled(cache.kind[0].upper() + cache.kind[1:], bold=True) + amount)
        output.say(rows([("Now", cache.detail), ("Clear", cache.cleared_by)]))
    output.say("\nSizes in memory are the plan's, for each GPU.")
