"""The `explain` verb. It shows the summary first, and then the choices that need attention."""

import sys
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from modelctl.cli import output
from modelctl.cli.options import Json
from modelctl.cli.period import AllSettings, Since, parse_time
from modelctl.errors import BadInput, Exit
from modelctl.explain.batch import (
    ExplainedChoice,
    OutsideEvidence,
    Summary,
    explain_all,
    read_requests,
)
from modelctl.explain.files import (
    STDIN,
    files_in,
    holds_something_else,
    open_text,
    responses_in,
    stdin_has_data,
)
from modelctl.explain.values import quoted
from modelctl.explain.verdict import FIXES, SPOILING
from modelctl.records import record, rejections
from modelctl.records.endings import PASSING, ChoiceFlag, Ending, share
from modelctl.runtimes.vllm.flag_table import scaled_int
from modelctl.wording import counted

SHOWN = 10
WHAT_IT_READS = (
    "Give it responses or streams as JSON in UTF-8, a transcript of Claude Code or Codex, or the "
    "log of Inspect, EvalScope or lm-evaluation-harness. "
    "For any other harness, use `modelctl exec -- COMMAND`."
)


def command(
    files: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[FILE]...",
            help="Responses, or a folder. Default: standard input.",
        ),
    ] = None,
    server: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Take the context, EOS ids and budgets from a server."),
    ] = None,
    max_model_len: Annotated[
        str | None,
        typer.Option(metavar="N", help="The context that the responses were generated with."),
    ] = None,
    request: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="The request that was sent, or a batch's input file."),
    ] = None,
    show_all: Annotated[
        bool, typer.Option("--all", help=f"List every choice, not only {SHOWN} of them.")
    ] = False,
    since: Since = None,
    all_settings: AllSettings = False,
    as_json: Json = False,
) -> Exit:
    """Say why each response ended, with the evidence and the setting to change.

    Reads chat, completions, Responses and Anthropic responses, whole or streamed,
    the transcripts of Claude Code and Codex, and the logs of Inspect,
    lm-evaluation-harness, EvalScope and vllm bench serve.
    With --server or --since and no input, summarises a server's own record instead.
    Exits 7 if anything was cut, lost or malformed, or ended while still thinking.
    """
    asks_for_record = since is not None or all_settings
    if asks_for_record and (files or request or max_model_len):
        message = (
            "--since and --all-settings read a server's record, so they take no file or limit."
        )
        raise BadInput(message, "Use --server NAME --since TIME on its own.", code="usage")
    if server is not None:
        from modelctl.cli.names import server_named

        server = server_named(server, "explain --server NAME")
    server_alone = server and not (files or request or max_model_len)
    if asks_for_record or (server_alone and not _has_input()):
        return _explain_record(server, since, all_settings=all_settings, as_json=as_json)
    if not files and _at_a_prompt():
        hint = "Name a file, pipe a response in, or use --server NAME --since 1h."
        raise BadInput("There is nothing to explain.", hint, code="usage")

    evidence = _gather(server, max_model_len, request)
    asked = set(evidence.requests) - {None}
    summary = Summary(keep=sys.maxsize if show_all else SHOWN, unanswered=asked)
    for name in files or [STDIN]:
        _explain(name, evidence, summary)
    if not summary.total:
        why = [f"{at['file']}:{at['line']}: {at['reason']}." for at in summary.unreadable_lines]
        message = f"No response could be read. {next(iter(why), 'The transcript holds none.')}"
        raise BadInput(message, WHAT_IT_READS, code="no-responses")
    output.report(summary.as_json(), lambda: _show_batch(summary), as_json=as_json)
    return Exit.DONE if summary.passed else Exit.PROBLEM_FOUND


def _at_a_prompt() -> bool:
    return sys.stdin is None or sys.stdin.isatty()


def _has_input() -> bool:
    """Whether responses come on standard input, which cron, CI and agents leave empty or silent."""
    if _at_a_prompt():
        return False
    if stdin_has_data():
        return True
    output.note("Nothing came on standard input, so this is the server's record.")
    return False


def _gather(server: str | None, max_model_len: str | None, request: str | None) -> OutsideEvidence:
    evidence = OutsideEvidence()
    if server is not None:
        from modelctl.servers.responses.history import evidence_from

        evidence = evidence_from(server)
    if max_model_len is not None:
        settings = replace(evidence.server, context=_tokens(max_model_len))
        evidence = replace(evidence, server=settings)
    if request is not None:
        with open_text(request) as file:
            evidence = replace(evidence, requests=read_requests(request, file))
    return evidence


def _tokens(word: str) -> int:
    with suppress(ValueError, OverflowError):
        if (tokens := scaled_int(word)) > 0:
            return tokens
    raise BadInput(f"--max-model-len takes a number of tokens, such as 32768, not {word!r}.")


