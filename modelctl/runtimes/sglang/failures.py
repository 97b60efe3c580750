"""The ways SGLang is known to fail, as its log shows them, and what mends each."""

from modelctl.runtimes.logs import KnownFailure
from modelctl.runtimes.logs.common_failures import COMMON_FAILURES, UNKNOWN_WEIGHT

FAILURES = (
    KnownFailure(
        "gpu-in-use",
        r"The memory capacity is unbalanced",
        "Another process holds memory on some of its GPUs.",
        "Wait for it, or pass other --gpus.",
    ),
    KnownFailure(
        "out-of-memory",
        r"Raise --mem-fraction-static above (?P<least>0\.\d+)",
        "The weights leave no memory for the KV cache.",
        "Pass a --mem-fraction-static above {least}, or spread the model with --tp-size.",
    ),
    KnownFailure(
        "out-of-memory",
        r"leave no GPU memory for the KV cache|Not enough memory\. Please try to increase",
        "No memory is left for the KV cache.",
        "Raise --mem-fraction-static, spread the model with --tp-size, or use a smaller one.",
    ),
    KnownFailure(
        "out-of-memory",
        r"(CUDA|HIP)( error:)? out of memory|torch\.(cuda\.)?OutOfMemoryError",
        "The GPU ran out of memory.",
        "If the weights had loaded, lower --mem-fraction-static. If not, raise --tp-size.",
    ),
    KnownFailure(
        "context-too-long",
        r"greater than the derived context_length \((?P<longest>\d+)\)",
        "The context is longer than this model supports.",
        "Use the model's own: modelctl restart {name} --context-length {longest}",
    ),
    KnownFailure(
        "unenforceable-profile",
        r"--enable-strict-thinking requires|Strict reasoning format requested",
        "This grammar backend cannot limit thinking.",
        "Use --grammar-backend xgrammar, or: modelctl restart {name} --profile open",
    ),
    KnownFailure(
        "missing-ninja",
        r"No such file or directory: '[^']*ninja'|Ninja is required",
        "SGLang compiles kernels at start-up, and cannot find `ninja`.",
        "Install ninja into SGLang's environment.",
    ),
    KnownFailure(
        "missing-nvcc",
        r"Could not find nvcc|No such file or directory: '[^']*nvcc'|nvcc: (command )?not found",
        "SGLang compiles kernels at start-up, and cannot find `nvcc`.",
        "Pass --env CUDA_HOME=FOLDER for a CUDA toolkit.",
    ),
    KnownFailure(
        "unknown-flag",
        r"unrecognized arguments: (?P<flag>--[\w-]+)",
        "This SGLang has no flag {flag}.",
        "modelctl restart {name} --unset={flag}",
    ),
    KnownFailure(
        "unknown-parser",
        r"argument (?P<flag>--(reasoning|tool-call)-parser): invalid choice",
        "This SGLang has no such parser. Its names differ from vLLM's.",
        "Choose one of those listed: modelctl restart {name} {flag} PARSER",
    ),
    KnownFailure(
        "no-gpu",
        r"No accelerator \(|No CUDA GPUs are available",
        "SGLang found no GPU.",
        "Run `modelctl doctor`.",
    ),
    KnownFailure(
        "unknown-architecture",
        r"has no SG[Ll]ang implementation and|are not supported for now",
        "This SGLang does not know the model's architecture, which may be newer than it.",
        "Try a newer SGLang: modelctl restart {name} --executable PATH",
    ),
    KnownFailure(
        "checkpoint-mismatch",
        UNKNOWN_WEIGHT,
        "The checkpoint's weights do not match this SGLang's code for the model.",
        "Upgrade SGLang, or check that it supports the checkpoint's format and quantisation.",
    ),
    *COMMON_FAILURES,
    KnownFailure(
        "worker-died",
        r"scheduler is dead|crashed with exit code",
        "One of its workers died, as when the host runs out of RAM.",
        "Read `modelctl logs {name}` from there up, and look for OOM or Xid in `journalctl -k`.",
    ),
)
