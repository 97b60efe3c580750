"""Read Claude Code's session files, and what `claude -p` prints as JSON.

A reply is spread over a line for each block. Its `stop_reason` may be missing, and after a broken
stream it is one that the client made up. So the client's own remarks, which follow it, also count.
"""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from modelctl.explain.choice import NOT_KEPT, Caveat, Choice, Exchange, Found
from modelctl.explain.documents import Unreadable
from modelctl.explain.request import SentRequest, read_request
from modelctl.explain.response import is_from_vllm, read_response
from modelctl.explain.streams import is_event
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
from modelctl.explain.values import Json, Unrecognised, integer, mapping, objects, quoted, text

HELD = 64
"""How many replies stay open to more lines, since those of subagents come in between."""
NO_REASON_KEPT = Caveat(
    "Claude Code kept no stop reason for some replies. The session files of its recent releases "
    "keep one, and so does `--output-format stream-json --include-partial-messages`."
)
ONLY_THE_LAST = Caveat("`--output-format json` shows only the last response of a run.")
CUT = Account(
    "length",
    "Claude Code says that it reached the limit on output",
    "Raise CLAUDE_CODE_MAX_OUTPUT_TOKENS, or the server's --max-model-len.",
)
EMPTY = Account(
    NOT_KEPT, "Claude Code says that a response was empty, and kept nothing of it", ASK_THE_SERVER
)
_LOST = re.compile(
    "(?:API Error: )?(?:Connection (?:lost|dropped)|Request timed out|Your computer|terminated"
    "|The response (?:stalled|stopped arriving)|Part of the response never|Stream idle timeout"
    r"|The socket connection was closed|Unable to connect to API \(ECONNRESET)"
)
_MID_RESPONSE = re.compile("mid-response|The response above may be incomplete")
_LIMITS = ("max_tokens", "model_context_window_exceeded")

Thread = tuple[str, str]
"""A session, and the subagent in it."""


@dataclass(slots=True)
class _Reply:
    line: int
    thread: Thread
    message: Json = field(default_factory=dict)
    blocks: list[Json] = field(default_factory=list)
    asked_as: object = None
    """The id of its request, which only the releases that also keep every stop reason write."""
    request: SentRequest | None = None
    identity: int | None = None
    calls_ran: bool = False
    lacks_its_start: bool = False
    account: Account | None = None

    @property
    def is_counted(self) -> bool:
        """Whether the server's last event arrived, which alone has the count of the output."""
        output = integer(mapping(self.message.get("usage")).get("output_tokens"))
        return bool(self.message.get("stop_reason") and output)

    def goes_on_with(self, message: Json, asked_as: object) -> bool:
        """Tell one more block from the next reply of a server that always gives the same id."""
        if self.calls_ran and self.is_counted:
            return _prompt_and_ending(message) == _prompt_and_ending(self.message)
        return asked_as == self.asked_as

    def add(self, message: Json) -> None:
        content = message.get("content")
        blocks = (
            [{"text": content, "type": "text"}] if isinstance(content, str) else objects(content)
        )
        for block in blocks:
            if block not in self.blocks[-HELD:]:
                self.blocks.append(block)
        if message.get("stop_reason") or not self.message.get("stop_reason"):
            self.message |= message

    def choice(self) -> Choice:
        [choice] = read_response(self.message | {"type": "message", "content": self.blocks})
        for call in choice.tool_calls:
            if isinstance(call.arguments, dict) and (
                bad := call.arguments.get("__unparsedToolInput")
            ):
                call.arguments = mapping(bad).get("raw")
        choice.withholds |= self.lacks_its_start
        if not (self.message.get("stop_reason") or self._was_aborted(choice)):
            ran = self.calls_ran and all(isinstance(c.arguments, dict) for c in choice.tool_calls)
            choice.finish, choice.output_tokens = "tool_calls" if ran else NOT_KEPT, None
            choice.signal = "Claude Code kept no stop reason"
            choice.fix = None if ran else ASK_THE_SERVER
        if not choice.output_tokens:
            choice.prompt_tokens = choice.output_tokens = None
        return self.account.applied_to(choice) if self.account else choice

    def _was_aborted(self, choice: Choice) -> bool:
        return bool(self.asked_as and choice.output_tokens and is_from_vllm(self.message))


