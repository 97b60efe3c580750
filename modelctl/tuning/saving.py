"""Writing a recommendation down as a profile."""

import re
from pathlib import Path

import tomlkit

from modelctl import paths
from modelctl.budget.profiles import profile_files
from modelctl.errors import BadInput
from modelctl.files import write_atomically
from modelctl.tuning.curve import Point

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")


def profile_path(name: str, *, overwrite: bool) -> Path:
    if not _NAME.fullmatch(name):
        hint = "Use up to 64 letters, digits, dots, dashes and underscores."
        raise BadInput(f"{name!r} cannot be a profile's name.", hint)
    if not overwrite and (existing := profile_files().get(name)):
        message = f"There is already a profile named {name}, in {existing}."
        raise BadInput(message, "Choose another name, or add --force.", code="profile-exists")
    return paths.profiles_dir() / f"{name}.toml"


def save_profile(name: str, point: Point, description: str, *, overwrite: bool) -> Path:
    """It has no ceiling: a request can still ask for more, as the next run of `tune` does."""
    path = profile_path(name, overwrite=overwrite)
    table = {"description": description, "default": point.budget, "answer_reserve": point.reserve}
    write_atomically(path, tomlkit.dumps(table), mode=0o644)
    return path
