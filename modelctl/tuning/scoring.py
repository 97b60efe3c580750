"""Score a response by the row's answer, by the user's command, or by agreement."""

import json
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from modelctl.errors import BadInput, ModelctlError
from modelctl.tuning.matching import agree, matches
from modelctl.tuning.prompts import PromptRow, bad_line

SCORER_SECONDS = 300
_CONTRACT = "A scorer reads one JSON object on stdin, prints a score from 0 to 1, and exits 0."


@dataclass(frozen=True)
class Scorer:
    """The measure of a run. Scores are never stored, so a change of rules applies to kept work."""

    measure: Literal["accuracy", "agreement"]
    command: list[str] | None = None

    @classmethod
    def choose(cls, path: Path, prompts: list[PromptRow], command: str | None) -> "Scorer":
        if command is not None:
            return cls("accuracy", _words(command))
        for prompt in prompts:
            if not all(isinstance(each, str | int | float) for each in _accepted(prompt)):
                why = "answer must be a number, a text or a list of them"
                raise bad_line(path, prompt.line, why, "For any other kind, give --scorer.")
        return cls("accuracy" if any(map(_accepted, prompts)) else "agreement")

    def can_score(self, prompt: PromptRow) -> bool:
        return bool(self.command or self.measure == "agreement" or _accepted(prompt))

    def score(self, prompt: PromptRow, response: str, unlimited: str) -> float | None:
        """Score a response from 0 to 1. None means that it cannot be judged."""
        if self.command:
            return _run(self.command, prompt, response)
        if self.measure == "agreement":
            verdicts = [agree(response, unlimited, prompt.question)]
        else:
            verdicts = [matches(response, each, prompt.question) for each in _accepted(prompt)]
        return 1.0 if any(verdicts) else None if None in verdicts else 0.0


def _accepted(prompt: PromptRow) -> list[str | float]:
    if isinstance(prompt.answer, list):
        return prompt.answer
    return [] if prompt.answer is None else [prompt.answer]


def _words(command: str) -> list[str]:
    try:
        words = [command] if shutil.which(command) else shlex.split(command)
    except ValueError as error:
        raise BadInput(f"--scorer is not a command: {error}.", _CONTRACT) from None
    if not words or not shutil.which(words[0]):
        hint = "Give a program on the PATH or an executable file, as in --scorer 'python score.py'."
        raise BadInput(f"The scorer {command!r} cannot be run.", hint)
    return words


def _run(command: list[str], prompt: PromptRow, response: str) -> float:
    case = prompt.kept | {
        "messages": prompt.request["messages"],
        "answer": prompt.answer,
        "response": response,
    }
    try:
        done = subprocess.run(
            command,
            input=json.dumps(case) + "\n",
            capture_output=True,
            errors="replace",
            timeout=SCORER_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise _failed(prompt, f"took over {SCORER_SECONDS} s") from None
    if done.returncode:
        raise _failed(prompt, f"exited {done.returncode}: {_last_line(done.stderr)!r}")
    printed = _last_line(done.stdout)
    try:
        score = float({"true": "1", "false": "0"}.get(printed.lower(), printed))
    except ValueError:
        raise _failed(prompt, f"printed {printed!r}") from None
    if not 0 <= score <= 1:
        raise _failed(prompt, f"printed {printed}")
    return score


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2][:200]


def _failed(prompt: PromptRow, how: str) -> ModelctlError:
    message = f"On the prompt of line {prompt.line}, the scorer {how}."
    return ModelctlError(message, f"{_CONTRACT} The answers so far are kept.", code="scorer-failed")
