"""Ports, waiting, and finding the processes that a test started."""

import socket
import time
from contextlib import suppress
from functools import cache
from itertools import cycle, islice

import psutil

_PORTS, _BLOCK = range(20_000, 29_000), 200


def free_port():
    """Return a port that stays free until it is used, and while its server is down.

    The kernel would hand one of its own choosing to others too, so this is from below its range.
    """
    for port in islice(_own_ports(), _BLOCK):
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("", port))
            return port
    raise AssertionError("Every port of this process's block is in use.")


@cache
def _own_ports():
    """Claim a block of ports, by a socket name that only one process can hold."""
    with socket.socket(socket.AF_UNIX) as claim:
        for first in _PORTS[::_BLOCK]:
            with suppress(OSError):
                claim.bind(f"\0modelctl-test-ports-{first}")
                claim.detach()  # held until this process ends
                return cycle(range(first, first + _BLOCK))
    raise AssertionError("Other test runs hold every block of ports.")


def wait_until(condition, timeout=60, what=None):
    """Return the first true value of `condition()`."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < timeout, f"Waited {timeout} s for {what or condition.__name__}."
        time.sleep(min(0.05 + waited / 20, 1))  # Asking takes time from what is waited for.
    return value


def all_processes():
    """Unlike pids, which the kernel reuses, these can be compared with those of a later time."""
    found = set()
    for pid in psutil.pids():
        with suppress(psutil.Error):
            found.add(psutil.Process(pid))
    return found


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
