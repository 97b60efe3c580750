from typing import Annotated

import typer

from modelctl.cli import options, settings
from modelctl.cli.narration import Narrator, drain_options
from modelctl.servers.definition import store
from modelctl.servers.operations import replacing


def command(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME] [FLAGS]...", help="The server, and flags of `vllm serve` to change."
        ),
    ] = None,
    unset: settings.Unset = None,
    model: Annotated[str | None, typer.Option(metavar="MODEL", help="Serve another model.")] = None,
    port: settings.Port = None,
    profile: settings.Profile = None,
    gpus: settings.Gpus = None,
    env: settings.Env = None,
    emulate: settings.Emulate = None,
    executable: settings.Executable = None,
    plain: settings.Plain = None,
    image: settings.Image = None,
    engine: settings.Engine = None,
    mounts: settings.Mounts = None,
    engine_args: settings.EngineArgs = None,
    on_demand: settings.OnDemand = None,
    idle_stop: settings.IdleStop = None,
    wait: options.Wait = False,
    timeout: options.Timeout = None,
    force: Annotated[
        bool, typer.Option("--force", help="Go on even if that ends requests, or does not fit.")
    ] = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
) -> None:
    """Restart a server with changed settings, unless it is busy.

    Edits to its file take effect too. If the new launch fails, the old one is brought back.
    """
    words = words or []
    named, flags = settings.parser_for(None, [*words[:1], *store.names()[:1]]).parse(words)
    if named is None:
        settings.require_unswallowed(words, flags)
    name = store.resolve_name(named)
    edits = settings.edits_from(
        flags,
        env,
        unset,
        model=model,
        port=port,
        profile=profile,
        gpus=gpus,
        emulate=emulate,
        executable=executable,
        plain=plain,
        image=image,
        engine=engine,
        mounts=mounts,
        engine_args=engine_args,
        on_demand=on_demand,
        idle_stop=idle_stop,
    )
    drain = drain_options(force, wait, timeout, dry_run)
    with Narrator(as_json, dry_run).narrating() as narrator:
        outcome = replacing.restart(name, edits, drain, narrator)
    narrator.report_start(outcome)
