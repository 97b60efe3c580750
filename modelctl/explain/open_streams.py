"""Sort a file's events into their streams, which may be interleaved."""

from collections.abc import Iterator
from itertools import islice

from modelctl.explain.documents import Unreadable
from modelctl.explain.readers.base import Exchange
from modelctl.explain.streams import Stream, open_stream, stream_id
from modelctl.explain.values import Json, Unrecognised

AWAITING_USAGE = 256
"""How many finished streams are held, since the usage comes in a chunk after the finish."""
UNFINISHED = 10_000
"""Beyond this many at once, the oldest is taken to be lost."""

Closed = Iterator[Exchange | Unreadable]


class OpenStreams:
    def __init__(self) -> None:
        self._open: dict[str, tuple[int, Stream]] = {}
        self._finished: dict[str, None] = {}
        self._latest = ""
        self._interleaved = False
        self.any_seen = False

    def add(self, line: int, event: Json) -> Closed:
        """An event that names no stream belongs to the same one as the event before it."""
        key = stream_id(event) or self._latest
        if key != self._latest and key in self._open:
            self._interleaved = True
        if key in self._open and not self._open[key][1].continues_with(event):
            yield from self._close(key)
        if key not in self._open:
            if event.get("choices") == [] or event.get("type") == "ping":
                return  # Too little to begin a stream with.
            self._open[key] = line, open_stream(event)
        self._latest, self.any_seen, stream = key, True, self._open[key][1]
        stream.add(event)
        if stream.has_ended:
            self._finished[key] = None
        else:
            self._finished.pop(key, None)
        if len(self._finished) > AWAITING_USAGE:
            yield from self._close(next(iter(self._finished)))
        if len(self._open) > UNFINISHED:
            yield from self._close(next(iter(self._open)))

    def get(self, event: Json) -> Stream | None:
        """The open stream that has this event's id."""
        found = self._open.get(stream_id(event)) if self._open else None
        return found[1] if found else None

    def end_latest(self) -> Closed:
        """At `[DONE]`, which does not say whose it is once there are several."""
        is_alone = list(islice(self._open, 2)) == [self._latest]
        if not self._interleaved and (is_alone or self._latest in self._finished):
            yield from self._close(self._latest)

    def close_finished(self) -> Closed:
        for key in list(self._finished):
            yield from self._close(key)

    def close_all(self) -> Closed:
        for key in list(self._open):
            yield from self._close(key)

    def _close(self, key: str) -> Closed:
        line, stream = self._open.pop(key)
        self._finished.pop(key, None)
        try:
            yield Exchange(line, stream.choices())
        except (Unrecognised, RecursionError) as error:
            yield Unreadable(line, str(error))
