"""The process beside each server, which ends a hang and, without systemd, restarts after a crash.

`modelctl run` forks it just before it becomes the runtime, so there is one for each invocation. It
is outside the runtime, and so also watches a container, a plain launch and SGLang. As a program,
this module is the unit's ExecStopPost, since systemd ends the watchdog with the server.
"""

import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from modelctl.errors import Busy
from modelctl.servers import gate, locks
from modelctl.servers.definition.launch import Launch
from modelctl.servers.launch.environment import load_seconds
from modelctl.servers.live import failure, host_ram, incidents, logfile, neighbours
from modelctl.servers.live.incidents import Incident
from modelctl.servers.live.instance import Instance
from modelctl.servers.live.stall import Stall
from modelctl.servers.live.status import Depth, observe
from modelctl.servers.live.vitals import engine_processes
from modelctl.servers.operations import hang_report
from modelctl.supervisors import ServerService, proc, processes, supervisor_named
from modelctl.supervisors.base import Detached, Foreground
from modelctl.supervisors.proc import Process
from modelctl.supervisors.processes import ProcessGroup
from modelctl.supervisors.restarts import Starts
from modelctl.wording import counted, duration

SUSPECT_SECONDS = 30.0
"""A stall is shown as a hang after this long, or after half the timeout."""

_POLL_SECONDS = 0.1
_LOADING_SECONDS = 1.0
_TELLING_SECONDS = 10.0
_RERUN_SECONDS = 3.0


def begin(launch: Launch, leader: Process, starts: Starts) -> None:
    """Leave a watchdog behind. It is no child of the runtime's, and no terminal signals it."""
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        os.setsid()
        os.chdir("/")
        nothing = os.open(os.devnull, os.O_RDWR)
        for descriptor in (0, 1, 2):
            os.dup2(nothing, descriptor)
        service = ServerService(launch.name)
        service.restart_mark.attend()
        if os.fork() == 0:
            Watchdog(Instance(launch, ProcessGroup(leader)), service, starts).run()
    except Exception as error:
        logfile.note(launch.name, f"The watchdog has failed: {error!r}")
    finally:
        os._exit(0)


