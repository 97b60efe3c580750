"""Reading the runtime's own words on a command line, as the release that is to run reads them."""

import os
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise

from modelctl.cli import output
from modelctl.errors import BadInput, ModelctlError
from modelctl.runtimes.base import Runtime
from modelctl.runtimes.flags import Flags
from modelctl.runtimes.install import Install
from modelctl.servers.definition import store
from modelctl.servers.definition.edits import Edits, edited
from modelctl.servers.definition.server import Server


def read(
    words: list[str], runtime: Runtime, find: Callable[[], Install | None], *, named: bool = False
) -> tuple[str | None, Flags]:
    """The line's model or server, and its flags. `named` means that --name gave the server.

    Only the install knows whether a flag that is new to modelctl takes a value. Finding it can
    take seconds, so it is asked only about a line that the tested release cannot read.
    """
    install, line = None, None
    with suppress(BadInput):
        line = runtime.read_line(words, runtime.tested_flags)
    if line is None or line.flags.keys() - runtime.tested_flags.by_name.keys():
        install = find()
        line = runtime.read_line(words, (install and install.flags) or runtime.tested_flags)
    if line.model is None and not named:
        if install:  # a mistyped switch takes the name for its value
            runtime.check_flags(line.flags, install, os.environ)
        _require_unswallowed(words, line.flags, runtime)
    for override in line.overrides():
        output.warn(override)
    return line.model, line.flags


def first_saved(names: list[str]) -> Server | None:
    """The first of these that is a server. A bad file is reported later, if it is needed at all."""
    known = store.names()
    with suppress(ModelctlError):
        return next((store.load(name) for name in names if name in known), None)
    return None


def install_for(runtime: Runtime, saved: Server | None, edits: Edits) -> Install | None:
    """What would run the line. Whatever keeps it from being found is the launch's to report."""
    from modelctl.servers.launch.environment import inherited
    from modelctl.servers.launch.target import target_of

    server = (
        saved if saved and saved.runtime == runtime.name else Server("any", "any", runtime.name)
    )
    with suppress(ModelctlError), output.progress() as progress:
        return target_of(edited(server, edits), inherited(os.environ), progress, pull=False).install
    return None


def _require_unswallowed(words: list[str], flags: Flags, runtime: Runtime) -> None:
    """For a line that names no server: in `--api-key KEY qwen`, the name would become a key."""
    for flag, value in flags.items():
        if isinstance(value, list) and tuple(value[-2:]) in pairwise(words):
            message = f"--{flag} takes every word after it, so no model or server is named."
            raise BadInput(message, "Put the name before the flags.")
        is_new = flag not in runtime.tested_flags.by_name
        if is_new and value in words and (value in store.names() or not store.names()):
            message = f"--{flag} takes the word after it, so no model or server is named."
            raise BadInput(message, "Put the name before the flags.")
