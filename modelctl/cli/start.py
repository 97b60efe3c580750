from pathlib import Path
from typing import Annotated

import typer

from modelctl.cli import options, output, settings
from modelctl.cli.narration import Narrator, drain_options
from modelctl.errors import BadInput
from modelctl.runtimes import RUNTIMES
from modelctl.servers.definition import store
from modelctl.servers.definition.server import check_name, name_for
from modelctl.servers.operations import replacing, starting
from modelctl.wording import did_you_mean


def command(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="MODEL|NAME [FLAGS]...",
            help="A Hub id, a folder or a saved server, and any flags of `vllm serve`.",
        ),
    ] = None,
    name: Annotated[
        str | None, typer.Option(metavar="NAME", help="By default taken from the model.")
    ] = None,
    port: settings.Port = None,
    profile: settings.Profile = None,
    gpus: settings.Gpus = None,
    env: settings.Env = None,
    unset: settings.Unset = None,
    emulate: settings.Emulate = None,
    executable: settings.Executable = None,
    plain: settings.Plain = None,
    image: settings.Image = None,
    engine: settings.Engine = None,
    mounts: settings.Mounts = None,
    engine_args: settings.EngineArgs = None,
    on_demand: settings.OnDemand = None,
    idle_stop: settings.IdleStop = None,
    runtime: Annotated[
        str | None, typer.Option(metavar="RUNTIME", help="vllm, the default, or sglang.")
    ] = None,
    replace: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Drain this server and take its place, or bring it back."
        ),
    ] = None,
    timeout: options.Timeout = None,
    no_wait: Annotated[
        bool, typer.Option("--no-wait", help="Return at once, without waiting for the load.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Start even if the plan says that it does not fit.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the exact command, and change nothing.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Plan a server's memory, launch it and wait until it answers.

    With MODEL the line describes the server, and is saved. With NAME it changes what is saved.
    """
    if (no_wait and replace) or (timeout is not None and not replace):
        raise BadInput("--timeout goes with --replace, and --no-wait does not.")
    words = words or []
    parser = settings.parser_for(runtime or _pasted_runtime(words), [name, *words[:1]])
    target, flags = parser.parse(words)
    if target is None and name not in store.names():
        settings.require_unswallowed(words, flags)
    name, model = _name_and_model(target, name)
    edits = settings.edits_from(
        flags,
        env,
        unset,
        model=model,
        runtime=parser.name,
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
    request = starting.StartRequest(name, edits)
    try:
        with Narrator(as_json, dry_run).narrating() as narrator:
            if replace:
                drain = drain_options(force, True, timeout, dry_run)
                outcome = replacing.swap(request, store.resolve_name(replace), drain, narrator)
            else:
                outcome = starting.start(
                    request, narrator, force=force, dry_run=dry_run, wait=not no_wait
                )
    except KeyboardInterrupt:
        output.note(f"A load that has begun goes on. See `modelctl status`, or stop {name}.")
        raise
    narrator.report_start(outcome)


def _pasted_runtime(words: list[str]) -> str | None:
    if words[1:3] == ["-m", "sglang.launch_server"]:
        return "sglang"
    program = Path(words[0]).name if words[1:2] == ["serve"] else None
    return program if program in RUNTIMES else None


def _name_and_model(target: str | None, name: str | None) -> tuple[str, str | None]:
    known = store.names()
    if target is None:
        return store.resolve_name(name), None
    if target in known and name in (None, target):
        return target, None
    if "/" not in target and not Path(target).exists() and did_you_mean(target, known):
        store.resolve_name(target)  # a mistyped server, more likely than a model with no owner
    return check_name(name_for(target) if name is None else name), target
