"""The other servers that are running on this machine."""

import time
from collections.abc import Collection, Iterator
from contextlib import suppress

from modelctl.errors import ModelctlError
from modelctl.servers.definition import store
from modelctl.servers.live import record
from modelctl.servers.live.record import Launch
from modelctl.servers.locks import Progress
from modelctl.supervisors.processes import live_process


def running(*, besides: Collection[str | None]) -> Iterator[Launch]:
    for name in store.names():
        with suppress(ModelctlError):  # one damaged record must not block every other server
            if name not in besides and live_process(name) and (launch := record.read(name)):
                yield launch


def on_gpus(gpus: Collection[str], *, besides: Collection[str | None]) -> list[Launch]:
    return [launch for launch in running(besides=besides) if set(launch.gpus) & set(gpus)]


def loading_on(gpus: Collection[str], *, besides: Collection[str | None]) -> list[str]:
    """vLLM sizes its cache from the whole device, so two loads at once mismeasure each other."""
    from modelctl.servers.live.status import is_up

    return [launch.name for launch in on_gpus(gpus, besides=besides) if not is_up(launch)]


def wait_for_turn(
    gpus: Collection[str], progress: Progress, *, besides: Collection[str | None]
) -> bool:
    """Whether there was anything to wait for."""
    waited = False
    while loading := loading_on(gpus, besides=besides):
        progress(f"Waiting for {loading[0]}, which is loading on the same GPU")
        time.sleep(0.5)
        waited = True
    return waited
