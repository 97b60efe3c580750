"""The entry point. Only the verb that was asked for is imported, which keeps every start quick."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperCommand

from modelctl import paths
from modelctl.cli import output
from modelctl.errors import BadInput, Exit, ModelctlError
from modelctl.wording import did_you_mean

VERBS = {
    "Using a model": {
        "chat": "Talk to a model, starting it first if need be.",
        "launch": "Run a coding agent on a server's model, or print a client's settings.",
    },
    "Servers": {
        "start": "Plan a server's memory, launch it and wait until it answers.",
        "add": "Check a server and save it, without launching it.",
        "import": "Write a server's file from a Compose file, a unit or a script.",
        "stop": "Stop a server, unless it is busy.",
        "restart": "Restart a server with changed settings, unless it is busy.",
        "rollback": "Return a server to the last launch that served, unless it is busy.",
        "status": "Show state, load and memory.",
        "logs": "Print a server's log.",
        "remove": "Delete a stopped server's file, records and compiled kernels.",
        "enable": "Start a server at boot.",
        "disable": "No longer start a server at boot.",
        "run": "Run a server in the foreground, for a container or a batch job.",
        "alias": "Give a server another name and preset fields, or pool several.",
        "router": "Serve every server at one address, and wake them on demand.",
        "usage": "Show requests and tokens by key, server or day.",
        "keys": "Give people their own keys to the router, with limits.",
    },
    "Models, memory and caches": {
        "pull": "Download the files that a model or a server will load.",
        "models": "List the models on the disk, or delete one.",
        "plan-memory": "Predict whether a model fits, before loading it.",
        "cache": "Show what a server holds, and what clears each part.",
        "clear-cache": "Clear a server's caches when no request would be lost.",
    },
    "Responses": {
        "profiles": "List the thinking-budget profiles, or resolve a request.",
        "exec": "Run an evaluation harness, and judge the responses that it got.",
        "explain": "Say why each response ended.",
        "lengths": "Show how long prompts and outputs are, and recommend a context.",
        "tune": "Find the smallest thinking budget that keeps your accuracy.",
        "check": "Prove a running server's settings, one layer at a time.",
        "bench": "Measure a running server's speed at rising numbers of users.",
    },
    "This machine": {
        "install": "Install vLLM in a folder of modelctl's own, or list or remove such installs.",
        "doctor": "Check that this machine is ready to serve.",
        "completion": "Print or install shell completion.",
    },
}
SUMMARIES = {verb: summary for panel in VERBS.values() for verb, summary in panel.items()}
TAKE_RUNTIME_FLAGS = {"chat", "start", "add", "restart", "plan-memory", "pull"}
INTERRUPTED = 130


class VerbCommand(TyperCommand):
    """A verb's Typer command, with our help page and a warning for repeated options."""

    def get_help(self, ctx: object) -> str:
        from modelctl.cli.help import verb_help

        return verb_help(self)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Warn of a repeated option, since Typer keeps the last and says nothing."""
        if self.name in TAKE_RUNTIME_FLAGS:
            given = self.make_parser(ctx).parse_args(list(args))[2]
            for option in dict.fromkeys(given):
                if given.count(option) > 1 and not option.multiple:
                    output.warn(f"{option.opts[0]} is given twice, and the last is used.")
        return super().parse_args(ctx, args)


def main(argv: list[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    atexit.register(gc.freeze)  # collecting garbage on the way out is a fifth of a quick command
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr is, for any locale
    try:
        return int(_dispatch(words) or Exit.DONE)
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # The reader has gone, as with `| head`. Python would flush to it again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Exit.FAILED
    except ModelctlError as error:
        failure = error
    except OSError as error:
        failure = ModelctlError(str(error), code="system")
    output.report_error(failure, as_json="--json" in _split(words)[0])
    return failure.exit


def command_of(verb: str) -> TyperCommand:
    app = typer.Typer(add_completion=False)
    settings = {"ignore_unknown_options": verb in TAKE_RUNTIME_FLAGS}
    app.command(verb, cls=VerbCommand, context_settings=settings)(_function_of(verb))
    command = typer.main.get_command(app)
    assert isinstance(command, VerbCommand)
    return command


def _function_of(verb: str) -> Callable[..., Exit | None]:
    module = import_module(f"modelctl.cli.{verb.replace('-', '_')}")
    function: Callable[..., Exit | None] = module.command
    return function


def _dispatch(words: list[str]) -> int | None:
    words = words[1:] if words[:1] == ["--"] else words
    ours, theirs = _split(words)
    # Not Typer's own short option, which it would also find inside vLLM's -dph.
    match ["--help" if word == "-h" else word for word in ours] + theirs:
        case [] | ["--help", *_] | ["help"]:
            from modelctl.cli.help import overview

            output.say(overview(VERBS))
        case ["--version", *_]:
            from importlib.metadata import version

            output.say(f"modelctl {version('modelctl')}")
        case ["help", verb, *_]:
            return _run(verb, ["--help"])
        case [verb, *rest]:
            return _run(verb, rest)
    return Exit.DONE


def _split(words: list[str]) -> tuple[list[str], list[str]]:
    """Set apart what `exec` or `launch` passes on. Typer drops one --, and they need to see one."""
    if words[:1] not in (["exec"], ["launch"]) or "--" not in words:
        return words, []
    at = words.index("--")
    return words[:at], ["--", *words[at:]]


def _protect_older_secrets() -> None:
    """Mark the secrets that an earlier release saved, and hide them from git. It happens once."""
    with suppress(OSError):
        if paths.secrets_dir().is_dir() and not paths.secrets_gitignore().exists():
            from modelctl.router import settings
            from modelctl.servers.definition import store

            for name in store.names():
                store.mark_key(name)
            settings.mark_key()
            store.make_secrets_dir()


def _run(verb: str, words: list[str]) -> int | None:
    if verb not in SUMMARIES:
        hint = did_you_mean(verb, SUMMARIES) or "See `modelctl --help`."
        raise BadInput(f"There is no command {verb!r}.", hint, code="usage")
    if verb != "run" and "--dry-run" not in words:
        _protect_older_secrets()
    if not words or [verb, *words] == ["router", "run"]:
        # With nothing to parse, Typer would still import Pydantic. That doubles a command's
        # start-up time, and a router would hold its megabytes for months.
        return _function_of(verb)(*words)
    try:
        status: int | None = command_of(verb).main(words, f"modelctl {verb}", standalone_mode=False)
    except typer.TyperException as error:
        hint = f"See `modelctl {verb} --help`."
        raise BadInput(error.format_message(), hint, code="usage") from None
    return status
