import pytest

from modelctl.runtimes.logs import first_failure, phase_reached
from modelctl.runtimes.vllm.runtime import RUNTIME

ENGINE = "\x1b[0;36m(EngineCore pid=7)\x1b[0;0m ERROR 01-02 03:04:05 [core.py:9] "
LAST_TRACEBACK = "(APIServer pid=1) RuntimeError: Engine core initialization failed."


def failure_in(*errors):
    lines = [
        "(APIServer pid=1) WARNING 01-02 03:04:05 [a.py:1] ImportError: an optional module",
        ENGINE + "Traceback (most recent call last):",
        ENGINE + "    raise ValueError(",
        *(ENGINE + error for error in errors),
        LAST_TRACEBACK,
    ]
    return first_failure("\n".join(lines), RUNTIME.failures, "q")


def test_the_first_error_is_the_cause():
    assert failure_in("KeyError: 'lm_head'") == ("runtime-error", "KeyError: 'lm_head'", None)


def test_a_validation_error_keeps_its_reason():
    failure = failure_in("x.ValidationError: 1 validation error for A", "  Too odd. [type=v]")
    assert failure.message.endswith("for A Too odd.")


@pytest.mark.parametrize(
    ("error", "code", "fix"),
    [
        ("torch.OutOfMemoryError: CUDA out of memory.", "out-of-memory", "plan-memory q"),
        ("ValueError: No available memory for the cache blocks.", "out-of-memory", "plan-memory"),
        (
            "ValueError: (9 GiB KV cache is needed), the estimated maximum model length is 9104.",
            "context-too-long",
            "restart q --max-model-len 9104",
        ),
        (
            "ValueError: (3/80 GiB) on startup is less than desired GPU memory utilization",
            "gpu-in-use",
            "--gpus",
        ),
        (
            "ValueError: max_num_seqs (1024) exceeds available Mamba cache blocks (512).",
            "too-many-sequences",
            "--max-num-seqs 512",
        ),
        ("FileNotFoundError: No such file or directory: 'ninja'", "missing-ninja", "ninja"),
        ("RuntimeError: Could not find nvcc and default cuda_home", "missing-nvcc", "CUDA_HOME"),
        ("huggingface_hub.errors.GatedRepoError: 401", "gated-model", "HF_TOKEN"),
        ("vllm: error: unrecognized arguments: --odd 1", "unknown-flag", "--unset=--odd"),
        ("KeyError: 'invalid tool call parser: x", "unknown-parser", "--tool-call-parser"),
    ],
)
def test_known_failures_come_with_their_fix(error, code, fix):
    failure = failure_in(error)
    assert failure.code == code
    assert fix in failure.hint
    assert error in failure.message


def test_a_lost_port_is_the_servers_only_in_the_process_that_serves():
    error = "OSError: [Errno 98] Address already in use"
    failure = first_failure(f"(APIServer pid=1) {error}", RUNTIME.failures, "q")
    assert (failure.code, "--port" in failure.hint, error in failure.message) == (
        "port-taken",
        True,
        True,
    )
    assert failure_in(error).hint is None


def test_uvicorns_own_error_line_counts():
    log = "[2026-01-02 03:04:05] ERROR:    [Errno 98] error while attempting to bind"
    assert "Errno 98" in first_failure(log, (), "q").message


def test_a_log_with_no_error_names_none():
    assert first_failure("INFO:     GET /health 200\n", RUNTIME.failures, "q") is None


def test_phases_follow_the_log():
    log, seen = "", []
    for line in [
        "version 0.35.0",
        "Loading model from scratch...",
        "Loading safetensors checkpoint shards:   0%",
        "Using cache directory: /c for vLLM's torch.compile",
        "torch.compile took 31.20 s in total",
    ]:
        log += f"{line}\n"
        seen.append(phase_reached(log, RUNTIME.phases))
    assert seen == [None, "download", "load", "compile", "warm-up"]
