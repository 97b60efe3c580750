"""`status --watch`: a screen of bars that follows the servers until Ctrl-C."""

import math
import signal
import sys
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty
from typing import NamedTuple

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.live import Live
from rich.table import Table
from rich.text import Text

from modelctl.cli import output, status_view
from modelctl.cli.remotes import SeenRemote, observe_remotes
from modelctl.client import in_background
from modelctl.errors import BadInput
from modelctl.servers.definition import store
from modelctl.servers.live.status import Status, observe_all
from modelctl.wording import counted, duration, size

POLL_SECONDS = 1.0
NEARLY_FULL = 0.9
WINDOW_SAMPLES = 4


class _Sample(NamedTuple):
    time: float
    pid: int | None
    prompt: float
    generated: float


class Throughput:
    """Tokens a second, from the counters of successive statuses.

    A rate is None until one process has been seen twice, since a restart resets the counters.
    """

    def __init__(self) -> None:
        self.prompt: float | None = None
        self.generated: float | None = None
        self.peak = 0.0
        self._samples: deque[_Sample] = deque(maxlen=WINDOW_SAMPLES)

    def add(self, status: Status, now: float) -> None:
        self.prompt = self.generated = None
        load = status.load
        if load is None or load.prompt_tokens is None or load.generated_tokens is None:
            return
        last = _Sample(now, status.pid, load.prompt_tokens, load.generated_tokens)
        if self._samples and not _continues(self._samples[-1], last):
            self._samples.clear()
        self._samples.append(last)
        first = self._samples[0]
        if seconds := last.time - first.time:
            self.prompt = (last.prompt - first.prompt) / seconds
            self.generated = (last.generated - first.generated) / seconds
            self.peak = max(self.peak, self.generated)


def _continues(before: _Sample, after: _Sample) -> bool:
    grew = after.prompt >= before.prompt and after.generated >= before.generated
    return grew and after.pid == before.pid


Watched = tuple[Status, Throughput]
Row = tuple[str, RenderableType, str]


def watch_servers(names: list[str] | None) -> None:
    """Follow these servers or, with no names, all of them, including any created meanwhile."""
    if not sys.stdout.isatty():
        raise BadInput("--watch needs a terminal.", "For a script: modelctl status --json")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the screen is given back
    rates: dict[str, Throughput] = {}
    remotes = _latest_remotes(names)
    # Live draws from its own thread, so a resize is followed even while a probe hangs.
    with suppress(KeyboardInterrupt), Live(console=output.console(), screen=True) as live:
        live.update(Text("Asking the servers…"), refresh=True)
        while True:
            asked = names or store.names()
            statuses = observe_all([each for each in asked if each not in store.remote_names()])
            for status in statuses:
                rates.setdefault(status.name, Throughput()).add(status, time.monotonic())
            watched = [(status, rates[status.name]) for status in statuses]
            live.update(Screen(watched, next(remotes)), refresh=True)
            time.sleep(POLL_SECONDS)


def _latest_remotes(names: list[str] | None) -> Iterator[list[SeenRemote]]:
    """Yield what the remote servers last said. After their first answer, none holds up the rest."""

    def observe() -> list[SeenRemote]:
        return observe_remotes(
            [each for each in store.remote_names() if not names or each in names]
        )

    seen, asking = observe(), in_background(observe)
    while True:
        yield seen
        with suppress(Empty):
            seen, asking = asking(0), in_background(observe)


@dataclass(frozen=True)
class Bar:
    """A bar as wide as its cell. Unlike Rich's own, it can be read without colour."""

    part: float | None
    whole: float
    colour: str = "cyan"

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        share = min(1, self.part / self.whole) if self.part and self.whole else 0
        filled = math.ceil(share * options.max_width)
        full, empty = "#." if options.ascii_only else "█·"
        rest = options.max_width - filled
        yield Text.assemble((full * filled, self.colour), (empty * rest, "dim"))


class Screen:
    """A block for each server while they all fit, and otherwise a line, as for each remote one."""

    def __init__(self, servers: list[Watched], remotes: Sequence[SeenRemote] = ()) -> None:
        self.servers, self.remotes = servers, remotes
        self.taken = time.strftime("%H:%M:%S")

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Text(f"modelctl status at {self.taken}. Ctrl-C quits.\n", "dim", no_wrap=True)
        blocks = Group(*(_block(*each, options.max_width) for each in self.servers))
        height = len(console.render_lines(blocks, options.reset_height()))
        room = console.height - 2 - len(self.remotes)
        if not (self.servers or self.remotes):
            yield Text(status_view.NO_SERVERS)
        elif len(self.servers) <= 1 or height <= room:
            yield blocks
        else:
            yield from _lines(self.servers, room)
        yield from map(_remote_line, self.remotes)


