"""Marks for the prefixes of a request's prompt, by which a pool knows a conversation again.

A mark is a checksum of the prompt up to the end of a message. Only what the model reads counts,
since clients move cache hints from turn to turn, and write old text as a string or as a block.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple
from zlib import crc32

import msgspec
from msgspec import Raw

from modelctl.router.api import Body

_MESSAGES, _BLOCKS = 24, 12
"""How many are read. Conversations that share more than this count as one."""

_TEXT_CUTS = [*range(16, 512, 16), *range(512, 2**15, 128)]
"""Where a plain prompt is marked, as it has no messages."""

_WORTH_FOLLOWING_BYTES = 512
"""A shorter system prompt saves too little to draw a conversation to its member."""

_DOCUMENT_BYTES = 2048
"""A longer text is also marked here, since other questions may be put after the same document."""

_CHANGING = b'"x-anthropic-billing-header'
"""Begins a block that differs in each of Claude Code's requests, and that the server drops."""

_RESPONSE_ID = re.compile(rb'"([\w-]{1,200})"')
_SYSTEM_ROLES = (Raw(b'"system"'), Raw(b'"developer"'))
_NOTHING = Raw()


class _Prompt(msgspec.Struct):
    system: Raw = _NOTHING
    instructions: Raw = _NOTHING
    messages: Raw = _NOTHING
    input: Raw = _NOTHING
    prompt: Raw = _NOTHING
    previous_response_id: Raw = _NOTHING


class _Part(msgspec.Struct):
    """A message, or a block of one."""

    role: Raw = _NOTHING
    content: Raw = _NOTHING
    text: Raw = _NOTHING
    image_url: Raw = _NOTHING
    source: Raw = _NOTHING
    output: Raw = _NOTHING


def _first(count: int) -> "msgspec.json.Decoder[Any]":
    """Make a reader of an array's first items. The rest take no memory."""
    fields = [(f"item{at}", _Part | None, None) for at in range(count)]
    return msgspec.json.Decoder(msgspec.defstruct("_First", fields, array_like=True))


_PROMPT = msgspec.json.Decoder(_Prompt)
_FIRST_MESSAGES, _FIRST_BLOCKS = _first(_MESSAGES), _first(_BLOCKS)


class Thread(NamedTuple):
    """What ties a request to earlier ones."""

    marks: list[int]
    """Shortest prefix first."""
    previous_response: str | None = None


def thread_of(body: Body, pool: str, route: str) -> Thread:
    if body.is_form:
        return Thread([])
    prompt, marks = body.read(_PROMPT), []
    checksum, length = crc32(pool.encode()), 0
    with suppress(msgspec.DecodeError):  # the server will say what is wrong with it
        for piece, may_be_shared in _pieces(prompt, is_plain=route == "/v1/completions"):
            checksum, length = crc32(piece, checksum), length + len(piece)
            if not may_be_shared or length >= _WORTH_FOLLOWING_BYTES:
                marks.append(length << 32 | checksum)
    previous = prompt.previous_response_id and _RESPONSE_ID.fullmatch(prompt.previous_response_id)
    return Thread(marks, previous[1].decode() if previous else None)


def _pieces(prompt: _Prompt, *, is_plain: bool) -> Iterator[tuple[memoryview | bytes, bool]]:
    """Yield the prompt piece by piece, each with whether it is only part of a system prompt."""
    if is_plain:
        text = memoryview(prompt.prompt)[:-1]
        for start, end in zip([0, *_TEXT_CUTS], _TEXT_CUTS, strict=False):
            if end > len(text):
                return
            yield text[start:end], False
        return
    turns = prompt.messages or prompt.input
    messages = _parts(turns, _FIRST_MESSAGES) or [_Part(content=turns)]
    if system := prompt.system or prompt.instructions:
        messages.insert(0, _Part(_SYSTEM_ROLES[0], system))
    for message in messages:
        content, is_system = message.content or message.output, message.role in _SYSTEM_ROLES
        for block in _parts(content, _FIRST_BLOCKS) or [_Part(text=content)]:
            text = memoryview(block.text or block.image_url or block.source or block.content)
            if text and text[: len(_CHANGING)] != _CHANGING:
                yield text[:_DOCUMENT_BYTES], is_system
                if len(text) > _DOCUMENT_BYTES:
                    yield text[_DOCUMENT_BYTES:], is_system


def _parts(array: Raw, reader: "msgspec.json.Decoder[Any]") -> list[_Part]:
    if bytes(memoryview(array)[:1]) != b"[":
        return []
    return [*filter(None, msgspec.structs.astuple(reader.decode(array)))]
