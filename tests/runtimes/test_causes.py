"""The cause of a failed start, from logs of each shape. They were written for these tests."""

import pytest

from modelctl.runtimes.logs import Circumstances, first_failure
from modelctl.runtimes.vllm.runtime import RUNTIME

API, ENGINE, WORKER = "(APIServer pid=1) ", "(EngineCore pid=2) ", "(Worker_TP0 pid=3) "
CAUSED = "\n\nThe above exception was the direct cause of the following exception:\n\n"
HANDLING = "\n\nDuring handling of the above exception, another exception occurred:\n\n"
GCC = "subprocess.CalledProcessError: Command '['gcc', 'a.c']' returned non-zero exit status 1."


def raised(error, file="lib/x.py"):
    frame = f'  File "/env/{file}", line 1, in f\n    raise GatedRepoError(message)'
    return f"Traceback (most recent call last):\n{frame}\n{error}"


def printed(process, text):
    return "".join(f"{process}{line}\n" for line in text.split("\n"))


def logged(process, text, level="ERROR"):
    return printed(f"{process}{level} 01-02 03:04:05 [{level.lower()}.py:9] ", text)


def working(process):
    return logged(process, "Using max model len 4096", "INFO")


def engine_died(text, process=ENGINE):
    return logged(process, f"EngineCore failed to start.\n{text}") + relayed()


def relayed(procs="{}"):
    error = "RuntimeError: Engine core initialization failed. See root cause above."
    return printed(API, raised(f"{error} Failed core proc(s): {procs}", "bin/vllm"))


def interleaved(*logs):
    return "".join(map("".join, zip(*(log.splitlines(True) for log in logs), strict=True)))


def ninja(*output):
    failed = "\n".join(["RuntimeError: Ninja build failed. Ninja output:", *output])
    return engine_died(raised(GCC) + CAUSED + raised(f"{failed}\nninja: build stopped: failed."))


# A log, what must be said, and what must not.
CASES = {
    "a name that ends in no Error": (
        engine_died(raised("triton.OutOfResources: too many registers")),
        "too many registers",
        "root cause",
    ),
    "a logged traceback that was survived": (
        logged("", raised("ImportError: no extras"))
        + working(API)
        + engine_died(raised("ValueError: odd shape")),
        "odd shape",
        "extras",
    ),
    "a printed traceback that was survived": (
        printed(ENGINE, raised("OSError: no cpuinfo"))
        + working(ENGINE)
        + engine_died(raised("ValueError: odd shape")),
        "odd shape",
        "cpuinfo",
    ),
    "a thread's traceback": (
        printed(API, "Exception in thread usage:\n" + raised("OSError: no route"))
        + engine_died(raised("ValueError: odd shape")),
        "odd shape",
        "no route",
    ),
    "noise while shutting down": (
        printed("", "UserWarning: x is ignored\n" + raised("ValueError: odd shape"))
        + logged("", "Shutting down", "INFO")
        + printed("", "Exception ignored in: <f>\n" + raised("AttributeError: no socket")),
        "odd shape",
        "no socket",
    ),
    "a survived traceback before a kill": (
        logged("", raised("ImportError: no extras")) + working(API) + relayed("{'EngineCore': -9}"),
        "runs out of RAM",
        "extras",
    ),
    "another worker's lost connection": (
        logged(WORKER, "WorkerProc failed to start.\n" + raised("E: Connection reset by peer"))
        + engine_died(raised("ValueError: odd shape"), "(Worker_TP1 pid=4) "),
        "odd shape",
        "reset",
    ),
    "two processes at once": (
        interleaved(
            logged(WORKER, raised("ValueError: odd shape") + "\nof layer 7"),
            logged("(Worker_TP1 pid=4) ", raised("EOFError") + "\nunrelated"),
        ),
        "odd shape\n  of layer 7",
        "unrelated",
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
        "root cause",
    ),
    "a child's traceback that an error points at": (
        logged(
            API,
            "Error in inspecting model architecture 'X'\n"
            + raised(GCC)
            + CAUSED
            + raised("RuntimeError: Error raised in subprocess:\n")
            + raised("ImportError: numpy is too new"),
        )
        + working(API)
        + printed(API, raised("ValueError: ['X'] failed to be inspected. Please check the logs")),
        "numpy is too new",
        "check the logs",
    ),
    "an exception group": (
        "  + Exception Group Traceback (most recent call last):\n"
        "  | ExceptionGroup: unhandled errors in a TaskGroup (1 sub-exception)\n  +-+---- 1 ----\n"
        + printed("    | ", raised("ValueError: odd shape"))
        + "    +------",
        "odd shape",
        "TaskGroup",
    ),
    "an abort in C++": (
        "terminate called after throwing an instance of 'c10::Error'\n  what():  bad stream\n"
        + relayed(),
        "bad stream",
        "root cause",
    ),
    "an error with no traceback": (
        working(API) + logged(API, "The template cannot be parsed."),
        "cannot be parsed",
        "model len",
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
}


def said(log, **circumstances):
    failure = first_failure(log, RUNTIME.failures, "q", Circumstances(**circumstances))
    return f"{failure.cause}\n{failure.fix}"


@pytest.mark.parametrize(("log", "wanted", "unwanted"), CASES.values(), ids=CASES)
def test_the_cause_is_named(log, wanted, unwanted):
    assert wanted in said(log)
    assert unwanted not in said(log) and "raise " not in said(log)


def test_a_survived_error_is_no_cause():
    assert first_failure(logged("", raised("OSError: x")) + working(API), (), "q") is None


def test_a_hint_must_fit_the_launch():
    kernel = CASES["kernels that did not load"][0]
    assert "Under --emulate" in said(kernel, emulated=True)
    remote = raised("ValueError: org/m contains custom code")
    assert "--trust-remote-code" in said(remote)
    assert "--trust-remote-code" not in said(remote, flags={"trust-remote-code": True})
    assert "MAX_JOBS" not in said(ninja("Killed"), env={"MAX_JOBS": "1"})


def test_a_flood_is_cut_to_a_few_lines():
    flood = [f"a.cu({n}): error: identifier {n} {'x' * 5000}" for n in range(200)]
    text = said("\n".join(flood) + "\n" + ninja(*flood, "Killed"))
    assert len(text) < 1200 and text.count("\n") < 7
    assert "identifier 0" in text and "Killed" in text
