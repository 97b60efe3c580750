"""Which member of a pool gets a request, and the memory of where each conversation has been."""

from collections import OrderedDict, deque
from collections.abc import Sequence
from typing import NamedTuple

from modelctl.router.state import COMING_UP, UP, BackendState, State
from modelctl.servers.live.remote import STATES

BUSIER_FACTOR, BUSIER_MARGIN = 1.5, 8
"""A member is much busier once it has this many times another's requests, and this many more."""

FOLLOWERS = 3
"""How many new conversations follow a prompt that they share to its member. The rest spread."""

_MARKS_KEPT, _RESPONSES_KEPT = 30_000, 5_000
_MARKS_PER_REQUEST = 16
_PLACEMENTS_KEPT = 64


class Member(NamedTuple):
    name: str
    state: str
    load: int
    """The requests that this router has sent to it or holds for it."""
    newcomers: int = 0
    """How many of the latest new conversations went to it."""


def choose(members: Sequence[Member], home: str | None) -> str:
    """Choose among the members that can serve soonest. `home` has the conversation in its cache."""
    best = min(rank(member.state) for member in members)
    able = [member for member in members if rank(member.state) == best]
    idlest = min(able, key=lambda member: (member.load, member.newcomers))
    for member in able:
        if member.name == home and member.load < BUSIER_FACTOR * idlest.load + BUSIER_MARGIN:
            return member.name
    return idlest.name


def rank(state: str) -> int:
    return STATES.index(state)


def state_of(backend: BackendState, now: float, *, yielding: bool) -> str:
    """Put a backend's state in a client's words. One that is `yielding` drains for an eviction."""
    if backend.reported == "hung":
        return backend.reported
    if backend.state in UP and (yielding or not backend.serves):
        return "draining"
    if backend.reported:
        was_sent_to = backend.in_flight or backend.last_used > backend.seen_at
        is_waking = backend.reported == "asleep" and was_sent_to
        return "starting" if is_waking else backend.reported
    if backend.state in UP:
        return "ready"
    if backend.state in COMING_UP:
        return "starting"
    if backend.on_demand and now >= backend.retry_at:
        return "starting" if backend.in_use else "asleep"
    return "failed" if backend.state is State.FAILED else "stopped"


class _Prefix(NamedTuple):
    member: str
    is_whole: bool
    """Whether a request ended here, so that one which goes on from here is its next turn."""
    followers: int


class Affinity:
    """Where prompts have been sent, by the marks of their prefixes, and who made each response."""

    def __init__(self) -> None:
        self._prefixes: OrderedDict[int, _Prefix] = OrderedDict()
        self._keepers: OrderedDict[str, str] = OrderedDict()
        self._placements: deque[str] = deque(maxlen=_PLACEMENTS_KEPT)

    def home(self, marks: Sequence[int]) -> str | None:
        """Find the member with the longest prefix, unless many conversations share only that."""
        if (mark := self._deepest(marks)) is None:
            return None
        prefix = self._prefixes[mark]
        return prefix.member if prefix.is_whole or prefix.followers < FOLLOWERS else None

    def newcomers(self, member: str) -> int:
        return self._placements.count(member)

    def note(self, marks: Sequence[int], member: str) -> None:
        """Remember that a prompt went to a member."""
        if not marks:
            self._placements.append(member)
            return
        deepest = self._deepest(marks)
        if deepest is None or not self._prefixes[deepest].is_whole:
            self._placements.append(member)
        # The deepest is always among those kept, or its followers would go uncounted.
        kept = {*marks[:: len(marks) // _MARKS_PER_REQUEST + 1], marks[-1], deepest or marks[-1]}
        for mark in kept:
            known = self._prefixes.pop(mark, None) or _Prefix(member, False, 0)
            is_last = mark == marks[-1]
            self._prefixes[mark] = _Prefix(
                member if is_last else known.member,
                known.is_whole or is_last,
                known.followers + (mark == deepest),
            )
        while len(self._prefixes) > _MARKS_KEPT:
            self._prefixes.popitem(last=False)

    def keeper(self, response: str) -> str | None:
        return self._keepers.get(response)

    def note_response(self, response: str, member: str) -> None:
        self._keepers[response] = member
        if len(self._keepers) > _RESPONSES_KEPT:
            self._keepers.popitem(last=False)

    def _deepest(self, marks: Sequence[int]) -> int | None:
        return next(filter(self._prefixes.__contains__, reversed(marks)), None)
