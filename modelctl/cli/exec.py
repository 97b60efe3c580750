import json
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Annotated

import typer

from modelctl.cli.exec_child import run_harness
from modelctl.cli.exec_view import EarlyWarning, show_report
from modelctl.errors import BadInput, NotReady
from modelctl.router import catalog, presence
from modelctl.servers.definition import store
from modelctl.servers.responses.harness import Harness
from modelctl.servers.responses.relay import relaying
from modelctl.servers.responses.run_report import judge_run
from modelctl.servers.responses.runs import Destination, Run, direct_run, routed_run

EXAMPLE = "modelctl exec qwen -- inspect eval gsm8k.py --model openai/Qwen/Qwen3-8B"


def command(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME] -- COMMAND...",
            help="The server, unless there is only one, and the harness to run against it.",
        ),
    ] = None,
    tolerate: Annotated[
        str | None,
        typer.Option(metavar="SHARE", help="Allow this share of unfit responses: 0.01 or 1%."),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the summary as JSON.")
    ] = None,
    router: Annotated[
        bool,
        typer.Option("--router", help="Go through the router, as for a server that is on demand."),
    ] = False,
) -> int:
    """Run an evaluation harness against a server, and judge that run's responses alone.

    The command gets OPENAI_BASE_URL and Anthropic's equivalent, and {url} in an argument becomes
    the base URL. It keeps your own keys for a grader, and never gets the server's.
    Options go before the --.

    Exits with the command's status if it failed, or else with 7 if a response was cut, lost or
    rejected, ended while thinking or was left empty by a budget, or if every answer was empty.
    """
    name, argv = _split(words or [])
    tolerated = _share(tolerate or "0")
    if report:  # An earlier pass must not outlive this run, nor a wrong path be found after it.
        _save(report, "")
    with _open_run(store.resolve_name(name), router=router) as run:
        harness = Harness(argv, run.destination.lasting_keys)
        with relaying(run, harness) as url:
            status = run_harness(harness.argv(url), harness.environ(url), EarlyWarning(run).check)
        judged = judge_run(run, status, tolerated)
    show_report(judged)
    if report:
        _save(report, json.dumps(judged.as_json(), indent=2) + "\n")
    return judged.exit


def _open_run(name: str, *, router: bool) -> AbstractContextManager[Run]:
    address = presence.address()
    if address is None and router:
        raise NotReady("The router is not running.", "modelctl router start")
    entries = catalog.read_all()
    entry = entries.get(name)
    if router and entry is None:
        raise NotReady(f"The router does not serve {name}.", f"modelctl status {name}")
    url, routers_key = address or (None, None)
    own_keys = entry.keys if entry else []
    keys = frozenset(filter(None, [*own_keys, routers_key]))
    if not (url and entry and (router or entry.on_demand)):
        return direct_run(name, frozenset([name, *(entry.models if entry else [])]), keys)
    models = frozenset(model for each in entries.values() for model in (each.name, *each.models))
    # The server's own key opens less than the router's does.
    key = next(iter(own_keys), routers_key)
    return routed_run(store.load(name), Destination(url, key, models, keys))


def _split(words: list[str]) -> tuple[str | None, list[str]]:
    match words:
        case ["--", program, *arguments] if program:
            return None, [program, *arguments]
        case [name, "--", program, *arguments] if program:
            return name, [program, *arguments]
    raise BadInput("exec needs a command, after --.", f"For example: {EXAMPLE}", code="usage")


def _share(word: str) -> float:
    with suppress(ValueError):
        share = float(f"{word[:-1].strip()}e-2" if word.endswith("%") else word)
        if 0 <= share <= 1:
            return share
    raise BadInput(f"--tolerate takes a share, such as 0.01 or 1%, not {word!r}.", code="usage")


def _save(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}.") from None
