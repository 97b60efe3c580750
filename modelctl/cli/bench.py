"""The `bench` verb, which measures a running server, or the budget kernel."""

import re
from collections.abc import Mapping
from typing import Annotated

import typer

from modelctl.bench import results
from modelctl.bench.kernel import time_kernel
from modelctl.bench.results import BenchReport, LatencyLimits
from modelctl.bench.run import MOST_USERS, SHORTEST, Bench, BenchOptions
from modelctl.cli import bench_view, output
from modelctl.cli.app import INTERRUPTED
from modelctl.cli.names import refuse_if_elsewhere, server_named
from modelctl.cli.options import Json, Name
from modelctl.errors import BadInput, Exit, ModelctlError
from modelctl.servers.definition import store
from modelctl.servers.launch import benches

LONGEST = 10**8


def command(
    name: Name = None,
    users: Annotated[
        str | None,
        typer.Option(metavar="N,N,...", help="Unless given, they double until a limit is missed."),
    ] = None,
    prompt_tokens: Annotated[
        int | None,
        typer.Option(min=SHORTEST, max=LONGEST, help="By default, its traffic's median."),
    ] = None,
    output_tokens: Annotated[
        int | None,
        typer.Option(min=2, max=LONGEST, help="With thinking. By default, its traffic's median."),
    ] = None,
    max_first_token: Annotated[
        float, typer.Option(metavar="SECONDS", help="The longest that a user may wait.")
    ] = 5,
    min_speed: Annotated[
        float, typer.Option(metavar="TOKENS", help="The fewest a second that a user may get.")
    ] = 20,
    rounds: Annotated[int, typer.Option(min=1, max=100, help="Requests for each user.")] = 3,
    compare: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Repeat that server's last bench, and show both."),
    ] = None,
    saved: Annotated[
        bool, typer.Option("--saved", help="Show the last result, and measure nothing.")
    ] = False,
    kernel: Annotated[
        bool, typer.Option("--kernel", help="Time the budget kernel beside vLLM's instead.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Go on even if others use it.")] = False,
    as_json: Json = False,
) -> int:
    """Measure a running server at rising numbers of users, with `vllm bench serve`.

    It says how many users it serves within the two limits, which the median request must meet.
    The result is saved. Later plans use it, and the server's next launch is compared with it.

    Exits 4 if others use the server, and 7 if a request failed.
    """
    if not (0 < max_first_token < LONGEST and 0 <= min_speed < LONGEST):
        raise BadInput("--max-first-token must be above 0, and --min-speed at least 0.")
    limits = LatencyLimits(max_first_token, min_speed)
    options = BenchOptions(limits, _users(users), prompt_tokens, output_tokens, rounds, force)
    load = {"--users": users, "--prompt-tokens": prompt_tokens, "--output-tokens": output_tokens}
    refuse_if_elsewhere(compare, "bench SERVER --compare NAME")
    if kernel:
        _refuse_beside("--kernel", {**load, "--saved": saved, "--compare": compare})
        return _time_kernel(name and server_named(name, "bench NAME"), force=force, as_json=as_json)
    if saved:
        _refuse_beside("--saved", load)
        refuse_if_elsewhere(name, "bench NAME --saved")
        return _show_saved(name or store.resolve_name(None), compare, limits, as_json=as_json)
    return _measure(server_named(name, "bench NAME"), options, compare, as_json=as_json)


def _refuse_beside(option: str, others: Mapping[str, object]) -> None:
    if given := " or ".join(name for name, value in others.items() if value):
        message = f"{option} sends no load to a server, so it cannot go with {given}."
        raise BadInput(message, "Leave one of them out.", code="usage")


def _users(text: str | None) -> list[int] | None:
    if text is None:
        return None
    words = text.replace(",", " ").split()
    counts = {int(word) if re.fullmatch(r"[1-9][0-9]{0,8}", word) else 0 for word in words}
    if not (0 < len(counts) <= benches.MOST_STEPS and all(0 < n <= MOST_USERS for n in counts)):
        hint = f"Give up to {benches.MOST_STEPS} numbers from 1 to {MOST_USERS}, as in 1,8,32."
        raise BadInput(f"--users cannot be {text!r}.", hint)
    return sorted(counts)


def _measure(name: str, options: BenchOptions, compare: str | None, *, as_json: bool) -> int:
    earlier, damage = benches.load()
    with output.progress() as progress:
        progress(f"Asking {name}")
        bench = Bench(name)
        other = results.to_compare(earlier, compare, name, bench.settings) if compare else None
        result = bench.run(options.repeating(other) if other else options, progress)
    report = BenchReport(result, options.limits, other, bench.notes, damage + bench.warnings)
    stop = bench.stopped_by
    _report(report.beside_earlier(earlier), stop, as_json=as_json)
    if stop:
        return INTERRUPTED if stop.code == "interrupted" else stop.exit
    return Exit.PROBLEM_FOUND if any(step.failed for step in result.steps) else Exit.DONE


def _show_saved(name: str, compare: str | None, limits: LatencyLimits, *, as_json: bool) -> int:
    earlier, damage = benches.load()
    if damage and all(each.name != name for each in earlier):
        raise ModelctlError(damage[0], f"modelctl bench {name}", code="bad-record")
    result = results.latest(earlier, name)
    other = results.to_compare(earlier, compare, name, result.settings) if compare else None
    report = BenchReport(result, limits, other, [], damage)
    _report(report.beside_earlier(earlier), None, as_json=as_json)
    return Exit.DONE


def _report(report: BenchReport, stop: ModelctlError | None, *, as_json: bool) -> None:
    def render() -> None:
        bench_view.show(report)
        if stop:
            output.warn(str(stop.problem))

    stopped = stop and output.error_fields(stop)
    output.report(report.as_json() | {"stopped": stopped}, render, as_json=as_json)


def _time_kernel(name: str | None, *, force: bool, as_json: bool) -> int:
    with output.progress() as progress:
        progress("Compiling and timing both kernels")
        timings = time_kernel(name, force=force)
    output.report(timings, lambda: bench_view.show_kernel(timings), as_json=as_json)
    return Exit.DONE
