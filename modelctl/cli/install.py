"""The `install` verb, and the offer that other verbs make when a launch finds no vLLM."""

import signal
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, TypeVar

import typer

from modelctl.cli import options, output
from modelctl.cli.layout import table
from modelctl.cli.narration import Narrator
from modelctl.errors import BadInput
from modelctl.runtimes import installs
from modelctl.runtimes.install import find_install
from modelctl.runtimes.installs import NotInstalled
from modelctl.runtimes.vllm.flag_table import TESTED_VERSION
from modelctl.servers.operations import installing
from modelctl.servers.operations.installing import Build
from modelctl.wording import size

DEFAULT_VERSION = installs.version_named(TESTED_VERSION)

_Result = TypeVar("_Result")


def command(
    version: Annotated[
        str | None, typer.Argument(metavar="[VERSION]", help=f"{DEFAULT_VERSION} unless given.")
    ] = None,
    index: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Look in this index first, as for a CUDA 12 build."),
    ] = None,
    emulate: Annotated[
        bool, typer.Option("--emulate", help="Install even if this GPU cannot run it.")
    ] = False,
    listing: Annotated[
        bool, typer.Option("--list", help="List the installs, and the servers that need each.")
    ] = False,
    remove: Annotated[
        bool, typer.Option("--remove", help="Delete VERSION, unless a server needs it.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="With --remove, go on even if a rollback needs it.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Install vLLM in a folder of modelctl's own, or list or remove such installs.

    The build is chosen from the driver and the card. uv fetches it, with your own settings.
    """
    if listing + remove + bool(index or emulate) > 1 or (listing and version) or force > remove:
        message = "--list stands alone, and --remove goes only with VERSION and --force."
        raise BadInput(message, "See `modelctl install --help`.", code="usage")
    if listing:
        return _list(as_json)
    if remove and version is None:
        raise BadInput("Name the version to remove.", "See: modelctl install --list")
    version = installs.version_named(DEFAULT_VERSION if version is None else version)
    folder = installs.folder_of(version)
    with Narrator(as_json).narrating() as narrator:
        if remove:
            installing.uninstall(version, narrator, force=force)
            changed = True
            headline = f"Removed vLLM {version}. uv may still cache its packages."
        else:
            changed = False
            if version not in installs.versions():
                build = installing.choose_build(emulate=emulate, index=index)
                changed = _install(version, build, narrator)
                if not (build.cuda or index):
                    output.note("There is no GPU here that it can use, so servers need --emulate.")
            if index and not changed:
                narrator.warn(f"To use --index, first: modelctl install --remove {version}")
            done = f"Installed vLLM {version}" if changed else f"vLLM {version} is already"
            flag = "" if version == _default() else f" --vllm {version}"
            headline = f"{done} in {folder}\nUse it: modelctl start MODEL{flag}"
    result = {"version": version, "folder": str(folder), "changed": changed}
    return output.report(
        result | {"warnings": narrator.warnings}, lambda: output.say(headline), as_json=as_json
    )


def offering(attempt: Callable[[], _Result], narrator: Narrator, *, yes: bool) -> _Result:
    """Attempt a launch. If it lacks its vLLM, install that with the user's leave and try again."""
    try:
        return attempt()
    except NotInstalled as missing:
        if narrator.dry_run:
            raise
        version = missing.version or DEFAULT_VERSION
        build = installing.choose_build(emulate=missing.emulate)
        can_ask = not narrator.as_json and output.can_ask()
        if yes or can_ask:
            narrator.progress("Checking the model")
            missing.check_launch(version)
        if not (yes or (can_ask and _agrees(missing, version, build))):
            missing.hint = f"{missing.hint}\nOr add --yes, and this command will install it."
            raise
    if _install(version, build, narrator):
        output.note(f"Installed vLLM {version} in {installs.folder_of(version)}")
    return attempt()


def _agrees(missing: NotInstalled, version: str, build: Build) -> bool:
    question = f"Install vLLM {version}? It takes up to {size(build.needed_bytes)}."
    return output.agrees(f"{missing.message}\n{question}")


def _install(version: str, build: Build, narrator: Narrator) -> bool:
    """Install, and take a kill or a closed terminal as Ctrl-C, which clears up after itself."""
    fatal = [s for s in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(s) == signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, signal.default_int_handler)
    try:
        return installing.install(version, build, narrator)
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


def _default() -> str | None:
    """Name the install that a new server would get. A vLLM of the user's own comes before any."""
    with suppress(BadInput):
        return installs.version_at(find_install("vllm").executable)
    return None


def _list(as_json: bool) -> None:
    default = _default()
    uses = {version: installing.uses_of(version) for version in installs.versions()}
    described = [
        {
            "version": version,
            "folder": str(installs.folder_of(version)),
            "default": version == default,
            "servers": [use._asdict() for use in users],
        }
        for version, users in uses.items()
    ]
    body = [
        [
            f"{version} (default)" if version == default else version,
            ", ".join(map(str, users)) or "-",
            str(installs.folder_of(version)),
        ]
        for version, users in uses.items()
    ]
    nothing = "modelctl has installed no vLLM. Install one: modelctl install"
    text = table(["VERSION", "NEEDED BY", "FOLDER"], body) if body else nothing
    output.report({"installs": described}, lambda: output.say(text), as_json=as_json)
