"""Which servers must stop before one fits: python -m modelctl.router.room NAME CANDIDATE...

A program of its own, because planning takes a second and changes the working directory. A router
that was started before an upgrade still calls it, so its name, arguments and output must last.
"""

import json
import os
import sys
from collections.abc import Sequence
from functools import cache

from modelctl.errors import ModelctlError
from modelctl.router.decisions import fewest
from modelctl.servers.definition import store
from modelctl.servers.launch.downloads import NotDownloaded, require_downloaded
from modelctl.servers.launch.prepare import refusal_without, require_launchable


def victims_for(name: str, candidates: Sequence[str]) -> Sequence[str]:
    """Choose among `candidates`, least recently used first. Raises if not even all would do."""
    victims = fewest(candidates, lambda leaving: _refusal(name, tuple(leaving)) is None)
    if victims is None and (refusal := _refusal(name, tuple(candidates))):
        raise refusal
    if victims:
        try:
            require_downloaded(store.load(name), os.environ, replacing=True)
        except NotDownloaded as missing:
            missing.fetch(lambda _: None)
        require_launchable(name, victims)
    return victims or ()


@cache
def _refusal(name: str, leaving: tuple[str, ...]) -> ModelctlError | None:
    try:
        return refusal_without(name, leaving)
    except ModelctlError as error:
        return error  # such as its port being taken, which an eviction can mend too


if __name__ == "__main__":
    try:
        json.dump({"victims": victims_for(sys.argv[1], sys.argv[2:])}, sys.stdout)
    except ModelctlError as error:
        json.dump({"error": error.problem._asdict()}, sys.stdout)
