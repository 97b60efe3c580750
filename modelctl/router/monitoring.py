"""The router's /metrics: its own series, and those of every server that is running here."""

import asyncio
from collections.abc import Callable, Iterator, Mapping

from aiohttp import web

from modelctl.records.usage import known
from modelctl.router import exposition
from modelctl.router.callers import Caller
from modelctl.router.dispatcher import Dispatcher
from modelctl.router.exposition import own_family
from modelctl.servers.live import incidents
from modelctl.servers.live.remote import STATES
from modelctl.servers.responses import ledgers

PATH = "/metrics"

_USAGE = {
    "requests": ("requests", "Requests that have ended."),
    "prompt_tokens": ("prompt_tokens", "Prompt tokens, the cached ones included."),
    "cached_tokens": ("cached_tokens", "Prompt tokens that came from a cache."),
    "thinking_tokens": ("thinking_tokens", "Output tokens that were thinking."),
    "output_tokens": ("output_tokens", "Output tokens, the thinking included."),
    "cut_answers": ("cut_answers", "Answers that max_tokens or the context cut."),
    "without_output_tokens": ("unmeasured_requests", "Requests whose tokens are unknown."),
}
"""By a ledger's column, the name and the help of its counter."""


async def metrics(dispatcher: Dispatcher, caller: Caller) -> web.StreamResponse:
    """Show the servers that a caller may learn of. Only the owner sees the usage of others."""
    watcher = dispatcher.watcher
    await watcher.catch_up([name for name, entry in watcher.entries.items() if not entry.remote])
    entries = {entry.name: entry for entry in caller.visible(watcher.entries.values())}
    text = "".join(_of_the_router(dispatcher, dispatcher.states_of(entries)))
    local = [name for name, entry in entries.items() if not entry.remote]
    # A server with a key gives its metrics without it only to this machine.
    is_private = not dispatcher.settings.endpoint.exposed
    opened = [watcher.managed(n) for n in local if is_private or caller.may_use(entries[n])]
    running = {backend.name: backend.scrape() for backend in opened if backend.serving}
    scrapes = dict(zip(running, await asyncio.gather(*running.values()), strict=True))

    def may_see(key: str, server: str) -> bool:
        return caller.is_owner or (key == caller.name and server in entries)

    def the_rest() -> str:
        return "".join([*_of_incidents(local), *_of_usage(may_see), *_of_scrapes(scrapes)])

    text += await asyncio.to_thread(the_rest)
    return web.Response(body=text.encode(), headers={"Content-Type": exposition.CONTENT_TYPE})


def _of_the_router(dispatcher: Dispatcher, states: Mapping[str, str]) -> Iterator[str]:
    yield own_family(
        "server_state",
        "1 for the state that a server is in, and 0 for the others.",
        [({"server": n, "state": each}, states[n] == each) for n in states for each in STATES],
    )
    yield own_family(
        "requests_held",
        "Requests that wait in the router, for their server or for their turn.",
        [
            ({"server": name}, len(dispatcher.queue.of(name)) + len(dispatcher.lines[name].waiting))
            for name in states
        ],
    )
    yield own_family(
        "requests_in_flight",
        "Requests that the router has let through, and that have not ended.",
        [({"server": name}, dispatcher.states[name].in_flight) for name in states],
    )


def _of_incidents(servers: list[str]) -> Iterator[str]:
    last = [({"server": name}, incidents.last(name)) for name in servers]
    yield own_family(
        "server_hangs_total",
        "Times that a server hung, and its watchdog ended it.",
        [(labels, incident.hangs if incident else 0) for labels, incident in last],
    )
    yield own_family(
        "server_crashes_total",
        "Times that a server died.",
        [(labels, incident.crashes if incident else 0) for labels, incident in last],
    )


def _of_usage(may_see: Callable[[str, str], bool]) -> Iterator[str]:
    groups = ledgers.summed(0, ["key", "server"]).groups.items()
    shown = [({"key": key, "server": at}, used) for (key, at), used in groups if may_see(key, at)]
    for column, (name, meaning) in _USAGE.items():
        samples = [(labels, known(used, column)) for labels, used in shown]
        yield own_family(f"usage_{name}_total", meaning, samples)


def _of_scrapes(scrapes: Mapping[str, str | None]) -> Iterator[str]:
    yield own_family(
        "server_scraped",
        "Whether a running server gave its metrics in time.",
        [({"server": name}, text is not None) for name, text in scrapes.items()],
    )
    yield exposition.merged({name: text for name, text in scrapes.items() if text})
