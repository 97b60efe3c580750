"""What is quoted of a fatal error, and its hint. The logs were written for these tests."""

import pytest

from modelctl.runtimes.logs import first_failure
from tests.runtimes.log_shapes import (
    API,
    CAUSED,
    ENGINE,
    GCC,
    HANDLING,
    WORKER,
    engine_died,
    logged,
    ninja,
    printed,
    raised,
    said,
    working,
)

# A log, what must be said, and what must not.
CASES = {
    "a wheel for another CUDA": (
        raised("ImportError: libcudart.so.12: cannot open shared object file"),
        "built for CUDA 12",
        "afresh, with",
    ),
    "CUDA after a suspend": (
        engine_died(raised("RuntimeError: CUDA unknown error")),
        "nvidia_uvm",
        "root cause",
    ),
    "an architecture that is too new": (
        raised("ValueError: Model architectures ['Wren'] are not supported for now."),
        "newer vLLM",
        "transformers",
    ),
    "weights of another shape of model": (
        engine_died(raised("ValueError: There is no module or parameter named 'ears' in Wren")),
        "checkpoint's format",
        "root cause",
    ),
    "a weight that the loader looks up in vain": (
        engine_died(raised("KeyError: 'layers.0.mlp.experts.w2_weight_scale'")),
        "checkpoint's format",
        "root cause",
    ),
    "a look-up of no weight": (engine_died(raised("KeyError: 'scale'")), "'scale'", "checkpoint"),
    "a vocabulary out of reach": (
        raised("HarmonyError: error downloading or loading vocab file"),
        "TIKTOKEN_ENCODINGS_BASE",
        "gated",
    ),
    "an engine that said nothing": (
        logged(API, raised("EngineDeadError: EngineCore encountered an issue. See stack trace")),
        "journalctl -k",
        "worker",
    ),
    "a worker that died long before": (
        logged(ENGINE, "Worker proc VllmWorker-0 died unexpectedly, shutting down executor.")
        + working(API)
        + logged(ENGINE, raised("TimeoutError: RPC call to sample_tokens timed out.")),
        "One of its workers died",
        "gated",
    ),
    "a worker that died, whatever the timeout is called": (
        logged(ENGINE, "RayWorkerProc rank=[1] died unexpectedly, shutting down executor.")
        + working(API)
        + logged(ENGINE, raised("DistBackendError: ran for 600000 ms before timing out.")),
        "One of its workers died",
        "gated",
    ),
    "a worker that died, and no timeout yet": (
        logged(ENGINE, "Worker proc VllmWorker-0 died unexpectedly.") + working(API),
        "One of its workers died",
        "gated",
    ),
    "an engine killed while it loaded": (
        raised("RuntimeError: Engine core initialization failed. Failed core proc(s): {}"),
        "out of RAM",
        "worker",
    ),
    "an upgraded driver on a consumer card": (
        raised("RuntimeError: Error 804: forward compatibility was attempted on non supported HW"),
        "Reboot",
        "--emulate",
    ),
    "a library whose number is not CUDA's": (
        raised("ImportError: libcudnn.so.9: cannot open shared object file"),
        "lacks libcudnn.so.9",
        "CUDA 9",
    ),
    "an allocation that the host refused": (
        engine_died(raised("OSError: [Errno 12] Cannot allocate memory")),
        "host's RAM",
        "GPU",
    ),
    "a name that ends in no Error": (
        engine_died(raised("triton.OutOfResources: too many registers")),
        "too many registers",
        "root cause",
    ),
    "a look-up that was handled": (
        printed("", raised("KeyError: 'novel'") + HANDLING + raised("ValueError: unknown type")),
        "unknown type",
        "KeyError",
    ),
    "a clean-up that failed too": (
        engine_died(raised("MemoryError: no pages") + HANDLING + raised("TypeError: no len()")),
        "no pages",
        "gated",
    ),
    "a guess at remote code": (
        printed(
            API,
            raised("ValueError: bad merges")
            + CAUSED
            + raised("RuntimeError: consider setting `trust_remote_code=True`"),
        ),
        "bad merges",
        "needs to run code",
    ),
    "a compiler's output inside": (
        ninja(
            *(f"[{n}/9] nvcc -Werror -c {n}.cu -o {n}.o\nx.h:1: warning: old" for n in range(9)),
            "FAILED: 8.o\n/cuda/bin/nvcc -c 8.cu -o 8.o\nIn file included from a.h:1:",
            "b.h:2:10: fatal error: curand.h: No such file or directory\n    2 | #include <x>",
        ),
        "curand.h: No such file",
        "Werror",
    ),
    "a compiler that was killed": (
        ninja("FAILED: [code=137] a.o", "Killed"),
        "MAX_JOBS=1",
        "gated",
    ),
    "a linker's output before": (
        "/usr/bin/ld: cannot find -laio\n"
        + working(ENGINE)
        + "/usr/bin/ld: cannot find -lcuda\ncollect2: error: ld returned 1 exit status\n"
        + engine_died(raised(GCC)),
        "cannot find -lcuda",
        "-laio",
    ),
    "an assembler's output, with no telling word": (
        "as: unrecognized option '--gdwarf-5'\n" + engine_died(raised(GCC)),
        "unrecognized option",
        "root cause",
    ),
    "the middle of a chain": (
        printed("", CAUSED.join(map(raised, ["OSError: 111", "ProxyError: proxy:8", "E: failed"]))),
        "proxy:8",
        "Traceback",
    ),
    "an assertion with no message": (
        engine_died(
            raised("AssertionError").replace("raise GatedRepoError(message)", "assert odd")
        ),
        "AssertionError at x.py:1: assert odd",
        "root cause",
    ),
    "NCCL's warning before": (
        "h:3:3 [0] p2p.cc:1 NCCL WARN Cuda failure 217 'peer access is not supported'\n"
        + working("(Worker_TP1 pid=4) ")
        + engine_died(raised("RuntimeError: NCCL error: unhandled cuda error"), WORKER),
        "peer access is not supported",
        "root cause",
    ),
    "the reason at the end of a message": (
        engine_died(
            raised("triton.CompilationError: at 1:0:\n" + "def kernel(\n" * 30)
            + "ValueError('type fp8e4nv is not supported')"
        ),
        "fp8e4nv",
        "def kernel",
    ),
    "an exception group": (
        "  + Exception Group Traceback (most recent call last):\n"
        "  | ExceptionGroup: unhandled errors in a TaskGroup (1 sub-exception)\n  +-+---- 1 ----\n"
        + printed("    | ", raised("ValueError: odd shape"))
        + "    +------",
        "odd shape",
        "TaskGroup",
    ),
    "a port of its own": (
        engine_died(raised("zmq.error.ZMQError: Address already in use (addr='tcp://a:4')"), API),
        "tcp://a:4",
        "--port",
    ),
    "kernels that did not load": (
        engine_died(raised("AttributeError: '_OpNamespace' '_C' object has no attribute 'gelu'")),
        "gelu",
        "emulat",
    ),
    "a repository that is not there": (
        printed("", raised("NotFound: org/typo\nIf it is a private or gated repo, log in.")),
        "org/typo",
        "licence",
    ),
    "Triton's own assembler": (
        engine_died(raised("E: ptxas fatal : Value 'sm_9' is not defined for option 'gpu-name'")),
        "TRITON_PTXAS_PATH",
        "CUDA_HOME",
    ),
}