def _explain(name: str, evidence: OutsideEvidence, summary: Summary) -> None:
    if name == STDIN or not Path(name).is_dir():
        explain_all("stdin" if name == STDIN else name, responses_in(name), evidence, summary)
        return
    paths = files_in(Path(name))
    others = {path: None for path in paths if holds_something_else(path)}
    if len(others) == len(paths):
        summary.add_unreadable(name, 1, "no file in this folder holds a response")
    elif others:
        some = ", ".join(quoted(str(path.relative_to(name))) for path in list(others)[:SHOWN])
        more = " and others" if len(others) > SHOWN else ""
        summary.notes[f"Passed over, for holding no responses: {some}{more}."] = None
    for path in paths:
        if path not in others:
            _explain(str(path), evidence, summary)


# The client of a rejected request saw an error, and one that scored a prompt got all it asked for.
_AS_ENDING = {record.REJECTED: Ending.ERROR, record.SCORED: Ending.EOS}


def _explain_record(
    server: str | None, since: str | None, *, all_settings: bool, as_json: bool
) -> Exit:
    """Summarise how the responses in a server's own record ended."""
    from modelctl.servers.responses.history import read_history
    from modelctl.servers.responses.tally import EMPTY_AFTER_BUDGET, RowTally

    history = read_history(server, parse_time(since), all_settings=all_settings)
    tally = RowTally()
    tally.add(history.rows)
    endings = Counter(_AS_ENDING.get(each) or Ending(each) for each in tally.outcomes.elements())
    flags = {
        ChoiceFlag.NO_ANSWER: tally.ended_while_thinking + tally.faults[EMPTY_AFTER_BUDGET],
        ChoiceFlag.STOP_IN_REASONING: tally.faults[ChoiceFlag.STOP_IN_REASONING],
        ChoiceFlag.BUDGET_REACHED: tally.ended_by_budget,
    }
    summary = Summary(keep=0, endings=endings, flags=+Counter(flags), unfit=tally.problems)
    notes = list(history.notes)
    if tally.unfit_for_being_empty:
        empty = counted(tally.unfit_for_being_empty, "response")
        why = "No response has an answer" if tally.all_empty else "A budget ended their thinking"
        notes.append(f"The answer was empty in {empty}. {why}.")
    if tally.scored:
        notes.append(f"eos includes {counted(tally.scored, 'request')} that only scored a prompt.")
    reasons = [
        (reason, count, *rejections.explained(reason, history.name))
        for reason, count in tally.rejections.most_common()
    ]
    result = summary.as_json() | {
        "server": history.name,
        "abandoned": tally.outcomes[record.ABANDONED],
        "rejected": tally.rejected,
        "rejections": [
            dict(zip(("reason", "count", "cause", "fix"), each, strict=True)) for each in reasons
        ],
        **tally.thinking_counts,
        "notes": notes,
    }

    def render() -> None:
        output.say(f"{counted(summary.total, 'request')} to {history.name}")
        only_rejections = endings[Ending.ERROR] == tally.rejected
        fixes = {**FIXES, Ending.ERROR: "Rejected, as below."} if only_rejections else FIXES
        _show_counts(endings, {}, fixes)
        for _, count, cause, fix in reasons:
            output.say(f"{count:,} rejected: {cause[0].lower()}{cause[1:]}.\n  {fix}")
        for warning in summary.warnings:
            output.warn(warning)
        for note in notes:
            output.note(note)
        if tally.with_thinking:
            output.say(
                f"{tally.ended_while_thinking:,} ended while thinking, "
                f"and a budget ended the thinking of {tally.ended_by_budget:,}."
            )

    output.report(result, render, as_json=as_json)
    return Exit.PROBLEM_FOUND if tally.problems else Exit.DONE


def _show_batch(summary: Summary) -> None:
    if summary.total > 1:
        output.say(counted(summary.total, "response"))
        _show_counts(summary.endings, summary.flags, {})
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


def _show_counts(
    endings: Counter[Ending], flags: Mapping[ChoiceFlag, int], fixes: Mapping[Ending, str]
) -> None:
    total = endings.total()
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    table.add_column(justify="right", no_wrap=True)
    table.add_column(justify="right", no_wrap=True)
    table.add_column()
    for ending, count in endings.most_common():
        table.add_row(_ending(ending), f"{count:,}", share(count, total), fixes.get(ending, ""))
    for flag, count in Counter(flags).most_common():
        table.add_row(Text("flagged ") + _flag(flag), f"{count:,}", share(count, total))
    output.console().print(Padding.indent(table, 2))


def _show_choice(explained: ExplainedChoice, *, located: bool) -> None:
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


def _location(explained: ExplainedChoice) -> str:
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


def _flag(flag: ChoiceFlag) -> Text:
    return Text(flag, "red" if flag in SPOILING else "yellow")
