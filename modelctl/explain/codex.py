"""Read Codex's session files, and what `codex exec --json` prints.

Neither keeps a finish reason. A session file has each response's items and, only if the server
brought it to an end, its usage. A failure is told once, where its turn ends.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from modelctl.explain.choice import NOT_KEPT, Caveat, Choice, Exchange, Found
from modelctl.explain.documents import Unreadable
from modelctl.explain.response import read_response
from modelctl.explain.transcripts import (
    ASK_THE_SERVER,
    BROKE_OFF,
    CLOSED,
    INTERRUPTED,
    RETRIED,
    STOPS_EARLY,
    Account,
    failed,
)
from modelctl.explain.values import Json, Unrecognised, integer, mapping, quoted, text

KEEPS_NO_FAILURES = Caveat(
    "Early releases of Codex save no error in a session file, so a failed request may go unseen."
)
ONLY_THE_LAST = Caveat(
    "`codex exec --json` shows only the last response of each turn. Its session file has them all."
)
COMPLETED = Account("stop", "Codex keeps no finish reason, and took it as complete")
UNTOLD = Account(NOT_KEPT, "the transcript does not say how it ended", ASK_THE_SERVER)
RAISE_THE_LIMIT = "Raise the server's --max-model-len, or its max_new_tokens: Codex sets no limit."
USABLE_PERCENT = 95
"""How much of the context Codex reports as its window."""
_KINDS = (
    *("session_meta", "turn_context", "response_item", "token_usage_record"),
    *("compacted", "event_msg"),
)
_SAID_BY_THE_SERVER = ("length", "content_filter")
"""Such a response has its usage, unlike one that failed."""
_INCOMPLETE = re.compile(r"Incomplete response returned, reason: (\w+)")
_RETRY = re.compile("Re-?connecting")
_TOOL_STOPPED = re.compile("^aborted$|aborted by user")
_LOST = re.compile("Transport error|idle timeout|error decoding response body")


def _account(said: str) -> Account:
    signal = f"Codex says {quoted(said, 160)}"
    if incomplete := _INCOMPLETE.search(said):
        if incomplete[1] == "content_filter":
            return Account("content_filter", signal)
        return Account("length", signal, RAISE_THE_LIMIT)
    if "stream closed before response.completed" in said:
        return CLOSED
    return Account(None, error=signal) if _LOST.search(said) else failed(said)


@dataclass(slots=True)
class _Response:
    line: int
    items: list[Json] = field(default_factory=list)
    usage: Json | None = None
    is_over: bool = False
    """Whether the next item begins another response."""
    broke_off: bool = False
    calls_ran: bool = False

    @property
    def is_whole(self) -> bool:
        return bool(self.usage) or (self.calls_ran and not self.broke_off)


class CodexSession:
    """Gathers the lines of one session file into responses."""

    def __init__(self) -> None:
        self._response: _Response | None = None
        self._model, self._window = "", 0
        self._inherited = 0
        """Lines before this ordinal are a subagent's copy of its parent's."""
        self._last_count: object = None
        self._has_usage_records = self._in_turn = self._failed = self._tool_was_stopped = False

    @staticmethod
    def recognises(kind: str, entry: Json) -> bool:
        return "payload" in entry and ("timestamp" in entry or kind in _KINDS)

    def read(self, line: int, entry: Json) -> Iterator[Found]:
        if (
            entry["type"] not in _KINDS
            or 0 < (integer(entry.get("ordinal")) or 0) < self._inherited
        ):
            return
        payload = mapping(entry["payload"])
        match entry["type"]:
            case "session_meta":  # Several files may have been joined.
                yield from self.finish()
                self._has_usage_records, self._last_count, self._window = False, None, 0
                self._inherited = integer(payload.get("subagent_history_start_ordinal")) or 0
            case "turn_context":
                self._model = text(payload.get("model"))
                if self._response:
                    self._response.is_over = True
            case "response_item":
                yield from self._item(line, payload)
            case "token_usage_record":
                self._has_usage_records = True
                yield from self._counted(line, mapping(payload.get("usage")))
            case "compacted" if self._response and not self._response.items:
                self._response = None  # Its count is that of the summary.
            case "event_msg":
                yield from self._event(line, payload)

    def finish(self) -> Iterator[Found]:
        yield from self._close(UNTOLD)
        if self._in_turn:
            self._in_turn = False
            yield STOPS_EARLY

    def _item(self, line: int, item: Json) -> Iterator[Found]:
        kind, response = text(item.get("type")), self._response
        if kind.endswith("_output"):
            self._tool_was_stopped = bool(_TOOL_STOPPED.search(str(item.get("output"))[-40:]))
            if response and not response.usage:
                response.is_over = response.calls_ran = True
        elif kind == "reasoning" or kind.endswith("_call") or item.get("role") == "assistant":
            if response and response.is_over:
                yield from self._close(BROKE_OFF if response.broke_off else UNTOLD)
            self._response = self._response or _Response(line)
            self._response.items.append(item)
            self._failed = False
        elif response and item.get("role") == "user":
            response.is_over = True

    def _counted(self, line: int, usage: Json) -> Iterator[Found]:
        """Take a response's usage, which early releases write before its items."""
        if self._response and self._response.usage:
            yield from self._close(UNTOLD)
        response = self._response = self._response or _Response(line)
        response.usage, response.is_over = usage, bool(response.items)

    def _event(self, line: int, event: Json) -> Iterator[Found]:
        match event.get("type"):
            case "token_count":
                yield from self._token_count(line, mapping(event.get("info")))
            case "task_started":
                yield from self.finish()
                self._in_turn, self._failed, self._tool_was_stopped = True, False, False
                self._window = integer(event.get("model_context_window")) or 0
            case "user_message" if not self._in_turn:
                yield from self._close(UNTOLD)
            case "error":
                yield from self._fail(line, _account(text(event.get("message"))))
            case "task_complete":
                if (error := mapping(event.get("error"))) and not self._failed:
                    yield from self._fail(line, _account(text(error.get("message"))))
                yield from self._close(COMPLETED)
                self._in_turn = False
            case "turn_aborted":
                if not self._tool_was_stopped or not (self._response and self._response.usage):
                    yield from self._fail(line, INTERRUPTED)
                yield from self._close(UNTOLD)
                self._in_turn = False

    def _token_count(self, line: int, info: Json) -> Iterator[Found]:
        """Read the running totals, which are written again unchanged after a request fails."""
        total, last = info.get("total_token_usage"), mapping(info.get("last_token_usage"))
        response, count = self._response, (total, last)
        self._window = integer(info.get("model_context_window")) or self._window
        is_inherited = not (response or self._last_count or total == last)
        is_new = count != self._last_count and last.get("output_tokens") and not is_inherited
        self._last_count = count
        if is_new and not self._has_usage_records:
            yield from self._counted(line, last)
        elif response:
            response.is_over, response.broke_off = True, not response.usage

    def _fail(self, line: int, account: Account) -> Iterator[Found]:
        """End the response that was under way, or else one that left no item."""
        if (last := self._response) and (
            account.finish not in _SAID_BY_THE_SERVER
            if last.usage
            else account.finish == "error" and last.is_whole
        ):
            yield from self._close(UNTOLD)
        response, self._response, self._failed = self._response or _Response(line), None, True
        yield self._exchange(response, account)

    def _close(self, if_uncounted: Account) -> Iterator[Found]:
        response, self._response = self._response, None
        if not response:
            return
        yield self._exchange(response, COMPLETED if response.is_whole else if_uncounted)
        if not self._in_turn:
            yield KEEPS_NO_FAILURES

    def _exchange(self, response: _Response, account: Account) -> Exchange | Unreadable:
        usage = response.usage or {}
        details = {"reasoning_tokens": usage.get("reasoning_output_tokens")}
        body = {"status": "", "model": self._model, "output": response.items}
        try:
            [choice] = read_response(body | {"usage": usage | {"output_tokens_details": details}})
        except (Unrecognised, RecursionError) as error:
            return Unreadable(response.line, str(error))
        if account in (COMPLETED, UNTOLD) and any(
            item.get("status") == "incomplete" for item in response.items
        ):
            account = Account("length", "its last item is incomplete", RAISE_THE_LIMIT)
        used = (choice.prompt_tokens or 0) + (choice.output_tokens or 0)
        if used and used * USABLE_PERCENT // 100 == self._window:
            account = Account("context", f"prompt and output fill the context of {used:,} tokens")
        choice.may_be_cut = True
        return Exchange(response.line, [account.applied_to(choice)])


