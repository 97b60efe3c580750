"""Read and check a file of prompts, and decide which fields of a row go to the server."""

import csv
import io
import json
import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from modelctl.errors import BadInput
from modelctl.tuning.store import digest
from modelctl.wording import size

Json = dict[str, Any]


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


SAMPLING = _names("""
    seed temperature top_p top_k min_p repetition_penalty logit_bias allowed_token_ids min_tokens
    ignore_eos stop_token_ids priority cache_salt user
""")
"""The fields that a replay passes on. They treat prompt and output alike."""

LIMITS = ("max_completion_tokens", "max_tokens")

_SPENT_ON_THE_PROMPT = _names("""
    messages chat_template chat_template_kwargs reasoning_effort enable_thinking documents
    add_generation_prompt continue_final_message add_special_tokens truncate_prompt_tokens
    truncation_side
""")
_OF_NO_EFFECT = _names("""
    tool_choice parallel_tool_calls include_stop_str_in_output skip_special_tokens
    spaces_between_special_tokens media_io_kwargs mm_processor_kwargs
""")
"""The fields that matter only with tools, stop strings or media, which rule out a replay."""

_SHOWN = _SPENT_ON_THE_PROMPT | {"tools", "response_format", "structured_outputs"}

_NO_REPLAY = {
    "tools": "tools",
    "response_format": "a grammar",
    "structured_outputs": "a grammar",
    "presence_penalty": "a presence penalty",
    "frequency_penalty": "a frequency penalty",
    "stop": "stop strings",
    "bad_words": "bad_words",
    "repetition_detection": "repetition_detection",
    "watermarking": "watermarking",
    "vllm_xargs": "vllm_xargs",
}

SENT = SAMPLING | _SPENT_ON_THE_PROMPT | _OF_NO_EFFECT | {*LIMITS, *_NO_REPLAY, "include_reasoning"}
"""The fields of a row that go to the server. Any other is only kept for the results."""


def why_no_replay(
    request: Json, defaults: Mapping[str, Any], forced: Collection[int]
) -> str | None:
    """Name any setting of the request or the server that a replay could not reproduce."""
    for name, reason in _NO_REPLAY.items():
        if request.get(name, defaults.get(name)) not in (None, 0, [], {}, "", {"type": "text"}):
            return reason
    if any(token in forced for token in request.get("stop_token_ids", ())):
        return "a stop token in the forced text"
    contents = (message.get("content") for message in request["messages"])
    parts = (part for content in contents if isinstance(content, list) for part in content)
    if any(isinstance(part, dict) and "text" not in part for part in parts):
        return "images or other media"
    return None


MAX_FILE_BYTES = 256 * 2**20
MAX_DEPTH = 64
_EXAMPLE = 'A line looks like {"prompt": "What is 6 * 7?", "answer": 42}, or use CSV with a header.'
_DECIMAL_COMMA = re.compile(r"-?[\d.\s]+,\d+\s?%?")
_KINDS: dict[str, tuple[tuple[type, ...], str]] = {
    **dict.fromkeys((*LIMITS, "seed", "top_k", "min_tokens"), ((int,), "a whole number")),
    **dict.fromkeys(("temperature", "top_p", "min_p"), ((int, float), "a number")),
    **{
        f"{of}_penalty": ((int, float), "a number")
        for of in ("presence", "frequency", "repetition")
    },
    **dict.fromkeys(("tools", "stop_token_ids", "allowed_token_ids"), ((list,), "a list")),
    **dict.fromkeys(("logit_bias", "chat_template_kwargs"), ((dict,), "an object")),
}


@dataclass(frozen=True)
class PromptRow:
    """One row of the file of prompts."""

    line: int
    request: Json
    answer: Any
    """The expected answer, or None if the row has none."""
    kept: Json
    """The fields that are not sent, such as `id`."""

    @property
    def question(self) -> str:
        return str(_content(self.request["messages"][-1]))

    @cached_property
    def identity(self) -> str:
        """Name what the model is shown. Rows that differ only in sampling are the same prompt."""
        shown = {name: value for name, value in self.request.items() if name in _SHOWN}
        shown["messages"] = [each | {"content": _content(each)} for each in shown["messages"]]
        return digest(json.dumps(shown, sort_keys=True))


def _content(message: Json) -> Any:
    """Return a message's text, however it was wrapped, or its parts if some are not text."""
    content = message.get("content")
    if isinstance(content, list) and all(isinstance(p, dict) and "text" in p for p in content):
        content = "\n".join(str(part["text"]) for part in content)
    return content.strip() if isinstance(content, str) else content


def read_prompts(path: Path) -> list[PromptRow]:
    text = _text_of(path)
    is_json = path.suffix.lower() != ".csv" and text.lstrip().startswith(("{", "["))
    is_json |= path.suffix.lower() in (".jsonl", ".ndjson")
    rows = _json_rows(path, text) if is_json else _csv_rows(path, text)
    prompts = []
    for line, row in rows:
        try:
            prompts.append(_prompt(line, row, SENT if is_json else {"messages"}))
        except ValueError as error:
            raise bad_line(path, line, str(error)) from None
    if not prompts:
        raise BadInput(f"{path} holds no prompts.", _EXAMPLE, code="bad-prompts")
    return prompts


