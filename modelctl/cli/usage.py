"""The `usage` verb, which says who has used how much."""

import csv
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any

import typer

from modelctl.cli import output
from modelctl.cli.layout import figures
from modelctl.cli.options import Json
from modelctl.cli.period import Since, parse_time
from modelctl.errors import BadInput, Exit
from modelctl.records import usage
from modelctl.records.usage import COLUMNS, FIGURES, GROUPS, Usage
from modelctl.servers.responses import ledgers
from modelctl.wording import counted, utc_time

Groups = Mapping[tuple[str, ...], Usage]

_ONLY_REPLIES = (
    "A remote server, SGLang, a plain launch or one by an earlier modelctl is counted from its "
    "replies, which hold no usage if the client hangs up, or streams without "
    "stream_options.include_usage."
)
_WHY_UNKNOWN = {
    "cached_tokens": "Only their replies could be read, and those did not say.",
    "thinking_tokens": "That needs a reasoning parser with known markers, or a reply that says.",
    "cut_answers": "Their replies did not show how each choice ended, or they were beam searches.",
}


def command(
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="GROUP", help="key, server or day. Repeatable. key unless given."),
    ] = None,
    since: Since = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV instead of a table.")] = False,
    as_json: Json = False,
) -> Exit:
    """Show requests, tokens and cut answers by key, server or day.

    Cached tokens are part of the prompt's, and thinking tokens of the output's. A request counts
    when it ends. Servers that have been removed are included.

    Example: modelctl usage --by key --by day --since 7d
    """
    if as_csv and as_json:
        raise BadInput("--csv and --json cannot go together.", "Give one of them.", code="usage")
    names, start = _group_names(by or ["key"]), usage.start_of(parse_time(since))
    groups, problems = ledgers.summed(start, names)
    rows = [_row(dict(zip(names, group, strict=True)), used) for group, used in groups.items()]
    notes = list(_notes(start)) if groups else []

    def render() -> None:
        if as_csv:
            _print_csv(names, rows)
        elif groups:
            _print_table(names, groups)
        else:
            when = time.strftime(" since %Y-%m-%d %H:%M:%S", time.localtime(start)) if start else ""
            output.say(f"No request has been counted{when}.")
        for note in notes:
            output.note(note)
        for problem in problems:
            output.warn(f"{problem} Its requests are left out.")

    began = utc_time(start) if start else None
    result = {"since": began, "rows": rows, "notes": notes, "warnings": problems}
    output.report(result, render, as_json=as_json)
    return Exit.FAILED if problems else Exit.DONE


def _group_names(given: list[str]) -> list[str]:
    names = [name.strip().lower() for each in given for name in each.split(",")]
    if wrong := [name for name in names if name not in GROUPS]:
        hint = "Give key, server or day, or several: --by key --by day"
        raise BadInput(f"Usage cannot be shown by {wrong[0]!r}.", hint, code="usage")
    return list(dict.fromkeys(names))


def _row(group: dict[str, str], used: Usage) -> dict[str, Any]:
    sums = {column: usage.known(used, column) for column in COLUMNS}
    return dict.fromkeys(("key", "server", "day")) | group | sums


def _notes(start: int) -> Iterator[str]:
    """Say which figures are unknown on which servers, and why."""
    by_server = ledgers.summed(start, ["server"]).groups

    def lacking(figure: str) -> Counter[str]:
        return +Counter({name: used[f"without_{figure}"] for (name,), used in by_server.items()})

    def requests_to(servers: Counter[str]) -> str:
        return f"{counted(servers.total(), 'request')} to {', '.join(servers)}"

    if untold := lacking("prompt_tokens") | lacking("output_tokens"):
        yield f"Tokens are unknown for {requests_to(untold)}. {_ONLY_REPLIES}"
    for figure, why in _WHY_UNKNOWN.items():
        if servers := lacking(figure) - untold:
            what = figure.replace("_", " ").capitalize()
            yield f"{what} are unknown for {requests_to(servers)}. {why}"


def _print_table(names: list[str], groups: Groups) -> None:
    lines = dict(groups)
    if len(groups) > 1:
        lines["(total)", *[""] * (len(names) - 1)] = sum(groups.values(), Counter())
    shown = ("requests", *FIGURES)
    widths = [max(map(len, column)) for column in zip(names, *lines, strict=True)]

    def line(group: Iterable[str], cells: Iterable[str]) -> list[str]:
        return [*map(str.ljust, group, widths), *cells]

    headings = line(map(str.upper, names), (each.partition("_")[0].upper() for each in shown))
    body = [line(group, (_cell(used, each) for each in shown)) for group, used in lines.items()]
    output.say(figures(headings, body))


def _cell(used: Usage, column: str) -> str:
    if (figure := usage.known(used, column)) is None:
        return "unknown"
    return f"{figure:,}{'+' if used[f'without_{column}'] else ''}"


def _print_csv(names: list[str], rows: list[dict[str, Any]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow([*names, *COLUMNS])
    for row in rows:
        writer.writerow([*(_as_text(row[name]) for name in names), *map(row.get, COLUMNS)])


def _as_text(cell: str) -> str:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