class CodexEvents:
    """Reads the events of `codex exec --json`, which do not say where a response begins."""

    def __init__(self) -> None:
        self._in_turn = False
        self._line, self._answer = 0, ""

    def recognises(self, kind: str, entry: Json) -> bool:
        return kind.startswith(("thread.", "turn.", "item.")) or (self._in_turn and kind == "error")

    def read(self, line: int, event: Json) -> Iterator[Found]:
        item, said = mapping(event.get("item")), text(event.get("message"))
        match event["type"]:
            case "turn.started":
                yield from self.finish()
                self._in_turn, self._line = True, line
            case "item.completed" if item.get("type") == "agent_message":
                self._line, self._answer = line, text(item.get("text"))
            case "item.started":
                self._line, self._answer = line, ""
            case "error" if _RETRY.match(said) and "stream disconnected" in said:
                yield self._exchange(line, _account(said))
            case "error" if _RETRY.match(said):
                yield RETRIED
            case "turn.completed":
                yield from self._end_turn(self._line or line, COMPLETED)
            case "turn.failed":
                said = text(mapping(event.get("error")).get("message"))
                yield from self._end_turn(line, _account(said))

    def finish(self) -> Iterator[Found]:
        if self._in_turn:
            yield from self._end_turn(self._line, UNTOLD)
            yield STOPS_EARLY

    def _end_turn(self, line: int, account: Account) -> Iterator[Found]:
        self._in_turn = False
        yield self._exchange(line, account)
        yield ONLY_THE_LAST

    def _exchange(self, line: int, account: Account) -> Exchange:
        # Its usage is summed over the whole session, so that it is no evidence.
        choice, self._answer = Choice("responses", content=self._answer, withholds=True), ""
        return Exchange(line, [account.applied_to(choice)])
