"""Put together the tool calls of a chat stream, which not every server numbers."""

import json
from dataclasses import dataclass, field

from modelctl.explain.values import Json, integer, mapping, text


@dataclass(slots=True)
class _Call:
    id: str = ""
    name: str = ""
    is_custom: bool = False
    pieces: list[str] = field(default_factory=list)

    def is_followed_by(self, id_: str, name: str, piece: str, *, numbered: bool) -> bool:
        """Whether a delta that would otherwise go to this call begins the next one."""
        if not (name and self.name):
            return False
        if id_ and self.id:
            return id_ != self.id
        return not numbered and (name != self.name or (piece[:1] == "{" and self._is_whole()))

    def _is_whole(self) -> bool:
        if not self.pieces or not self.pieces[-1].rstrip().endswith("}"):
            return False
        try:
            json.loads("".join(self.pieces))
        except ValueError:
            return False
        return True


class StreamedCalls:
    def __init__(self) -> None:
        self._calls: list[_Call] = []
        self._by_key: dict[int | str, _Call] = {}

    def add(self, delta: Json) -> None:
        index, id_ = integer(delta.get("index")), str(delta.get("id") or "")
        custom = mapping(delta.get("custom"))
        body = custom or mapping(delta.get("function"))
        name, piece = text(body.get("name")), text(body.get("input" if custom else "arguments"))
        key = id_ if index is None else index
        call = self._by_key.get(key)
        if index is None and self._calls and not (id_ and call):
            call = self._calls[-1]
        if call is None or call.is_followed_by(id_, name, piece, numbered=index is not None):
            self._calls.append(call := _Call())
        self._by_key[key] = call
        call.id = call.id or id_
        call.is_custom |= bool(custom)
        if name != call.name:  # Some servers repeat it in every chunk, and others split it.
            call.name += name
        if piece:
            call.pieces.append(piece)

    def whole(self) -> list[Json]:
        return [
            {"custom": {"name": call.name, "input": "".join(call.pieces)}}
            if call.is_custom
            else {"function": {"name": call.name, "arguments": "".join(call.pieces)}}
            for call in self._calls
        ]
