"""The other servers that are running on this machine."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

from modelctl.errors import ModelctlError
from modelctl.servers import locks
from modelctl.servers.definition import store
from modelctl.servers.definition.launch import Launch
from modelctl.servers.live.instance import Instance
from modelctl.servers.live.status import observe
from modelctl.servers.locks import Progress


def present(*, besides: Collection[str | None]) -> Iterator[Launch]:
    """Yield the launch of each server that is loading or serving."""
    for name in store.names():
        with suppress(ModelctlError):  # one damaged record must not block every other server
            if name not in besides and (instance := Instance.of(name)):
                yield instance.launch


def on_gpus(gpus: Collection[str], *, besides: Collection[str | None]) -> list[Launch]:
    return [launch for launch in present(besides=besides) if set(launch.gpus) & set(gpus)]


def loading_on(gpus: Collection[str], *, besides: Collection[str | None]) -> list[str]:
    """Name the servers still loading on these GPUs. Two loads at once mismeasure each other."""
    names = [launch.name for launch in on_gpus(gpus, besides=besides)]
    return [name for name in names if observe(name).state == "starting"]


@contextmanager
def turn_to_load(launch: Launch, progress: Progress) -> Iterator[None]:
    """Wait for the turn to load, and hold it while the caller makes the process known."""
    while True:
        with locks.loading():
            loading = loading_on(launch.gpus, besides=[launch.name])
            if not loading:
                yield
                return
        pause_for(loading[0], progress)


def pause_for(name: str, progress: Progress) -> None:
    progress(f"Waiting for {name}, which is loading on the same GPU")
    time.sleep(0.5)
