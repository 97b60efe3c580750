from functools import partial

from modelctl.cli import options
from modelctl.cli.install import offering
from modelctl.cli.names import server_named
from modelctl.cli.narration import Narrator, drain_options
from modelctl.servers.operations import starting


def command(
    name: options.Name = None,
    wait: options.Wait = False,
    timeout: options.Timeout = None,
    force: options.Force = False,
    yes: options.Yes = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
) -> None:
    """Return a server to the last launch that served, unless it is busy.

    Its file goes back too, but its API key stays. A second rollback undoes the first.
    """
    name, drain = server_named(name, "rollback NAME"), drain_options(force, wait, timeout, dry_run)
    with Narrator(as_json, dry_run).narrating() as narrator:
        outcome = offering(partial(starting.roll_back, name, narrator, drain), narrator, yes=yes)
    narrator.report_start(outcome)
