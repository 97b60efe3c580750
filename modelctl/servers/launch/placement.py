"""Which GPUs a server runs on, and the memory plan for it there."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from modelctl.errors import BadInput
from modelctl.memory.gpus import Gpu, visible_gpus
from modelctl.memory.plan import Plan
from modelctl.servers.live import neighbours
from modelctl.servers.live.instance import pids_of
from modelctl.servers.locks import Progress
from modelctl.wording import counted


@dataclass(frozen=True)
class Request:
    count: int
    named: Sequence[int | str] | None
    environ: Mapping[str, str]
    leaving: Collection[str]
    """Servers whose memory will be free by then."""

    plan_on: Callable[[list[Gpu]], Plan | None]


def place(request: Request, progress: Progress, *, wait: bool) -> tuple[list[Gpu], Plan | None]:
    """What a neighbour will hold is known only once it has loaded, so wait and then look again."""
    while True:
        gpus, plan = _choose(request)
        uuids = [gpu.uuid for gpu in gpus]
        if not (wait and neighbours.wait_for_turn(uuids, progress, besides=request.leaving)):
            return gpus, plan


def _choose(request: Request) -> tuple[list[Gpu], Plan | None]:
    if request.named is not None:
        gpus = [_one(name) for name in request.named]
        _require(request.count, gpus, "--gpus names")
        return gpus, request.plan_on(gpus[: request.count])
    visible = visible_gpus(request.environ)
    _require(request.count, visible, "this shell can see")
    options = [(gpus, request.plan_on(gpus)) for gpus in _candidates(request, visible)]
    fitting = ((gpus, plan) for gpus, plan in options if not plan or plan.verdict != "does-not-fit")
    return next(fitting, options[0])


def _candidates(request: Request, visible: list[Gpu]) -> list[list[Gpu]]:
    """First the GPUs that no server has, then simply those with the most room."""
    claimed = {u for launch in neighbours.present(besides=request.leaving) for u in launch.gpus}
    freed = {pid for name in request.leaving for pid in pids_of(name)}

    def room(gpu: Gpu) -> int:
        return gpu.free_bytes + sum(held for pid, held in gpu.holders if pid in freed)

    roomiest = sorted(visible, key=room, reverse=True)
    unshared = sorted(roomiest, key=lambda gpu: gpu.uuid in claimed)
    return [sorted(order[: request.count], key=visible.index) for order in (unshared, roomiest)]


def _require(count: int, gpus: list[Gpu], source: str) -> None:
    if len(gpus) < count:
        message = f"The parallel sizes need {counted(count, 'GPU')}, and {source} {len(gpus)}."
        raise BadInput(message, "Lower them, or give more --gpus.", code="too-few-gpus")


def _one(name: int | str) -> Gpu:
    if found := _named([name]):
        return found[0]
    present = ", ".join(f"{gpu.index} ({gpu.name})" for gpu in visible_gpus({}))
    raise BadInput(f"There is no GPU {name}.", f"Choose with --gpus from: {present}")


def _named(names: Sequence[int | str]) -> list[Gpu]:
    return visible_gpus({"CUDA_VISIBLE_DEVICES": ",".join(map(str, names))})
