"""Finding and reading profiles, and handing one to a server."""

import json
import os
from collections.abc import Collection, Mapping
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from modelctl import paths
from modelctl.budget.policy import EFFORTS, Profile
from modelctl.errors import BadInput
from modelctl.wording import did_you_mean

DEFAULT_PROFILE = "open"
NAME_VARIABLE = "MODELCTL_PROFILE"
CONTENT_VARIABLE = "MODELCTL_PROFILE_JSON"

_LIMITS = ("default", "ceiling", "answer_reserve")
_MAX_FILE_BYTES = 16 * 1024


def profile_files() -> dict[str, Path]:
    """By name. A user's file hides a shipped one of the same name."""
    folders = (paths.shipped("profiles"), paths.profiles_dir())
    found = {file.stem: file for folder in folders for file in folder.glob("[!.]*.toml")}
    return dict(sorted(found.items()))


def load_profile(name: str) -> Profile:
    files = profile_files()
    if name not in files:
        choices = f"Choose from {', '.join(files)}, or add your own in {paths.profiles_dir()}."
        hint = did_you_mean(name, files) or choices
        raise BadInput(f"There is no profile named {name!r}.", hint, code="unknown-profile")
    try:
        return _from_table(name, _read(files[name]))
    except (OSError, ValueError) as error:
        message = f"{files[name]} is not a valid profile: {error}"
        hint = f"Edit it. {paths.shipped('profiles') / 'action.toml'} is an example."
        raise BadInput(message, hint, code="invalid-profile") from None


def as_environment(profile: Profile) -> dict[str, str]:
    """The content rather than the name, so that a restart after a crash ignores later edits."""
    return {CONTENT_VARIABLE: json.dumps(asdict(profile), separators=(",", ":"))}


@cache
def profile_in_force() -> Profile:
    """Inside a server: what modelctl handed over, or the one named for a hand-run `vllm serve`."""
    if content := os.environ.get(CONTENT_VARIABLE):
        return Profile(**json.loads(content))
    return load_profile(os.environ.get(NAME_VARIABLE) or DEFAULT_PROFILE)


def _read(file: Path) -> dict[str, Any]:
    import tomllib  # Python 3.10 lacks it, and a server is handed its profile already read.

    if file.stat().st_size > _MAX_FILE_BYTES:
        raise ValueError(f"it is larger than {_MAX_FILE_BYTES // 1024} KiB.")
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError("it is not saved as UTF-8.") from None
    except RecursionError:
        raise ValueError("it is nested too deeply.") from None


def _from_table(name: str, table: dict[str, Any]) -> Profile:
    if not table:
        raise ValueError("it is empty.")
    _check_keys(table, ("description", *_LIMITS, "efforts"), "key")
    description, efforts = table.get("description", ""), table.get("efforts", {})
    if not isinstance(description, str):
        raise ValueError("description must be text in quotes.")
    if not isinstance(efforts, dict):
        raise ValueError("efforts must be a table: [efforts], then lines such as `low = 256`.")
    if misplaced := [key for key in _LIMITS if key in efforts]:
        raise ValueError(f"{misplaced[0]} belongs above the [efforts] line.")
    _check_keys(efforts, EFFORTS, "effort")

    limits = {key: table[key] for key in _LIMITS if key in table}
    for key, value in (limits | efforts).items():
        if type(value) is not int or value < 0:
            raise ValueError(f"{key} must be a whole number of tokens, 0 or more, not {value!r}.")
    if "ceiling" in limits:
        limits.setdefault("default", limits["ceiling"])
        _check_within(limits["ceiling"], {"default": limits["default"], **efforts})
    return Profile(name, description, efforts=efforts, **limits)


def _check_keys(table: Mapping[str, Any], known: Collection[str], noun: str) -> None:
    for key in table:
        if key not in known:
            advice = did_you_mean(key, known) or f"The {noun}s are {', '.join(known)}."
            raise ValueError(f"unknown {noun} {key!r}. {advice}")


def _check_within(ceiling: int, budgets: Mapping[str, int]) -> None:
    for key, budget in budgets.items():
        if budget > ceiling:
            raise ValueError(f"{key} = {budget} is above the ceiling of {ceiling}.")
