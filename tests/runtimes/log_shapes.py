"""The pieces from which tests build a log, and what modelctl says of one."""

from modelctl.runtimes.logs import Circumstances, first_failure
from modelctl.runtimes.vllm.runtime import RUNTIME

API, ENGINE, WORKER = "(APIServer pid=1) ", "(EngineCore pid=2) ", "(Worker_TP0 pid=3) "
CAUSED = "\n\nThe above exception was the direct cause of the following exception:\n\n"
HANDLING = "\n\nDuring handling of the above exception, another exception occurred:\n\n"
GCC = "subprocess.CalledProcessError: Command '['gcc', 'a.c']' returned non-zero exit status 1."
ANSWERED = 'INFO:     127.0.0.1:5 - "GET /health HTTP/1.1" 200 OK\n'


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


def said(log, **circumstances):
    failure = first_failure(log, RUNTIME.failures, "q", Circumstances(**circumstances))
    return f"{failure.message}\n{failure.hint}"
