"""Runs a command inside a container, and ends it when the engine's client has gone.

A container outlives a client that is killed, but its standard input then closes. This file is
run by the image's own Python, as `python lifeline.py COMMAND...`.
"""

import os
import signal
import sys

if __name__ == "__main__":
    server = os.getpid()
    if os.fork() == 0:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        while os.read(0, 512):
            pass
        if os.getppid() == server:
            os.kill(server, signal.SIGKILL)  # the init then exits, and with it the container
        os._exit(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.execvp(sys.argv[1], sys.argv[1:])