@pytest.mark.parametrize(("log", "wanted", "unwanted"), CASES.values(), ids=CASES)
def test_the_cause_is_named(log, wanted, unwanted):
    assert wanted in said(log)
    assert unwanted not in said(log) and "raise " not in said(log)


def test_a_message_ends_where_the_next_report_begins():
    log = raised("OSError: x") + "\nException ignored in: <f>\n" + raised("TypeError: y")
    assert first_failure(log, (), "q").message == "OSError: x"


def test_a_hint_must_fit_the_launch():
    kernel = CASES["kernels that did not load"][0]
    assert "Under --emulate" in said(kernel, emulated=True)
    remote = raised("ValueError: org/m contains custom code")
    assert "--trust-remote-code" in said(remote)
    assert "--trust-remote-code" not in said(remote, flags={"trust-remote-code": True})
    assert "MAX_JOBS" not in said(ninja("Killed"), env={"MAX_JOBS": "1"})


@pytest.mark.slow
def test_a_flood_is_cut_to_a_few_lines():
    flood = [f"a.cu({n}): error: identifier {n} {'x' * 5000}" for n in range(200)]
    text = said("\n".join(flood) + "\n" + ninja(*flood, "Killed"))
    assert len(text) < 1200 and text.count("\n") < 7
    assert "identifier 0" in text and "Killed" in text
