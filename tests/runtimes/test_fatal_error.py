"""Which of the errors in a log ended the runtime. The logs were written for these tests."""

import pytest

from modelctl.runtimes.logs import first_failure
from tests.runtimes.log_shapes import (
    ANSWERED,
    API,
    CAUSED,
    ENGINE,
    GCC,
    HANDLING,
    WORKER,
    engine_died,
    interleaved,
    logged,
    printed,
    raised,
    relayed,
    said,
    working,
)

# A log, what must be said, and what must not.
CASES = {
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
    "a survived traceback with no prefix": (
        working(ENGINE)
        + printed("", raised("OSError: no verbs"))
        + working(ENGINE)
        + engine_died(raised("ValueError: odd shape")),
        "odd shape",
        "verbs",
    ),
    "a helper's traceback after a kill": (
        relayed("{'EngineCore': -9}")
        + printed("", raised("KeyError: '/psm_1'", "multiprocessing/resource_tracker.py")),
        "runs out of RAM",
        "psm_1",
    ),
    "a request's error long before a kill": (
        logged(API, raised("TemplateError: odd roles")) + ANSWERED + relayed("{'EngineCore': -9}"),
        "runs out of RAM",
        "odd roles",
    ),
    "a request answered after a crash in C": (
        ANSWERED + "Fatal Python error: Bus error\n\nExtension modules: a\n" + ANSWERED + relayed(),
        "Bus error",
        "Extension",
    ),
    "a worker that died of a signal": (
        logged(ENGINE, "Worker proc W-1 died unexpectedly (exit code: -11), shutting down.")
        + engine_died(raised("RuntimeError: cancelled")),
        "SIGSEGV",
        "failed to start",
    ),
    "a worker that outlived a killed engine": (
        logged(WORKER, "WorkerProc failed to start.\n" + raised("BrokenPipeError: [Errno 32]"))
        + relayed("{'EngineCore': -9}"),
        "runs out of RAM",
        "failed to start",
    ),
    "a worker that left only a closed pipe": (
        engine_died(raised("EOFError") + HANDLING + raised("E: A worker failed. See stack trace")),
        "A worker failed",
        "EOFError",
    ),
    "a watchdog's first words": (
        "[rank0]:[E102 03:04:05.1 a.cpp:1] A collective timed out\n"
        "[rank0]:[E102 03:04:05.2 a.cpp:2] Taking the process down\n"
        + engine_died(raised("RuntimeError: cancelled")),
        "collective timed out",
        "failed to start",
    ),
    "an error that a worker logged and survived": (
        logged(WORKER, "No extra kernels")
        + working(WORKER)
        + engine_died(raised("BrokenPipeError: 32")),
        "BrokenPipeError",
        "extra kernels",
    ),
}


@pytest.mark.parametrize(("log", "wanted", "unwanted"), CASES.values(), ids=CASES)
def test_the_fatal_error_is_chosen(log, wanted, unwanted):
    assert wanted in said(log)
    assert unwanted not in said(log) and "raise " not in said(log)


def test_a_survived_error_is_no_cause():
    assert first_failure(logged("", raised("OSError: x")) + working(API), (), "q") is None
