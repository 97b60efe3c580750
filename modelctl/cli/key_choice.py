"""The choice of an API key on a command line: its options, its prompt, and showing a new key."""

import getpass
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from modelctl.cli import output
from modelctl.cli.install import offering
from modelctl.cli.narration import Narrator
from modelctl.client import LOOPBACK
from modelctl.errors import ModelctlError
from modelctl.servers.definition import keys, store
from modelctl.servers.definition.edits import Edits, StartRequest
from modelctl.servers.definition.keys import KeyNeeded, WayOut

_Result = TypeVar("_Result")


def carry_out(
    verb: str,
    operation: Callable[[StartRequest, Narrator], _Result],
    request: StartRequest,
    narrator: Narrator,
    new_key: bool,
    *,
    has_other_options: bool,
    yes: bool,
) -> _Result:
    """Run `start`, `add` or `restart`, and ask about any key or vLLM that it lacks."""

    def attempt(edits: Edits, made: str | None) -> _Result:
        try:
            with narrator.narrating():
                keyed = replace(edits, key=made or edits.key)
                launch = partial(operation, StartRequest(request.name, keyed), narrator)
                return offering(launch, narrator, yes=yes)
        finally:  # a load that fails or is interrupted leaves the key saved too
            with suppress(ModelctlError):
                if made and made in keys.saved(store.load(request.name)):
                    show_new_key(made, store.secrets_path(request.name), as_json=narrator.as_json)

    try:
        return attempt(request.edits, keys.new_key() if new_key else None)
    except KeyNeeded as refusal:
        is_bare = not (has_other_options or narrator.dry_run or request.edits.changes_settings)
        refusal.offer(f"modelctl {verb} {request.name}" if is_bare else None)
        if narrator.as_json or narrator.dry_run or not output.can_ask():
            raise
        try:
            way = _ask(refusal)
            edits = _taking(way, request.edits)
        except EOFError:
            print(file=sys.stderr)
            raise refusal from None
    return attempt(edits, keys.new_key() if way == keys.MAKE else None)


def _taking(way: WayOut, edits: Edits) -> Edits:
    match way:
        case keys.GIVE:
            return replace(edits, key=getpass.getpass("The key (not shown): ").strip())
        case keys.STAY_LOCAL:
            return replace(edits, flags=edits.flags | {"host": LOOPBACK})
        case keys.GO_WITHOUT:
            return replace(edits, scalars=edits.scalars | {"no_api_key": True})
    return edits


def show_new_key(key: str, file: Path, *, as_json: bool) -> None:
    """Show a key to the person who asked for it. A pipe may lead to a log, so it gets the path."""
    if sys.stdout.isatty() and not as_json:
        output.say(f"Its new API key: {key}\nTo read it again: cat {file}")
    else:
        output.note(f"Its new API key is in {file}")


def _ask(refusal: KeyNeeded) -> WayOut:
    ways = {str(number): way for number, way in enumerate(refusal.ways, 1)}
    listed = [f"  {number}. {way.meaning} ({way.words})" for number, way in ways.items()]
    print(refusal.message, *listed, sep="\n", file=sys.stderr)
    while True:
        print(f"Choose 1 to {len(ways)} [1]: ", end="", file=sys.stderr, flush=True)
        if way := ways.get(input().strip() or "1"):
            return way
