import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from modelctl.cli import output
from modelctl.cli.explain_files import (
    STDIN,
    files_in,
    holds_something_else,
    open_text,
    responses_in,
)
from modelctl.cli.explain_view import show_batch
from modelctl.cli.options import Json
from modelctl.cli.period import AllSettings, Since
from modelctl.errors import BadInput, Exit
from modelctl.explain.batch import Evidence, explain_all, read_requests
from modelctl.explain.summary import Summary
from modelctl.explain.values import quoted
from modelctl.runtimes.vllm.flag_table import scaled_int

SHOWN = 10
WHAT_IT_READS = (
    "Give it responses or streams as JSON in UTF-8, or the log of Inspect, EvalScope or "
    "lm-evaluation-harness. For any other harness, use `modelctl exec -- COMMAND`."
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
    and the logs of Inspect, lm-evaluation-harness, EvalScope and vllm bench serve.
    With --since and no file, summarises a server's own record instead.
    Exits 7 if anything was cut, lost or malformed, or ended while still thinking.
    """
    asks_for_record = since is not None or all_settings
    if asks_for_record and (files or request or max_model_len):
        message = (
            "--since and --all-settings read a server's record, so they take no file or limit."
        )
        raise BadInput(message, "Use --server NAME --since TIME on its own.", code="usage")
    at_a_prompt = not files and (sys.stdin is None or sys.stdin.isatty())
    if asks_for_record or (server and at_a_prompt):
        from modelctl.cli.record_view import explain_record

        return explain_record(server, since, all_settings=all_settings, as_json=as_json)
    if at_a_prompt:
        hint = "Name a file, pipe a response in, or use --server NAME --since 1h."
        raise BadInput("There is nothing to explain.", hint, code="usage")

    evidence = _gather(server, max_model_len, request)
    asked = set(evidence.requests) - {None}
    summary = Summary(keep=sys.maxsize if show_all else SHOWN, unanswered=asked)
    for name in files or [STDIN]:
        _explain(name, evidence, summary)
    if not summary.total:
        first = summary.unreadable_lines[0]
        message = f"No response could be read. {first['file']}:{first['line']}: {first['reason']}."
        raise BadInput(message, WHAT_IT_READS, code="no-responses")
    output.report(summary.as_json(), lambda: show_batch(summary), as_json=as_json)
    return Exit.DONE if summary.passed else Exit.PROBLEM_FOUND


def _gather(server: str | None, max_model_len: str | None, request: str | None) -> Evidence:
    evidence = Evidence()
    if server is not None:
        from modelctl.servers.responses.history import evidence_from

        evidence = evidence_from(server)
    if max_model_len is not None:
        evidence = replace(
            evidence, server=replace(evidence.server, context=_tokens(max_model_len))
        )
    if request is not None:
        with open_text(request) as file:
            evidence = replace(evidence, requests=read_requests(request, file))
    return evidence


def _tokens(word: str) -> int:
    with suppress(ValueError, OverflowError):
        if (tokens := scaled_int(word)) > 0:
            return tokens
    raise BadInput(f"--max-model-len takes a number of tokens, such as 32768, not {word!r}.")


def _explain(name: str, evidence: Evidence, summary: Summary) -> None:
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