def bad_line(path: Path, line: int, why: str, hint: str = _EXAMPLE) -> BadInput:
    return BadInput(f"{path}, line {line}: {why}.", hint, code="bad-prompts")


def _text_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise BadInput(f"{path} is over {size(MAX_FILE_BYTES)}, the limit for prompts.")
        return content.decode("utf-8-sig")
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise bad_line(path, line, "it is not UTF-8 text", "Save the file as UTF-8.") from None


def _json_rows(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    for line, content in enumerate(io.StringIO(text, newline=None), 1):
        try:
            if content.strip():
                yield line, _parsed(content.strip())
        except ValueError as error:
            raise bad_line(path, line, f"{error}; each line must be one whole object") from None


def _csv_rows(path: Path, text: str) -> Iterator[tuple[int, Json]]:
    csv.field_size_limit(MAX_FILE_BYTES)
    # Spreadsheets write semicolons where the comma is the decimal sign.
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    lines = io.StringIO(text, newline=None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    header: list[str] = []
    line = 1
    try:
        for cells in reader:
            if header and "".join(cells).strip():
                yield line, _csv_row(header, cells, delimiter)
            elif "".join(cells).strip():
                header = _header(cells)
            line = reader.line_num + 1
    except (csv.Error, ValueError) as error:
        hint = "The header names the columns, such as prompt,answer. Quote a text with a comma."
        raise bad_line(path, line, str(error), hint) from None


def _header(cells: list[str]) -> list[str]:
    ours = ("prompt", "messages", "answer")
    names = [name.lower() if name.lower() in ours else name for name in map(str.strip, cells)]
    if "prompt" not in names and "messages" not in names:
        raise ValueError("the header has no column named prompt or messages")
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise ValueError(f"the header names {repeated[0]} twice")
    return names


def _csv_row(header: list[str], cells: list[str], delimiter: str) -> Json:
    if "".join(cells[len(header) :]).strip():
        raise ValueError(f"it has {len(cells)} cells, and the header has {len(header)}")
    row: Json = {name: cell.strip() or None for name, cell in zip(header, cells, strict=False)}
    row.pop("", None)
    if delimiter == ";" and _DECIMAL_COMMA.fullmatch(answer := row.get("answer") or ""):
        raise ValueError(f"the answer {answer} may have a decimal comma; write it like 1234.5")
    if row.get("messages"):
        row["messages"] = _parsed(row["messages"])
    return row


def _parsed(text: str) -> Any:
    try:
        value = json.loads(text)
        too_deep = _is_deeper(value, MAX_DEPTH)
    except RecursionError:
        too_deep = True
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not JSON ({error.msg}, column {error.colno})") from None
    if too_deep:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
    return value


def _is_deeper(value: Any, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_is_deeper(each, levels - 1) for each in inner)


def _prompt(line: int, row: Any, sent: Collection[str]) -> PromptRow:
    if not isinstance(row, dict):
        raise ValueError("it is not a JSON object; each line must be one")
    row = {name: value for name, value in row.items() if value is not None}
    answer = row.pop("answer", None)
    row["messages"] = _messages(row.pop("prompt", None), row.get("messages"))
    request = {name: value for name, value in row.items() if name in sent}
    _check_request(request)
    kept = {name: value for name, value in row.items() if name not in sent}
    # A data frame writes a missing answer as NaN.
    missing = not str(answer).strip() or (isinstance(answer, float) and math.isnan(answer))
    return PromptRow(line, request, None if missing else answer, kept)


def _messages(prompt: Any, messages: Any) -> list[Json]:
    if prompt is not None and messages is not None:
        raise ValueError("it has both prompt and messages")
    if messages is None:
        if not isinstance(prompt, str) or not prompt.strip():
            raise ValueError("it needs messages, or a prompt that is text")
        return [{"role": "user", "content": prompt}]
    if not isinstance(messages, list) or not messages:
        raise ValueError("messages must be a list of at least one message")
    for number, message in enumerate(messages, 1):
        if not isinstance(message, dict) or not isinstance(message.get("role"), str):
            raise ValueError(f"message {number} must be an object with a role")
        if not isinstance(message.get("content"), str | list) and not message.get("tool_calls"):
            raise ValueError(f"message {number} needs content, as text or a list of parts")
    return messages


def _check_request(request: Json) -> None:
    # In a file made for fine-tuning, the model would be shown the answer.
    if request["messages"][-1]["role"] == "assistant" and not request.get("continue_final_message"):
        raise ValueError(
            "its last message is the assistant's; move that to answer, or set "
            "continue_final_message"
        )
    for name, (kinds, wanted) in _KINDS.items():
        if name in request and type(request[name]) not in kinds:
            raise ValueError(f"{name} must be {wanted}")
    if too_small := [name for name in LIMITS if request.get(name, 1) < 1]:
        raise ValueError(f"{too_small[0]} must be at least 1")
    try:
        json.dumps(request, ensure_ascii=False, allow_nan=False).encode()
    except ValueError:
        raise ValueError("it holds NaN, an infinity or half of a surrogate pair") from None