def _block(status: Status, rates: Throughput, width: int) -> Group:
    facts = [f"up {duration(status.uptime)}" if status.uptime else None, status.url]
    facts.append(status.server.model if status.server else None)
    heading = Text.assemble((status.name, "bold"), "  ", _state(status), no_wrap=True)
    heading.append("  " + "  ".join(filter(None, facts)), "dim").truncate(
        width, overflow="ellipsis"
    )

    gauges = Table.grid(padding=(0, 0, 0, 2), pad_edge=True)
    gauges.add_column(width=len("  Preemptions"), no_wrap=True)
    gauges.add_column(width=max(8, min(52, width - 56)))
    gauges.add_column()
    for label, bar, figures in [
        *_load_rows(status, rates),
        *_gpu_rows(status),
        *_loss_rows(status),
    ]:
        gauges.add_row(label, bar, Text(figures))
    concerns = [Text(f"  {concern}", "yellow") for concern in status_view.concerns(status)]
    return Group(heading, gauges, *concerns, Text())


def _load_rows(status: Status, rates: Throughput) -> Iterator[Row]:
    load = status.load
    if load is None:
        return
    limit = status.plan and status.plan.request_limit
    running = f"{load.running:,} of {limit:,}" if limit else f"{load.running:,}"
    requests = f"{running} running, {load.waiting:,} waiting"
    yield "Requests", Bar(load.running, limit or load.running + load.waiting), requests

    speed = f"{_rate(rates.generated)} generated, {_rate(rates.prompt)} prompt"
    yield "Tokens/s", Bar(rates.generated, rates.peak), speed
    yield "KV cache", _cache_bar(status), status_view.cache_use(load)
    if load.prefix_queries and load.prefix_hits is not None:
        hits = f"{load.prefix_hits / load.prefix_queries:.0%} of prompt tokens so far"
        yield "Prefix hits", Bar(load.prefix_hits, load.prefix_queries), hits
    else:
        yield "Prefix hits", Bar(0, 1), "-"


def _gpu_rows(status: Status) -> Iterator[Row]:
    for gpu in status.gpus:
        used = f"{size(gpu.used_bytes)} of {size(gpu.total_bytes)} used"
        yield f"GPU {gpu.number}", Bar(gpu.used_bytes, gpu.total_bytes), used


def _loss_rows(status: Status) -> Iterator[Row]:
    load, cuts = status.load, status.truncation
    if load and cuts and cuts.cut is not None:
        figures = f"{cuts.cut:,} of {counted(cuts.finished or 0, 'response')}"
        yield "Cut", Bar(cuts.cut, cuts.finished or 0, "yellow"), figures
    if load and load.preemptions is not None:
        yield "Preemptions", f"{load.preemptions:,.0f}", ""


def _lines(servers: list[Watched], room: int) -> RenderResult:
    table = Table(
        "NAME", "STATE", "RUN/WAIT", "TOKENS/S", "KV", "", "CUT", box=None, pad_edge=False
    )
    for column in table.columns:
        column.no_wrap = True
    table.columns[5].width = 16
    shown = servers if len(servers) < room else servers[: max(1, room - 2)]
    for status, rates in shown:
        load, cuts = status.load, status.truncation
        table.add_row(
            Text(status.name),
            _state(status),
            f"{load.running}/{load.waiting}" if load else "-",
            _rate(rates.generated),
            f"{load.kv_usage:.0%}" if load and load.kv_usage is not None else "-",
            _cache_bar(status) if load else "",
            f"{cuts.cut:,}" if cuts and cuts.cut is not None else "-",
        )
    yield table
    if hidden := len(servers) - len(shown):
        yield Text(f"and {hidden} more, which need a taller window", "dim")


def _remote_line(remote: SeenRemote) -> Text:
    name, url, status = remote
    state = (status.state, status_view.STATE_COLOURS.get(status.state, ""))
    facts = ("  ".join(filter(None, ["remote", url, status.model])), "dim")
    return Text.assemble((name, "bold"), "  ", state, "  ", facts, no_wrap=True)


def _state(status: Status) -> Text:
    return Text(status_view.state_text(status), status_view.STATE_COLOURS.get(status.state, ""))


def _cache_bar(status: Status) -> Bar:
    usage = (status.load and status.load.kv_usage) or 0
    return Bar(usage, 1, "red" if usage >= NEARLY_FULL else "cyan")


def _rate(tokens: float | None) -> str:
    return "-" if tokens is None else f"{tokens:,.0f}"
