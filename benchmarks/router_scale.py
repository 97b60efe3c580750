"""What many servers cost the router: its CPU while idle, and the time to choose what to evict.

python -m benchmarks.router_scale

The running servers are sleeping processes with launch records, since only their plans count.
"""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack

from benchmarks.router import cpu_seconds
from tests.router.fleet import Fleet
from tests.support.home import temporary_home

DEFINED = 100
IDLE_SECONDS = 130
"""Long enough to include the look that each sleeping server gets every two minutes."""

RUNNING = (6, 12, 25, 50)
_PRETEND = """
import sys
from dataclasses import replace
from modelctl.servers.live import record
from modelctl.supervisors import processes

launch = record.read("model")
for name, pid in zip(sys.argv[1::2], map(int, sys.argv[2::2])):
    port = 20_000 + int(name[1:])
    server = replace(launch.server, name=name, port=port)
    replace(launch, server=server, endpoint=launch.endpoint._replace(port=port)).save()
    processes.remember(name, pid)
"""


def define(fleet: Fleet) -> list[str]:
    """Copy one server's file, after a launch that leaves a record to copy too."""
    fleet.start("model", "--on-demand")
    fleet.home.run("stop", "model")
    names = [f"s{number}" for number in range(1, DEFINED)]
    for name in names:
        fleet.home.server_file(name).write_text(fleet.home.server_file("model").read_text())
    return names


def idle_share(fleet: Fleet) -> float:
    pid = fleet.route()["pid"]
    time.sleep(10)
    before = cpu_seconds(pid)
    time.sleep(IDLE_SECONDS)
    used = cpu_seconds(pid) - before
    fleet.home.run("router", "stop")
    return used / IDLE_SECONDS


def choices(fleet: Fleet, names: list[str]) -> Iterator[tuple[int, int, float]]:
    """How many run, how many must stop where three fit, and the CPU seconds to find that out."""
    env = fleet.home.env | {"MODELCTL_EMULATED_MEMORY": "11GiB"}
    words: list[str] = []
    with ExitStack() as stack:
        for count, name in enumerate(names[: max(RUNNING)], 1):
            sleeper = stack.enter_context(subprocess.Popen(["sleep", "3600"]))
            stack.callback(sleeper.kill)
            words += [name, str(sleeper.pid)]
            if count in RUNNING:
                subprocess.run([sys.executable, "-c", _PRETEND, *words], env=env, check=True)
                command = [sys.executable, "-m", "modelctl.router.room", "model", *names[:count]]
                before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
                victims = json.loads(subprocess.check_output(command, env=env))["victims"]
                used = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
                yield count, len(victims), used


def main() -> int:
    with temporary_home() as home, Fleet(home) as fleet:
        names = define(fleet)
        share = idle_share(fleet)
        print(f"Idle, with {DEFINED} servers defined: {share:.2%} of a core", flush=True)
        for count, victims, used in choices(fleet, names):
            print(f"Choosing {victims} of {count} to evict: {used:.1f} s of CPU", flush=True)
    return int(share >= 0.02 or used >= 10)


if __name__ == "__main__":
    raise SystemExit(main())
