"""Describe how a launch is spread over pipeline stages, GPUs and nodes."""

from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from modelctl.errors import BadInput
from modelctl.memory.fields import FlagFields

MOST_WORKERS = 1024


class Indivisible(BadInput):
    """The model or the workers cannot be divided as the parallel sizes ask."""

    code = "bad-parallel-size"


class Sharding(NamedTuple):
    """How a layer is spread over GPUs. The default is a whole layer."""

    tensor: int = 1
    data: int = 1
    whole_experts: bool = False
    spare_experts: int = 0
    """The copies that load balancing adds."""

    def share(self, count: int, what: str) -> int:
        if count % self.tensor:
            sizes = ", ".join(str(size) for size in range(1, 17) if count % size == 0)
            raise Indivisible(
                f"A tensor parallel size of {self.tensor} does not divide the model's "
                f"{count:,} {what}.",
                f"Sizes that do: {sizes}. --pipeline-parallel-size takes any number of GPUs.",
            )
        return count // self.tensor

    def share_or_copy(self, count: int, what: str) -> int:
        """Divide heads among the GPUs. With more GPUs than heads, each keeps a copy of one."""
        return 1 if self.tensor % count == 0 else self.share(count, what)


class ParallelSizes(NamedTuple):
    tensor: int
    pipeline: int
    data: int
    context: int
    """How many of the tensor parallel GPUs divide each request's cache between them."""
    local_workers: int
    """The workers on this node, one to a GPU."""

    @property
    def workers(self) -> int:
        return self.tensor * self.pipeline * self.data

    def stage_of(self, worker: int) -> int:
        return worker // self.tensor % self.pipeline

    def stages(self, layer_count: int) -> list[range]:
        """Deal the layers to stages. The last holds the output head, so it gets no spare one."""
        if self.pipeline > layer_count:
            raise Indivisible(
                f"{self.pipeline} pipeline stages are more than the model's {layer_count} layers.",
                "Lower --pipeline-parallel-size.",
            )
        each, spare = divmod(layer_count, self.pipeline)
        last = self.pipeline - 1
        sizes = [each + (last - spare <= stage < last) for stage in range(self.pipeline)]
        return [range(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


def read_parallel(values: Mapping[str, Any]) -> ParallelSizes:
    flags = FlagFields(values)
    tensor, pipeline, data, context = (
        flags.count(f"{kind}-parallel-size", default=1, most=MOST_WORKERS)
        for kind in ("tensor", "pipeline", "data", "decode-context")
    )
    workers, nodes = tensor * pipeline * data, flags.count("nnodes", default=1)
    if workers > MOST_WORKERS:
        raise Indivisible(f"The parallel sizes multiply to {workers:,} GPUs.", "Lower them.")
    if tensor % context:
        raise Indivisible(
            f"--decode-context-parallel-size {context} does not divide the tensor parallel size "
            f"of {tensor}.",
            "It reuses the tensor parallel GPUs, so choose a divisor of their number.",
        )
    if workers % nodes:
        raise Indivisible(
            f"--nnodes {nodes} does not divide the launch's {workers} workers.",
            "The parallel sizes must multiply to the GPUs of all the nodes together.",
        )
    local = workers // nodes
    if nodes == 1 and flags.has("data-parallel-size-local"):
        local = tensor * pipeline * flags.count_or_zero("data-parallel-size-local", most=data)
    elif nodes == 1 and flags.has("data-parallel-rank"):
        local = tensor * pipeline
    if "ray" in (values.get("distributed-executor-backend"), values.get("data-parallel-backend")):
        local = 1  # Ray places the rest wherever the cluster has room.
    return ParallelSizes(tensor, pipeline, data, context, local)
