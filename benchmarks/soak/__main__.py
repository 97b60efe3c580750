"""Whether a router and three servers under systemd recover from faults with nobody to help.

python -m benchmarks.soak [--minutes 30] [--seed 0]

Run it as root, which can mount the small disk that it fills. The servers are stand-ins behind the
real middleware, and two are on demand with room for one. Eight clients never try again. It exits 1
if any check fails, and then shows the logs.
"""

import argparse
import signal
import sys
import time
from collections.abc import Iterator
from statistics import median_low
from typing import NamedTuple

from benchmarks.soak.clients import Outcome, repeated, unexplained
from benchmarks.soak.faults import ROUND_SECONDS, Soak, schedule
from benchmarks.soak.machine import LOGGED_MIB, Levels, temporary_machine

SETTLING_SECONDS = 2
LOG_MIB = 32
"""The manual's bound on a log. As much again is kept of the invocation before."""

LEVEL_NAMES = (
    "Router's memory, MiB",
    "All memory, MiB",
    "Router's descriptors",
    "All descriptors",
    "Processes",
    "State but for logs, MiB",
)
MOST_GROWTH = Levels(2, 8, 16, 24, 0, 1)
"""From the third quarter of a soak to the last. Descriptors vary with the requests in flight."""


class Row(NamedTuple):
    check: str
    found: str
    limit: str
    passed: bool


class Reading(NamedTuple):
    """What was in use once a fault was over."""

    levels: Levels
    log_mib: float
    both_logs_mib: float


def inject(soak: Soak, seconds: float) -> Iterator[Reading]:
    """Spread the faults evenly. Each waits for the one before it, so a soak can run over."""
    machine, faults, began = soak.machine, schedule(soak.seed, seconds), time.monotonic()
    for number, (fault, on_steady) in enumerate(faults, 1):
        soak.spare_the_restart_limit()
        name = machine.steady if on_steady else soak.awake
        print(f"{time.strftime('%X')} {fault.__name__}: {name}", file=sys.stderr)
        fault(soak, name)
        time.sleep(max(began + seconds * number / len(faults) - time.monotonic(), SETTLING_SECONDS))
        yield Reading(
            machine.levels(),
            max(machine.log_mib(name, "server.log*") for name in machine.names),
            max(map(machine.log_mib, machine.names)),
        )


def recovery_rows(soak: Soak) -> Iterator[Row]:
    for (what, bound), times in sorted(soak.recoveries.items()):
        found = f"{max(times):.1f} s, the longest of {len(times)}"
        yield Row(what, found, f"{bound} s", max(times) <= bound)


def request_rows(soak: Soak) -> Iterator[Row]:
    taken, runs = soak.machine.notes("requests"), soak.machine.notes("runs")
    takers, ran = {note["id"]: note["engine"] for note in taken}, {note["id"] for note in runs}
    whole, failed, silent = (
        [each for each in soak.requests if each.outcome is outcome] for outcome in Outcome
    )
    yield Row("Requests answered whole", f"{len(whole):,} of {len(soak.requests):,}", "", True)
    others = list(unexplained(failed, soak.deaths, takers))
    found = f"{len(failed) - len(others)}, in {len(soak.deaths)} deaths"
    yield Row("Failed on a dead engine", found, "", True)
    twice = {*repeated(note["id"] for note in taken), *repeated(note["id"] for note in runs)}
    wrongs = {
        "Failed otherwise": others,
        "Left without a reply": silent,
        "Run twice": sorted(twice),
        "Answered, but in no engine's list": [each for each in whole if each.id not in ran],
    }
    for check, wrong in wrongs.items():
        for each in wrong[:10]:
            print(f"{check}: {each}", file=sys.stderr)
        yield Row(check, str(len(wrong)), "0", not wrong)


def level_rows(readings: list[Reading]) -> Iterator[Row]:
    quarter = len(readings) // 4
    levels = [reading.levels for reading in readings]
    for place, (name, most) in enumerate(zip(LEVEL_NAMES, MOST_GROWTH, strict=True)):
        third = median_low(each[place] for each in levels[-2 * quarter : -quarter])
        last = median_low(each[place] for each in levels[-quarter:])
        found = f"{round(third, 1):g}, then {round(last, 1):g}"
        yield Row(name, found, f"+{most}", last - third <= most)
    largest, both = max(r.log_mib for r in readings), max(r.both_logs_mib for r in readings)
    check = f"Largest log, at {LOGGED_MIB} MiB a soak"
    yield Row(check, f"{largest:.1f} MiB", f"{LOG_MIB} MiB", LOG_MIB / 2 < largest <= LOG_MIB)
    yield Row("With the one before", f"{both:.1f} MiB", f"{2 * LOG_MIB} MiB", both <= 2 * LOG_MIB)


def run(soak: Soak, seconds: float) -> list[Row]:
    try:
        with soak.clients_at_work():
            last_rows = list(level_rows(list(inject(soak, seconds))))
    except AssertionError as error:
        print(error, file=sys.stderr)
        last_rows = [Row("The soak was given up", str(error).partition("\n")[0], "", False)]
    return [*recovery_rows(soak), *request_rows(soak), *last_rows]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    seconds = options.minutes * 60
    if seconds < ROUND_SECONDS:
        parser.error(f"One fault of each kind takes {ROUND_SECONDS // 60} minutes.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it still cleans up
    with temporary_machine(seconds) as machine:
        began = time.monotonic()
        rows = run(Soak(machine, options.seed), seconds)
        minutes = (time.monotonic() - began) / 60
        if failed := not all(row.passed for row in rows):
            print(machine.logs(), file=sys.stderr)
    print(f"Seed {options.seed}, {minutes:.1f} minutes: {'FAILED' if failed else 'passed'}.\n")
    print("| Check | Found | Limit |\n| --- | --- | --- |")
    for row in rows:
        print(f"| {row.check} | {row.found}{'' if row.passed else ' **FAILS**'} | {row.limit} |")
    return int(failed)


if __name__ == "__main__":
    raise SystemExit(main())