class ClaudeCodeTranscript:
    """Gathers the lines of one file into replies."""

    def __init__(self) -> None:
        self._held: deque[_Reply] = deque()
        self._by_id: dict[tuple[Thread, str], _Reply] = {}
        self._latest: dict[Thread, _Reply] = {}
        """The reply that a remark would be about."""
        self._params: Json = {}
        self._request: SentRequest | None = None
        self._asked_as: object = None
        self._running = self._replied = False

    @staticmethod
    def recognises(kind: str, entry: Json) -> bool:
        if kind in ("assistant", "user"):
            return isinstance(entry.get("message"), dict)
        in_a_session = "sessionId" in entry or "session_id" in entry
        if not (in_a_session or "leafUuid" in entry or kind == "file-history-snapshot"):
            return False
        is_wrapped = "response" in entry or "choices" in entry
        return not (is_wrapped or kind in ("message", "error") or is_event(entry, None))

    def read(self, line: int, entry: Json) -> Iterator[Found]:
        agent = entry.get("parent_tool_use_id") or entry.get("agentId") or entry.get("isSidechain")
        thread = str(entry.get("sessionId") or entry.get("session_id")), str(agent or "")
        match entry["type"], entry.get("subtype"):
            case "assistant", _:
                self._assistant(line, thread, entry)
            case "user", _:
                self._user(line, thread, entry)
            case "stream_event", _:
                self._event(line, thread, mapping(entry.get("event")))
            case "api-request", _:
                if (params := mapping(entry.get("params"))) != self._params:
                    self._params, self._request = params, _request(params)
                self._asked_as = entry.get("id")
            case "system", "init":
                self._running = True
            case "system", "api_error" | "api_retry":
                yield RETRIED
            case "result", _:
                yield from self._result(line, thread, entry)
        while len(self._held) > HELD:
            yield from self._release()

    def finish(self) -> Iterator[Found]:
        while self._held:
            yield from self._release()
        if self._running:
            yield STOPS_EARLY

    def _assistant(self, line: int, thread: Thread, entry: Json) -> None:
        message = mapping(entry["message"])
        if message.get("model") != "<synthetic>" and not entry.get("isApiErrorMessage"):
            self._reply(line, thread, message, entry).add(message)
            return
        said = text(message.get("content"))
        if entry.get("isApiErrorMessage") or entry.get("error") or said.startswith("API Error"):
            self._failure(line, thread, said, entry)

    def _reply(self, line: int, thread: Thread, message: Json, entry: Json) -> _Reply:
        """Find the reply that a line belongs to, or begin it."""
        name, asked_as = _name(message), entry.get("requestRef")
        reply = self._by_id.get((thread, name))
        if reply and name and reply.goes_on_with(message, asked_as):
            return reply
        reply = self._by_id[thread, name] = self._begin(line, thread)
        reply.asked_as, reply.lacks_its_start = asked_as, bool(entry.get("apiBlockIndex"))
        if asked_as == self._asked_as:
            reply.request = self._request
        if "sessionId" in entry and "uuid" in entry:
            reply.identity = hash(f"{entry['uuid']} {entry.get('timestamp')} {name}")
        return reply

    def _begin(self, line: int, thread: Thread) -> _Reply:
        reply = self._latest[thread] = _Reply(line, thread)
        self._held.append(reply)
        self._replied = True
        return reply

    def _user(self, line: int, thread: Thread, entry: Json) -> None:
        content, latest = mapping(entry["message"]).get("content"), self._latest.get(thread)
        blocks = [] if isinstance(content, str) else objects(content)
        if any(block.get("type") == "tool_result" for block in blocks):
            if latest:
                latest.calls_ran = True
            return
        said = text(content)
        if said == "[Request interrupted by user]":
            self._end(line, thread, INTERRUPTED)
        elif entry.get("isMeta") or entry.get("isSynthetic"):
            if said.startswith("Output token limit hit"):
                self._end(line, thread, CUT)
            elif said.startswith("Your response above was cut off"):
                self._end(line, thread, BROKE_OFF, mid_response=True)
            elif "had no visible output" in said and (not latest or latest.calls_ran):
                self._end(line, thread, EMPTY)
        elif latest:
            self._forget(latest)

    def _failure(self, line: int, thread: Thread, said: str, entry: Json) -> None:
        if "output token maximum" in said or "max_output_tokens" in (
            entry.get("error"),
            entry.get("apiError"),
        ):
            account = CUT
        elif entry.get("streamCutCause") == "stream_truncated":
            account = CLOSED
        elif said.startswith("API Error: Request was aborted"):
            account = INTERRUPTED
        elif _LOST.match(said):
            account = Account(None, error=f"Claude Code says {quoted(said, 120)}")
        else:
            account = failed(text(entry.get("errorDetails")) or said)
        self._end(line, thread, account, mid_response=bool(_MID_RESPONSE.search(said)))

    def _end(
        self, line: int, thread: Thread, account: Account, *, mid_response: bool = False
    ) -> None:
        """Apply a remark to the reply that was under way, or else to one that left no line."""
        reply = self._latest.get(thread)
        reason = reply and reply.message.get("stop_reason")
        if reply and (reason in _LIMITS if account is CUT else reason == "refusal"):
            pass  # The reply says so itself.
        elif reply and not reply.is_counted and (mid_response or not reply.calls_ran):
            reply.account = account
        else:
            reply = self._begin(line, thread)
            reply.account = account
        self._forget(reply)

    def _event(self, line: int, thread: Thread, event: Json) -> None:
        if event.get("type") == "message_start":
            message = mapping(event.get("message"))
            self._reply(line, thread, message, {}).add(message)
        elif event.get("type") == "message_delta" and (reply := self._latest.get(thread)):
            usage = mapping(reply.message.get("usage")) | mapping(event.get("usage"))
            reply.add(mapping(event.get("delta")) | {"usage": usage})

    def _result(self, line: int, thread: Thread, entry: Json) -> Iterator[Caveat]:
        said, kind = text(entry.get("result")), entry.get("subtype")
        if not self._replied:
            yield ONLY_THE_LAST
            if entry.get("is_error") or kind != "success":
                self._failure(line, thread, said or str(kind), entry)
            else:
                self._begin(line, thread).add({"content": said})
        elif kind == "success" and entry.get("is_error") and thread in self._latest:
            self._failure(line, thread, said, entry)  # No remark has told of it.
        if kind != "success":
            yield Caveat(f"The run did not finish: its result is {quoted(kind)}.", fails=True)
        if reply := self._latest.get(thread):
            if kind == "success" and not (entry.get("is_error") or reply.is_counted):
                reply.add({"stop_reason": entry.get("stop_reason")})
                reply.message["usage"] = mapping(reply.message.get("usage")) | {"output_tokens": 0}
            self._forget(reply)
        self._running = self._replied = False

    def _forget(self, reply: _Reply) -> None:
        """Let no later line or remark change a reply."""
        if self._latest.get(reply.thread) is reply:
            del self._latest[reply.thread]
        if self._by_id.get(key := (reply.thread, _name(reply.message))) is reply:
            del self._by_id[key]

    def _release(self) -> Iterator[Found]:
        self._forget(reply := self._held.popleft())
        try:
            choice = reply.choice()
        except (Unrecognised, RecursionError) as error:
            yield Unreadable(reply.line, str(error))
            return
        if choice.finish == NOT_KEPT and not reply.account:
            yield NO_REASON_KEPT
        copy_of = (reply.identity, reply.thread[0]) if reply.identity else None
        yield Exchange(reply.line, [choice], reply.request, identity=copy_of)


def _name(message: Json) -> str:
    """Give a reply's id. The block that a broken stream left open is saved under a prefix."""
    return str(message.get("id") or "").removeprefix("msg_cut_")


def _prompt_and_ending(message: Json) -> tuple[Json, object]:
    """Give what all the lines of a reply share. The count of its output may grow among them."""
    return mapping(message.get("usage")) | {"output_tokens": 0}, message.get("stop_reason")


def _request(params: Json) -> SentRequest:
    # It asks every model to think, so that a lack of thinking says nothing.
    return replace(read_request(params), thinking=None, limit_field="CLAUDE_CODE_MAX_OUTPUT_TOKENS")
