"""End vLLM's engine when its API server is killed, since it would otherwise keep the GPU."""

import faulthandler
import multiprocessing
import os
import threading
from multiprocessing.process import BaseProcess
from multiprocessing.util import register_after_fork

from modelctl.plugin.gate_files import STACKS_SIGNAL


def exit_with_parent() -> None:
    """Watch the parent of this process, and of any that it forks.

    vLLM calls a general plugin in each process that it spawns, but not in one that it forks.
    """
    faulthandler.register(STACKS_SIGNAL, 2)  # for the watchdog's report. It needs no GIL.
    register_after_fork(_watch_parent, lambda watch: watch())
    _watch_parent()


def _watch_parent() -> None:
    if parent := multiprocessing.parent_process():
        threading.Thread(target=_exit_after, args=[parent], daemon=True).start()


def _exit_after(parent: BaseProcess) -> None:
    parent.join()
    os._exit(1)
