"""What vLLM's log shows: its known failures with what mends each, and its memory figures."""

import re
from typing import NamedTuple

from modelctl.runtimes.logs import KnownFailure
from modelctl.runtimes.logs.common_failures import COMMON_FAILURES, UNKNOWN_WEIGHT

_PLAN = "See which changes make it fit: modelctl plan-memory {name}"

FAILURES = (
    KnownFailure(
        "gpu-in-use",
        r"on startup is less than desired GPU memory utilization",
        "Another process holds GPU memory that vLLM asked for.",
        "Wait for it, or pass other --gpus or a lower --gpu-memory-utilization.",
    ),
    KnownFailure(
        "gpu-in-use",
        r"Error in memory profiling",
        "Another process freed GPU memory while vLLM was measuring it.",
        "Try again: modelctl start {name}",
    ),
    KnownFailure(
        "context-too-long",
        r"estimated maximum model length is (?P<longest>\d+)",
        "One request of the full context does not fit in the KV cache.",
        "Use the longest that fits: modelctl restart {name} --max-model-len {longest}",
    ),
    KnownFailure(
        "context-too-long",
        r"KV cache is needed",
        "One request of the full context does not fit in the KV cache.",
        _PLAN,
    ),
    KnownFailure(
        "context-too-long",
        r"greater than the derived max_model_len \(\w+=(?P<longest>\d+)",
        "The context is longer than this model supports.",
        "Use the model's own: modelctl restart {name} --max-model-len {longest}",
    ),
    KnownFailure(
        "too-many-sequences",
        r"exceeds available Mamba cache blocks \((?P<blocks>\d+)\)",
        "Each sequence of a recurrent model needs a cache block, and there are too few.",
        "modelctl restart {name} --max-num-seqs {blocks}",
    ),
    KnownFailure(
        "out-of-memory",
        r"No available memory for the cache blocks|Cannot auto-fit max_model_len"
        r"|leaving none for the KV cache|is less than requested memory for kv"
        r"|less than desired CPU memory utilization",
        "No memory is left for the KV cache.",
        _PLAN,
    ),
    KnownFailure(
        "out-of-memory",
        r"(CUDA|HIP)( error:)? out of memory|torch\.(cuda\.)?OutOfMemoryError",
        "The GPU ran out of memory.",
        _PLAN,
    ),
    KnownFailure(
        "missing-ninja",
        r"No such file or directory: '[^']*ninja'|Ninja is required",
        "vLLM compiles kernels at start-up, and cannot find `ninja`.",
        "Install ninja into vLLM's environment. See: modelctl doctor",
    ),
    KnownFailure(
        "missing-nvcc",
        r"Could not find nvcc|No such file or directory: '[^']*nvcc'|nvcc: (command )?not found",
        "vLLM compiles kernels at start-up, and cannot find `nvcc`.",
        "Pass --env CUDA_HOME=FOLDER for a CUDA toolkit. See: modelctl doctor",
    ),
    KnownFailure(
        "unknown-flag",
        r"unrecognized arguments: (?P<flag>\S+)",
        "This vLLM has no flag {flag}.",
        "modelctl restart {name} --unset={flag}",
    ),
    KnownFailure(
        "unknown-parser",
        r"invalid tool call parser",
        "This vLLM has no such tool-call parser.",
        "Choose one of those listed: modelctl restart {name} --tool-call-parser PARSER",
    ),
    KnownFailure(
        "unknown-parser",
        r"invalid reasoning parser|Reasoning parser '.*' not found",
        "This vLLM has no such reasoning parser.",
        "Let modelctl choose it: modelctl restart {name} --unset reasoning-parser",
        lambda launch: "reasoning-parser" in launch.flags,
    ),
    KnownFailure(
        "missing-kernel",
        r"'_OpNamespace' '_\w+' object has no attribute",
        "The model needs a compiled kernel that is not there. The emulator has none.",
        "Under --emulate, rehearse with a small dense model that is not quantised.",
        lambda launch: launch.emulated,
    ),
    KnownFailure(
        "missing-kernel",
        r"'_OpNamespace' '_\w+' object has no attribute|No module named 'vllm\._C"
        r"|vllm/_\w+\.abi3\.so: undefined symbol",
        "vLLM's compiled kernels did not load, or lack this one.",
        "Install vLLM afresh, with the PyTorch and CUDA that it was built for.",
        lambda launch: not launch.emulated,
    ),
    KnownFailure(
        "no-gpu",
        r"Failed to infer device type|No CUDA GPUs are available",
        "vLLM found no GPU.",
        "Run `modelctl doctor`, or use the CPU: modelctl restart {name} --emulate",
        lambda launch: not launch.emulated,
    ),
    KnownFailure(
        "unknown-architecture",
        r"is not a registered model in the Transformers library|are not supported for now",
        "This vLLM does not know the model's architecture, which may be newer than it.",
        "Try a newer vLLM: modelctl restart {name} --executable PATH",
    ),
    KnownFailure(
        "checkpoint-mismatch",
        r"There is no module or parameter named|weights were not initialized from checkpoint"
        rf"|{UNKNOWN_WEIGHT}",
        "The checkpoint's weights do not match this vLLM's code for the model.",
        "Upgrade vLLM, or check that it supports the checkpoint's format and quantisation.",
    ),
    *COMMON_FAILURES,
    KnownFailure(
        "worker-died",
        r"(Worker proc|RayWorkerProc) .* died unexpectedly",
        "One of its workers died.",
        "Read `modelctl logs {name}` from there up, and look for OOM or Xid in `journalctl -k`.",
    ),
    KnownFailure(
        "engine-died",
        r"EngineDeadError: EngineCore encountered an issue|Engine core proc \S+ died"
        r"|Engine core initialization failed.*proc\(s\): \{\}",
        "The engine ended with no error of its own, as when the host runs out of RAM.",
        "Look for the OOM killer or a crash in the kernel's log: journalctl -k",
    ),
)

