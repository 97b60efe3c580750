"""Finding and reading profiles, and handing one to a server."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Annotated

from modelctl import paths, schema
from modelctl.budget.policy import EFFORTS, Profile
from modelctl.errors import BadInput
from modelctl.wording import did_you_mean

DEFAULT_PROFILE = "open"
NAME_VARIABLE = "MODELCTL_PROFILE"
CONTENT_VARIABLE = "MODELCTL_PROFILE_JSON"
ROUTED_VARIABLE = "MODELCTL_ROUTED_PROFILE_JSON"
"""The same, for a runtime that cannot apply a profile, and leaves that to the router."""

_LIMITS = ("default", "ceiling", "answer_reserve")
_TOKENS = "a whole number of tokens, 0 or more"
_Tokens = Annotated[int, _TOKENS]
_MAX_FILE_BYTES = 16 * 1024


def profile_files() -> dict[str, Path]:
    """List the profiles by name. A user's file hides a shipped one of the same name."""
    folders = (paths.shipped("profiles"), paths.profiles_dir())
    found = {file.stem: file for folder in folders for file in folder.glob("[!.]*.toml")}
    return dict(sorted(found.items()))


def load_profile(name: str) -> Profile:
    files = profile_files()
    if name not in files:
        choices = f"Choose from {', '.join(files)}, or add your own in {paths.profiles_dir()}."
        hint = did_you_mean(name, files) or choices
        raise BadInput(f"There is no profile named {name!r}.", hint, code="unknown-profile")
    hint = f"Edit it. {paths.shipped('profiles') / 'action.toml'} is an example."
    with schema.blaming(files[name], "invalid-profile", hint):
        return _from_table(name, schema.parse_toml(_read(files[name])))


def as_environment(profile: Profile, variable: str = CONTENT_VARIABLE) -> dict[str, str]:
    """Hand a server the profile's content, so that a restart after a crash ignores later edits."""
    return {variable: json.dumps(asdict(profile), separators=(",", ":"))}


def profile_in(environment: Mapping[str, str], variable: str = CONTENT_VARIABLE) -> Profile | None:
    """The profile that a launch's environment hands to its server."""
    content = environment.get(variable)
    return schema.restore(Profile, json.loads(content)) if content else None


@cache
def profile_in_force() -> Profile:
    """The profile that modelctl handed to this server, or that a hand-run `vllm serve` names."""
    return profile_in(os.environ) or load_profile(os.environ.get(NAME_VARIABLE) or DEFAULT_PROFILE)


def _read(file: Path) -> str:
    try:
        if file.stat().st_size > _MAX_FILE_BYTES:
            raise BadInput(f"It is larger than {_MAX_FILE_BYTES // 1024} KiB.")
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise BadInput("It is not saved as UTF-8.") from None
    except OSError as error:
        raise BadInput(f"It cannot be read: {error.strerror}.") from None


def _from_table(name: str, table: schema.Table) -> Profile:
    if not table:
        raise BadInput("It is empty.")
    limits = dict.fromkeys(_LIMITS, _Tokens)
    schema.check(table, {"description": str, **limits, "efforts": schema.Table}, noun="key")
    efforts = table.get("efforts", {})
    if misplaced := [key for key in limits if key in efforts]:
        raise BadInput(f"{misplaced[0]} belongs above the [efforts] line.")
    schema.check(efforts, dict.fromkeys(EFFORTS, _Tokens), noun="effort")

    ceiling = table.get("ceiling")
    for key, tokens in ({key: table[key] for key in limits if key in table} | efforts).items():
        if tokens < 0:
            raise BadInput(f"{key} must be {_TOKENS}, not {tokens}.")
        if ceiling is not None and tokens > ceiling >= 0 and key != "answer_reserve":
            raise BadInput(f"{key} = {tokens} is above the ceiling of {ceiling}.")
    table.setdefault("default", ceiling)
    return Profile(name, **table)
