"""How `explain` shows a batch: the summary first, then the choices that need attention."""

from collections.abc import Mapping

from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from modelctl.cli import output
from modelctl.explain.summary import Explained, Summary
from modelctl.explain.values import quoted
from modelctl.explain.verdict import FIXES, SPOILING
from modelctl.records.names import PASSING, Ending, Flag, share
from modelctl.wording import counted


def show_batch(summary: Summary) -> None:
    if summary.total > 1:
        output.say(counted(summary.total, "response"))
        _show_counts(summary.endings, summary.flags)
    for warning in summary.warnings:
        output.warn(warning)
    for explained in summary.shown:
        if summary.total > 1:
            output.say("")
        _show_choice(explained, located=summary.total > 1 or bool(summary.unreadable))
    if 0 < len(summary.shown) < summary.total:
        output.say(f"\nShowing {len(summary.shown)} of {summary.total:,}; --all shows every one.")
    _show_unreadable(summary)
    for note in summary.notes:
        output.note(note)


def show_record(name: str, summary: Summary, notes: list[str]) -> None:
    output.say(f"{counted(summary.total, 'request')} to {name}")
    _show_counts(summary.endings, fixes=True)
    for warning in summary.warnings:
        output.warn(warning)
    for note in notes:
        output.note(note)


def _show_counts(
    endings: Mapping[Ending, int], flags: Mapping[Flag, int] | None = None, *, fixes: bool = False
) -> None:
    total = sum(endings.values())
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    table.add_column(justify="right", no_wrap=True)
    table.add_column(justify="right", no_wrap=True)
    table.add_column()
    for ending, count in sorted(endings.items(), key=lambda item: -item[1]):
        fix = FIXES.get(ending, "") if fixes else ""
        table.add_row(_ending(ending), f"{count:,}", share(count, total), fix)
    for flag, count in sorted((flags or {}).items(), key=lambda item: -item[1]):
        table.add_row(Text("flagged ") + _flag(flag), f"{count:,}", share(count, total))
    output.console().print(Padding.indent(table, 2))


def _show_choice(explained: Explained, *, located: bool) -> None:
    verdict = explained.verdict
    if located:
        output.console().print(Text(_location(explained), "bold"), soft_wrap=True)
    rows = [(_ending(verdict.ending), verdict.evidence, verdict.fix)]
    rows += [(_flag(each.flag), each.evidence, each.fix) for each in verdict.findings]
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for name, evidence, fix in rows:
        table.add_row(name, Text(evidence) + Text(f"\n{fix}" if fix else "", "cyan"))
    output.console().print(Padding.indent(table, 2 if located else 0))


def _show_unreadable(summary: Summary) -> None:
    if not summary.unreadable:
        return
    output.say(f"\n{counted(summary.unreadable, 'line')} could not be read:")
    for each in summary.unreadable_lines:
        output.say(f"  {each['file']}:{each['line']}: {each['reason']}")
    if more := summary.unreadable - len(summary.unreadable_lines):
        output.say(f"  and {more:,} more")


def _location(explained: Explained) -> str:
    parts = [f"{explained.file}:{explained.line}"]
    if explained.custom_id is not None:
        parts.append(quoted(explained.custom_id))
    if explained.index is not None:
        parts.append(f"choice {explained.index}")
    return " ".join(parts)


def _ending(ending: Ending) -> Text:
    if ending is Ending.UNKNOWN:
        return Text(ending, "yellow")
    return Text(ending, "green" if ending in PASSING else "red")


def _flag(flag: Flag) -> Text:
    return Text(flag, "red" if flag in SPOILING else "yellow")
