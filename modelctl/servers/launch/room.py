"""Whether a stopped server would have room, were some of the running ones to stop."""

from collections.abc import Collection

from modelctl.errors import DoesNotFit, ModelctlError
from modelctl.servers.definition import store
from modelctl.servers.launch.preflight import LaunchOptions, prepare
from modelctl.servers.live import neighbours


def refusal_without(name: str, leaving: Collection[str]) -> ModelctlError | None:
    """Why `name` should not start once `leaving` have stopped. An invalid launch raises.

    This is the verdict of `start`, except that a server is not squeezed below its share while
    another on-demand server could make way.
    """
    options = LaunchOptions(supervisor="", dry_run=True, evicted=tuple(leaving))
    prepared = prepare(store.load(name), options, lambda _: None)
    if prepared.refusal or not (prepared.plan and prepared.plan.squeezed):
        return prepared.refusal
    staying = neighbours.on_gpus(prepared.launch.gpus, besides=[name, *leaving])
    if sleepers := [launch.name for launch in staying if store.load(launch.name).on_demand]:
        return DoesNotFit(f"{name}'s share of the GPU is not free beside {', '.join(sleepers)}.")
    return None


def require_launchable(name: str, leaving: Collection[str]) -> None:
    """Make the slow checks, such as the runtime's import, before `leaving` are stopped for it."""
    options = LaunchOptions(supervisor="", dry_run=True, evicted=tuple(leaving), evicting=True)
    prepare(store.load(name), options, lambda _: None)
