"""Most of a start is importing vLLM, once per process. Without CUDA, once in all is enough."""

import gc
import os
import socket
import sys
from contextlib import suppress
from functools import cache


def collect_garbage_rarely() -> None:
    """Imports make millions of objects that last, which Python would search again and again."""
    gc.set_threshold(5_000_000)


def hide_gpu_libraries() -> None:
    """vLLM and xgrammar import these if they can, which takes seconds, for types of a GPU's."""
    for name in ("b12x", "ml_dtypes"):
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]


def inspect_models_in_process() -> None:
    """vLLM imports a model's class in a fresh Python, to keep CUDA out of the API server."""
    from vllm.model_executor.models import registry

    registry._run_in_subprocess = lambda inspect: inspect()


def fork_children() -> None:
    os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "fork"
    _register_fork_hooks()


@cache
def _register_fork_hooks() -> None:
    # Freezing spares the collections that vLLM asks for from searching all that it has imported.
    os.register_at_fork(before=gc.freeze, after_in_child=_release_ports)


def _release_ports() -> None:
    """A spawned engine would not hold the API server's port, so a forked one must not either."""
    nothing = os.open(os.devnull, os.O_RDONLY)
    for descriptor in map(int, os.listdir("/proc/self/fd")):  # noqa: PTH208
        if _is_network_socket(descriptor):
            # Not closed: the socket object that was inherited with it will close this number.
            os.dup2(nothing, descriptor)
    os.close(nothing)


def _is_network_socket(descriptor: int) -> bool:
    with suppress(OSError):
        borrowed = socket.socket(fileno=descriptor)
        borrowed.detach()
        return borrowed.family in (socket.AF_INET, socket.AF_INET6)
    return False
