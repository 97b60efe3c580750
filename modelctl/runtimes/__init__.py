"""What differs between vLLM and SGLang: flags, routes, metric names and log lines."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from modelctl.runtimes.base import Runtime

RUNTIMES = ("vllm", "sglang")


def runtime_named(name: str) -> "Runtime":
    runtime: Runtime = import_module(f"modelctl.runtimes.{name}.runtime").RUNTIME
    return runtime
