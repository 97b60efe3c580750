"""Which servers must stop before one fits: python -m modelctl.router.room NAME CANDIDATE...

A program of its own, because planning takes a second and changes the working directory. A router
that was started before an upgrade still calls it, so its name, arguments and output must last.
"""

import json
import os
import sys
from collections import Counter
from collections.abc import Sequence
from functools import cache

from modelctl.errors import ModelctlError
from modelctl.router.decisions import fewest
from modelctl.servers.definition import store
from modelctl.servers.launch import placement
from modelctl.servers.launch.downloads import NotDownloaded, require_downloaded
from modelctl.servers.launch.placement import Claim
from modelctl.servers.launch.prepare import refusal_without, require_launchable


def victims_for(name: str, candidates: Sequence[str]) -> Sequence[str]:
    """Choose among `candidates`, least recently used first. Raises if not even all would do."""
    claims = {claim.name: claim for claim in placement.claims(besides=[name])}
    wanted = placement.wanted_endpoint(store.load(name))
    too_little: list[Counter[str]] = []

    def fits(leaving: Sequence[str]) -> bool:
        """Plan, unless `leaving` free no more than others that were not enough."""
        freed = Counter[str]()
        for each in leaving:
            freed.update(_held(each, claims.get(each), wanted.socket_path or wanted.port))
        if any(freed <= known for known in too_little):
            return False
        if refusal := _refusal(name, tuple(leaving)):
            too_little.append(freed)
        return refusal is None

    victims = fewest(candidates, fits, lambda n: claims[n].planned_bytes if n in claims else 0)
    if victims is None and (refusal := _refusal(name, tuple(candidates))):
        raise refusal
    if victims:
        try:
            require_downloaded(store.load(name), os.environ, replacing=True)
        except NotDownloaded as missing:
            missing.fetch(lambda _: None)
        require_launchable(name, victims)
    return victims or ()


def _held(name: str, claim: Claim | None, wanted_address: int | str) -> dict[str, int]:
    """Say what a server holds of each GPU. One with no plan or with the port is like no other."""
    if claim is None or not claim.planned_bytes:
        return {name: 1}
    port = {name: 1} if claim.address == wanted_address else {}
    return port | dict.fromkeys(claim.gpus or [""], claim.planned_bytes)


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
