"""Ports, waiting, and finding the processes that a test started."""

import socket
import time
from contextlib import suppress

import psutil


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, timeout=30, what=None):
    """Return the first true value of `condition()`."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < timeout, f"Waited {timeout} s for {what or condition.__name__}."
        time.sleep(min(0.05 + waited / 20, 1))  # Asking takes time from what is waited for.
    return value


def is_alive(process):
    """Unlike `is_running`, false for a zombie: a container's init may never collect one."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def kill_all(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    wait_until(lambda: not any(map(is_alive, processes)), what="killed processes to end")
