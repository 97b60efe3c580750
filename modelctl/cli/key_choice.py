"""The choice of an API key on a command line: its options, its prompt, and showing a new key."""

import getpass
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from modelctl.cli import output
from modelctl.client import LOOPBACK
from modelctl.errors import ModelctlError
from modelctl.servers.definition import keys, store
from modelctl.servers.definition.edits import Edits
from modelctl.servers.definition.keys import KeyNeeded, WayOut

_Result = TypeVar("_Result")


@dataclass
class KeyChoice:
    """Carries out `start`, `add` or `restart`, and asks about the key if that is refused."""

    verb: str
    name: str
    edits: Edits
    as_json: bool
    new_key: bool
    dry_run: bool = False
    has_other_options: bool = False

    def run(self, operation: Callable[[Edits], _Result]) -> _Result:
        try:
            return self._attempt(operation)
        except KeyNeeded as refusal:
            is_bare = not (self.has_other_options or self.dry_run or _changes(self.edits))
            refusal.offer(f"modelctl {self.verb} {self.name}" if is_bare else None)
            if self.as_json or self.dry_run or not (sys.stdin.isatty() and sys.stderr.isatty()):
                raise
            try:
                self._take(_ask(refusal))
            except EOFError:
                print(file=sys.stderr)
                raise refusal from None
        return self._attempt(operation)

    def _take(self, way: WayOut) -> None:
        edits = self.edits
        match way:
            case keys.MAKE:
                self.new_key = True
            case keys.GIVE:
                self.edits = replace(edits, key=getpass.getpass("The key (not shown): ").strip())
            case keys.STAY_LOCAL:
                self.edits = replace(edits, flags=edits.flags | {"host": LOOPBACK})
            case keys.GO_WITHOUT:
                self.edits = replace(edits, scalars=edits.scalars | {"no_api_key": True})

    def _attempt(self, operation: Callable[[Edits], _Result]) -> _Result:
        if not self.new_key:
            return operation(self.edits)
        key = keys.new_key()
        try:
            return operation(replace(self.edits, key=key))
        finally:  # a load that fails or is interrupted leaves the key saved too
            with suppress(ModelctlError):
                if key in keys.saved(store.load(self.name)):
                    show_new_key(key, store.secrets_path(self.name), as_json=self.as_json)


def show_new_key(key: str, file: Path, *, as_json: bool) -> None:
    """Show a key to the person who asked for it. A pipe may lead to a log, so it gets the path."""
    if sys.stdout.isatty() and not as_json:
        output.say(f"Its new API key: {key}\nTo read it again: cat {file}")
    else:
        output.note(f"Its new API key is in {file}")


def _changes(edits: Edits) -> bool:
    return bool(edits.flags or edits.env or edits.unset or edits.scalars.keys() - {"runtime"})


def _ask(refusal: KeyNeeded) -> WayOut:
    ways = {str(number): way for number, way in enumerate(refusal.ways, 1)}
    listed = [f"  {number}. {way.meaning} ({way.words})" for number, way in ways.items()]
    print(refusal.message, *listed, sep="\n", file=sys.stderr)
    while True:
        print(f"Choose 1 to {len(ways)} [1]: ", end="", file=sys.stderr, flush=True)
        if way := ways.get(input().strip() or "1"):
            return way