class Watchdog:
    def __init__(self, instance: Instance, service: ServerService, starts: Starts) -> None:
        self._instance, self._service, self._starts = instance, service, starts
        self._name, self._supervisor = instance.name, instance.launch.supervisor
        self._remembered = processes.remembered(self._name)  # on a full disk, an earlier one

    def run(self) -> None:
        loading = 0.0  # as it was seen, so that time in which all was stopped does not count
        while self._lives_for(_LOADING_SECONDS):
            if self._has_loaded():
                self._service.restart_mark.set()
                self._watch()
                break
            loading += _LOADING_SECONDS
            if self._is_overdue(loading):
                self._end_load(loading)
                break
        if not self._instance.alive() and processes.remembered(self._name) == self._remembered:
            host_ram.close_count(self._name)
        if self._supervisor == Detached.name and self._is_wanted():
            self._restart()

    def _has_loaded(self) -> bool:
        """Tell whether it serves, or listens and is silent with no command left to wait for it."""
        with suppress(Exception):  # as when its state folder is being changed
            status = observe(self._name, Depth.PORT)
            is_silent = status.probe_error is not None and status.probe_error.code == "timeout"
            return status.state == "ready" or (is_silent and self._is_wanted())
        return False

    def _is_overdue(self, seconds: float) -> bool:
        """Tell whether a restart, which no command waits for, has outlasted the load timeout."""
        launch = self._instance.launch
        if seconds <= load_seconds(launch.server, launch.env) or not launch.server.hang_seconds:
            return False
        waits_for_others = launch.endpoint is None or launch.runtime.peers(launch.flags)
        return not waits_for_others and self._is_wanted() and self._instance.listening() is False

    def _end_load(self, seconds: float) -> None:
        group, phase = self._instance.group, self._instance.phase()
        cause = f"Its load took over {duration(seconds)}, past --load-timeout, at the step {phase}."
        incident = Incident("hang", time.time(), "load-timeout", cause, group.leader)
        incidents.save(self._name, incident._replace(final=self._is_last()))
        logfile.note(self._name, f"{cause} The watchdog ends it.")
        group.stop(0)

    def _is_last(self) -> bool:
        return self._supervisor != "systemd" and not self._starts.allow_another()

    def _watch(self) -> None:
        """Return once the invocation has ended."""
        launch = self._instance.launch
        timeout = launch.server.hang_seconds if launch.endpoint else None
        # A hang is ended up to three looks late, and a silent front end up to half a minute.
        interval = min(max(timeout / 10, 0.25), 5.0) if timeout else 60.0
        stall = Stall(self._instance, interval)
        kills = host_ram.KillCount(self._name)
        while self._lives_for(interval):
            if not stall.seconds:
                kills.note_if_outlived()
            if timeout and self._hangs(stall, timeout):
                self._end_hang(stall)
                return
        incidents.note_stall(self._name, None)

    def _hangs(self, stall: Stall, timeout: float) -> bool:
        try:
            stalls = stall.look() in ("busy", "stuck")
        except Exception as error:  # one bad look must not end the watch
            logfile.note(self._name, f"The watchdog could not look: {error!r}")
            return False
        suspect = stalls and stall.seconds >= min(timeout / 2, SUSPECT_SECONDS)
        incidents.note_stall(self._name, stall.seconds if suspect else None)
        return stalls and stall.seconds >= timeout and not self._is_stopping()

    def _end_hang(self, stall: Stall) -> None:
        instance, folder = self._instance, self._instance.launch.gate
        stuck = counted(max(stall.requests, 1), "request")
        fault = "API process answered nothing" if stall.is_silent else "engine made no progress"
        cause = f"Its {fault} for {duration(stall.seconds)}, with {stuck} stuck."
        if stall.advancing and not stall.is_silent:  # not all of its requests were stuck
            cause = f"One of its engines made no progress for {duration(stall.seconds)}."
        final = self._is_last()
        doomed = instance.group.members()
        if folder:  # first, since a stopped engine goes on while its stacks are taken
            gate.declare_hung(Path(folder))
            _wait_until(lambda: gate.is_empty(Path(folder)), _TELLING_SECONDS)
        report = None
        with suppress(Exception):  # no report is worth leaving it hung
            if (death := failure.diagnose(instance.launch)).code in failure.LOST_PROCESS:
                cause += f" {death.message}"
            report = hang_report.save(instance, stall, cause)
        leader, path = instance.group.leader, str(report) if report else None
        incidents.save(
            self._name, Incident("hang", time.time(), "hung", cause, leader, path, final)
        )
        logfile.note(self._name, f"{cause} The watchdog ends it. Report: {path or 'not saved'}")
        if not folder:  # the runtime itself tells its clients of an engine that has died, and exits
            for process in engine_processes(instance):
                process.send(signal.SIGKILL)
            _wait_until(lambda: not instance.alive(), _TELLING_SECONDS)
        incidents.note_stall(self._name, None)
        doomed |= instance.group.members()
        if folder and self._supervisor == Foreground.name and not final and self._rerun(folder):
            doomed.discard(leader)
        for process in sorted(doomed, key=lambda each: each != leader):
            process.send(signal.SIGKILL)
        if leader in doomed:
            leader.wait(instance.stop_timeout)

    def _rerun(self, folder: str) -> bool:
        """Have a foreground server become `modelctl run` again, since its caller waits for it."""
        pid = self._instance.pid
        before = proc.read(pid, "cmdline")
        gate.declare_hung(Path(folder), rerun=True)
        return _wait_until(lambda: proc.read(pid, "cmdline") != before, _RERUN_SECONDS)

    def _restart(self) -> None:
        instance, allowed = self._instance, self._starts.allow_another()
        again = time.monotonic() + self._starts.limit.pause
        logfile.await_last_words(self._name)
        if self._is_wanted():
            with suppress(Exception):  # after an upgrade, what it imports late may not fit
                note_crash(instance, final=not allowed)
            instance.group.stop(0)  # workers would keep the GPU
        while allowed and self._is_wanted():
            time.sleep(_POLL_SECONDS)
            with suppress(Busy):  # a command is at work on it, and may stop or replace it
                if time.monotonic() >= again and self._start_in_turn():
                    return

    def _start_in_turn(self) -> bool:
        with locks.server(self._name, 0, lambda _step: None), locks.loading():
            loading = neighbours.loading_on(self._instance.launch.gpus, besides=[self._name])
            if loading or not self._is_wanted():
                return False
            logfile.rotate(self._name)
            os.environ.update(self._starts.as_environment())
            with suppress(OSError):  # on a full disk it runs, and is found by its marks
                Detached().start(self._service)
            return True

    def _is_stopping(self) -> bool:
        return processes.stopping_mark(self._name).exists() and locks.is_changing(self._name)

    def _is_wanted(self) -> bool:
        """Tell whether it has served, and no command has stopped or replaced it since."""
        is_ours = processes.remembered(self._name) == self._remembered
        # The mark alone is not enough: a stop may clear it just before `run` sets it.
        return is_ours and self._service.restart_mark.is_set() and not self._is_stopping()

    def _lives_for(self, seconds: float) -> bool:
        deadline, main = time.monotonic() + seconds, self._instance.main_process()
        while main.alive or self._instance.alive():
            if time.monotonic() >= deadline:
                return True
            time.sleep(_POLL_SECONDS)
        return False


def _wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (is_met := condition()) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS / 10)
    return is_met


def note_crash(instance: Instance, *, final: bool = False) -> None:
    """Keep why an invocation ended, unless the watchdog ended it."""
    launch, leader, last = instance.launch, instance.group.leader, incidents.last(instance.name)
    if not (last and last.process == leader):
        detail = supervisor_named(launch.supervisor).state_of(ServerService(launch.name)).detail
        code, cause, _ = failure.diagnose(launch, detail)
        incidents.save(
            launch.name, Incident("crash", time.time(), code, cause, leader, None, final)
        )


def _after_unit(name: str) -> None:
    service = ServerService(name)
    incidents.note_stall(name, None)
    host_ram.close_count(name)
    if service.restart_mark.is_set() and (instance := Instance.last(name)):
        state = supervisor_named(instance.launch.supervisor).state_of(service).state
        if state == "restarting":  # and not stopped with systemctl, or by a shutdown
            note_crash(instance)


if __name__ == "__main__":
    _after_unit(sys.argv[1])
