"""Reading the usage that a reply reports, in any API's shape, and estimating what it does not."""

import json
import re
from contextlib import suppress
from typing import Any

# Quotes inside a JSON string are escaped, so generated text cannot match these.
_USAGE = re.compile(r'"usage":\s*(?=\{)')
_ENDING = re.compile(r'"(?:finish|stop)_reason":\s*"(\w+)"')
_RESPONSE = re.compile(r'"object":\s*"response"')
_RESPONSE_WAS_CUT = re.compile(r'"reason":\s*"max_output_tokens"')
_LATER_CHOICE = re.compile(r'"index":\s*[1-9]\d*,\s*"(?:delta|message|text)"')
_MOST_TOKENS = 2**40

_MEDIA = re.compile(rb'[,"][A-Za-z0-9+/]{4096,}')
_TOKEN_BYTES, _EVENT_BYTES, _MEDIA_TOKENS = 4, 256, 1000
"""Roughly: a token's text, a streamed event without its text, and an image or a sound."""


def figures_in(beginning: bytes, end: bytes) -> dict[str, int | None]:
    """Find the ledger's figures in a reply's `excerpt`. None is unknown."""
    text = (beginning + b"\n" + end).decode(errors="replace")
    counts = _counts(text)
    prompt, cached = counts.get("prompt_tokens"), counts.get("cached_tokens")
    if prompt is None and "input_tokens" in counts:
        # Anthropic's API leaves out of the input what its cache read or wrote.
        apart = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        prompt = sum(counts.get(name, 0) for name in apart)
        cached = counts.get("cache_read_input_tokens", cached)
    output = counts.get("completion_tokens", counts.get("output_tokens"))
    endings = _ENDING.findall(text)
    if "message_start" in text and not endings:
        output = None  # its first event has only a placeholder
    elif output is None and "total_tokens" in counts:  # embeddings and scores
        prompt = counts["total_tokens"] if prompt is None else prompt
        output = max(counts["total_tokens"] - prompt, 0)
    cut = None
    if _RESPONSE.search(text) and output is not None:
        cut = int(bool(_RESPONSE_WAS_CUT.search(text)))
    elif endings and not (end and "choices" in text and _LATER_CHOICE.search(text)):
        cut = sum(ending in ("length", "max_tokens") for ending in endings)
    nothing = 0 if output == 0 else None
    return {
        "prompt_tokens": prompt,
        "cached_tokens": cached,
        "thinking_tokens": counts.get("reasoning_tokens", nothing),
        "output_tokens": output,
        "cut_answers": nothing if cut is None else cut,
    }


def estimated_prompt(body: bytes | bytearray) -> int:
    text, media = _MEDIA.subn(b"", body)
    return len(text) // _TOKEN_BYTES + media * _MEDIA_TOKENS


def estimated_output(length: int, events: int) -> int:
    """Estimate a reply's tokens. An event has one, unless the server has joined several."""
    return max(events, (length - events * _EVENT_BYTES) // _TOKEN_BYTES)


def _counts(text: str) -> dict[str, int]:
    """Gather the counts of every `usage` and of its details. A later one replaces an earlier."""
    found: dict[str, Any] = {}
    for match in _USAGE.finditer(text):
        with suppress(ValueError, RecursionError):
            usage, _ = json.JSONDecoder().raw_decode(text, match.end())
            for part in (usage, *filter(lambda value: isinstance(value, dict), usage.values())):
                found |= {name: count for name, count in part.items() if _is_a_count(count)}
    return found


def _is_a_count(value: object) -> bool:
    return type(value) is int and 0 <= value < _MOST_TOKENS
