from typing import Annotated

import typer

from modelctl.cli import options, output, status_view
from modelctl.cli.router_view import RouterView
from modelctl.errors import BadInput
from modelctl.servers.definition import store
from modelctl.servers.live.status import Depth, observe, observe_all


def command(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="One server. By default, all of them.")
    ] = None,
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Keep a live view on the screen until Ctrl-C.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Show state, load and memory. It exits 0 whatever the state: scripts read --json."""
    names = store.names() if name is None else [store.resolve_name(name)]
    if watch:
        if as_json:
            raise BadInput("--watch draws a screen, so it cannot go with --json.")
        from modelctl.cli.status_watch import watch_servers

        return watch_servers(None if name is None else names[0])

    # A lone server that cannot be inspected is an error. One of several is shown as failed.
    statuses = [observe(names[0], Depth.ENGINE)] if len(names) == 1 else observe_all(names)
    router = RouterView.now()
    described = [status_view.as_json(each) | router.server_json(each.name) for each in statuses]
    shown = {"servers": described} if name is None else described[0]
    result = {**shown, "router": router.as_json() if router.running else None}
    return output.report(result, lambda: status_view.show(statuses, router), as_json=as_json)