GIB = 2**30
_SIZE = r"(-?\d{1,6}(?:\.\d+)?) GiB"
_CAPACITY = re.compile(
    r"KV cache size: ([\d,]{1,20}) tokens.{0,300}?"
    r"Maximum concurrency for ([\d,]{1,20}) tokens per request: (\d{1,9}\.\d+)x",
    re.DOTALL,
)


class LoggedMemory(NamedTuple):
    """The figures of one start. With several workers, each is from the one with least room."""

    weights: int | None
    profiled_cache: int | None
    """Provisional, if the cache is measured again after warm-up."""
    measured_cache: int | None
    requests: dict[int, float]
    """How many full-length requests the cache holds, by that length."""
    compiled: bool | None
    """None if the log shows neither a compile nor a load from the compile cache."""


def read_memory(log: str) -> LoggedMemory:
    def sizes(pattern: str) -> list[int]:
        return [int(float(gib) * GIB) for gib in re.findall(pattern, log)]

    requests: dict[int, float] = {}
    for found in _CAPACITY.findall(log):
        tokens, context, rounded = (float(number.replace(",", "") or 0) for number in found)
        # Older releases understate the tokens of a hybrid. Otherwise they are the finer figure.
        exact = tokens / context if context and abs(tokens / context - rounded) < 0.006 else rounded
        requests[int(context)] = min(exact, requests.get(int(context), exact))
    compiled = "Compiling a graph for" in log
    return LoggedMemory(
        weights=max(sizes(f"Model loading took {_SIZE}"), default=None),
        profiled_cache=min(sizes(f"Available KV cache memory: {_SIZE}"), default=None),
        measured_cache=min(sizes(rf"KV cache blocks \({_SIZE}\) fit within"), default=None),
        requests=requests,
        compiled=compiled if compiled or "Directly load" in log else None,
    )
