from modelctl.cli import options
from modelctl.cli.narration import Narrator, drain_options
from modelctl.cli.status_view import saved_server
from modelctl.servers.definition import store
from modelctl.servers.operations import stopping


def command(
    name: options.Name = None,
    wait: options.Wait = False,
    timeout: options.Timeout = None,
    force: options.Force = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
) -> None:
    """Stop a server, unless it is busy. Its file stays, so `start NAME` brings it back."""
    name = store.resolve_name(name)
    with Narrator(as_json, dry_run).narrating() as narrator:
        found = stopping.stop(name, drain_options(force, wait, timeout, dry_run), narrator)
        if (saved := saved_server(name)) and saved.on_demand:
            narrator.warn(
                f"{name} is on demand, so the next request through the router will wake it. "
                f"To prevent that: modelctl add {name} --no-on-demand"
            )
    if not found.active:
        headline = f"{name} is not running."
    else:
        headline = f"{name} would be stopped." if dry_run else f"Stopped {name}."
    state = found.state if dry_run else "stopped"
    narrator.report(name, headline, state=state, changed=state != found.state)
