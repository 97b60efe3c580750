"""Every failure modelctl reports, with the exit status that goes with it."""

from enum import IntEnum
from typing import NamedTuple


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    BAD_INPUT = 2
    NOT_READY = 3
    BUSY = 4
    NOT_OURS = 5
    DOES_NOT_FIT = 6
    PROBLEM_FOUND = 7


class Problem(NamedTuple):
    """What is wrong: a code for programs, what happened and why, and how to mend it."""

    code: str
    message: str
    hint: str | None = None

    def __str__(self) -> str:
        return f"{self.message} {self.hint}" if self.hint else self.message


class ModelctlError(Exception):
    """A problem that ends a command. Each kind has its exit status and a default code."""

    exit = Exit.FAILED
    code = "failed"

    def __init__(self, message: str, hint: str | None = None, *, code: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.code = code or self.code

    @property
    def problem(self) -> Problem:
        return Problem(self.code, self.message, self.hint)


class BadInput(ModelctlError):
    exit = Exit.BAD_INPUT
    code = "bad-input"


class NotReady(ModelctlError):
    exit = Exit.NOT_READY
    code = "not-ready"


class Busy(ModelctlError):
    exit = Exit.BUSY
    code = "busy"


class NotOurs(ModelctlError):
    exit = Exit.NOT_OURS
    code = "not-ours"


class DoesNotFit(ModelctlError):
    exit = Exit.DOES_NOT_FIT
    code = "does-not-fit"
