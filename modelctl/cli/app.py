"""The entry point. Only the verb that was asked for is imported, which keeps every start quick."""

import os
import sys
from importlib import import_module
from typing import Annotated

import typer

from modelctl.cli import output
from modelctl.errors import BadInput, Exit, ModelctlError

VERBS = {
    "Servers": {
        "start": "Plan a server's memory, launch it and wait until it answers.",
        "stop": "Stop a server, unless it is busy.",
        "restart": "Restart a server with changed settings, unless it is busy.",
        "status": "Show state, load and memory.",
        "logs": "Print a server's log.",
        "remove": "Delete a stopped server's file, records and compiled kernels.",
        "enable": "Start a server at boot.",
        "disable": "No longer start a server at boot.",
        "run": "Run a server in the foreground, for a container or a batch job.",
    },
    "Memory and caches": {
        "plan-memory": "Predict whether a model fits, before loading it.",
        "cache": "Show what a server holds, and what clears each part.",
        "clear-cache": "Clear a server's caches when no request would be lost.",
    },
    "Responses": {
        "profiles": "List the thinking-budget profiles, or resolve a request.",
        "explain": "Say why each response ended.",
        "lengths": "Show prompt and output lengths, and recommend a context.",
        "check": "Prove a running server's settings, one layer at a time.",
    },
    "This machine": {
        "doctor": "Check that this machine is ready to serve.",
        "completion": "Print or install shell completion.",
    },
}
SUMMARIES = {verb: summary for panel in VERBS.values() for verb, summary in panel.items()}
TAKE_RUNTIME_FLAGS = {"start", "restart", "plan-memory"}


def main(argv: list[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    try:
        return _dispatch(words)
    except BrokenPipeError:
        # The reader has gone, as with `| head`. Python would flush to it again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Exit.FAILED
    except ModelctlError as error:
        failure = error
    except OSError as error:
        failure = ModelctlError(str(error), code="system")
    output.report_error(failure, as_json="--json" in words)
    return failure.exit


def verb_app(verb: str) -> typer.Typer:
    module = import_module(f"modelctl.cli.{verb.replace('-', '_')}")
    app = typer.Typer(add_completion=False)
    settings = {"ignore_unknown_options": verb in TAKE_RUNTIME_FLAGS}
    app.command(verb, context_settings=settings)(module.command)
    return app


def overview_app() -> typer.Typer:
    app = typer.Typer(add_completion=False)
    app.callback()(_overview)
    for panel, verbs in VERBS.items():
        for verb, summary in verbs.items():
            app.command(verb, help=summary, rich_help_panel=panel)(lambda: None)
    return app


def _dispatch(words: list[str]) -> int:
    words = words[1:] if words[:1] == ["--"] else words
    if words and words[0] in SUMMARIES:
        app, program, rest = verb_app(words[0]), f"modelctl {words[0]}", words[1:]
    else:
        app, program, rest = overview_app(), "modelctl", words or ["--help"]
    try:
        status = typer.main.get_command(app).main(rest, program, standalone_mode=False)
    except typer.TyperException as error:
        raise BadInput(error.format_message(), f"See `{program} --help`.", code="usage") from None
    return int(status or Exit.DONE)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"modelctl {version('modelctl')}")
        raise typer.Exit


def _overview(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Plan, run and guard vLLM servers for reasoning models."""
