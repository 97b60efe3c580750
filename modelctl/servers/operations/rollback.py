"""Bringing back a launch whose replacement failed, even if the command that replaced it is gone.

As a program, it is the stand-by: it waits for that command to end, and then finishes its work.
"""

import os
import pickle
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from modelctl import paths
from modelctl.errors import ModelctlError, NotReady
from modelctl.servers import locks
from modelctl.servers.definition.launch import Launch
from modelctl.servers.definition.store import Saved
from modelctl.servers.launch import placement
from modelctl.servers.live import failure
from modelctl.servers.live.instance import Instance
from modelctl.servers.locks import Progress
from modelctl.servers.operations import lifecycle
from modelctl.servers.operations.lifecycle import StartFailed
from modelctl.supervisors.base import detach


class RolledBack(ModelctlError):
    """The new launch failed, and the one that it was to replace was launched again."""


@dataclass(frozen=True)
class Rollback:
    """The way back from a new launch to the one that it replaces."""

    old: Launch
    new: Launch
    saved: Saved | None

    def after(self, error: ModelctlError, progress: Progress) -> RolledBack:
        """Go back, and return the error to report."""
        told = [error.message, *self._undo_files()]
        hint = error.hint
        try:
            lifecycle.bring_up(self.old, lambda step: progress(f"Going back. {step}"))
            told.append(f"{self.old.name} is serving again, as it was before.")
        except ModelctlError as second:
            told.append(f"Going back failed too: {second.message}")
            hint = second.hint
        if self.old.name == self.new.name:
            log = f"The failed launch's log: modelctl logs {self.old.name} --previous"
            hint = f"{hint}\n{log}" if hint else log
        return RolledBack("\n".join(told), hint, code=error.code)

    @contextmanager
    def standing_by(self, warn: Callable[[str], None]) -> Iterator[None]:
        """Have another process see it through, should this command be interrupted or killed."""
        for name in self._names:
            _mark(name).touch()
        reader, writer = os.pipe()
        with os.fdopen(writer, "wb") as pipe:
            with os.fdopen(reader, "rb") as stdin:
                pid = detach([__name__], stdin=stdin)
            pickle.dump(self, pipe)
            pipe.flush()
            try:
                yield
            except ModelctlError:
                self._dismiss(pid)
                raise
            except KeyboardInterrupt:
                old, new = self.old.name, self.new.name
                warn(f"{old} is down. It comes back as it was, unless {new}'s new launch serves.")
                raise
            self._dismiss(pid)

    def take_over(self) -> None:
        """Await the new launch, unlocked so that `stop` can end it, and go back if it fails."""
        with self._locked():
            if self._is_called_off():
                return
            lifecycle.await_interrupted_stop(self.old.name, _quiet)
            if (running := Instance.of(self.old.name)) and running.launch == self.old:
                return
            instance = lifecycle.await_process(self.new, _quiet)
        try:
            lifecycle.await_ready(self.new, instance, _quiet)
            return
        except (StartFailed, NotReady) as error:
            ending = error
        with self._locked(), placement.reserve(self.old):
            if self._is_called_off():
                return
            if isinstance(ending, StartFailed) and Instance.last(self.new.name) == instance:
                lifecycle.give_up(self.new.name, _quiet)
            if failure.is_marked(self.new.name) and not Instance.of(self.old.name):
                self._undo_files()
                lifecycle.spawn(self.old, _quiet)

    @property
    def _names(self) -> set[str]:
        return {self.old.name, self.new.name}

    def _locked(self) -> AbstractContextManager[None]:
        return locks.servers(self._names, locks.LONG_WAIT_SECONDS, _quiet)

    def _is_called_off(self) -> bool:
        return not all(_mark(name).exists() for name in self._names)

    def _dismiss(self, pid: int) -> None:
        os.kill(pid, signal.SIGKILL)  # an unreaped child, so the pid is still its own
        with suppress(ChildProcessError):
            os.waitpid(pid, 0)
        for name in self._names:
            call_off(name)

    def _undo_files(self) -> list[str]:
        try:
            if self.saved and self.old.name == self.new.name:
                self.saved.undo()
        except (ModelctlError, OSError) as error:
            return [f"Its file still has the new settings: {error}"]
        return []


def call_off(name: str) -> None:
    """Keep a stand-by from acting. It cannot tell a server that was stopped from one that died."""
    with suppress(OSError):
        _mark(name).unlink()


def _mark(name: str) -> Path:
    return paths.state_dir(name) / "standing-by"


def _quiet(_step: str) -> None:
    pass


if __name__ == "__main__":
    rollback = pickle.load(sys.stdin.buffer)
    sys.stdin.buffer.read()  # ends when the command does
    rollback.take_over()
