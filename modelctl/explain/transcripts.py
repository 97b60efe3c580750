"""What transcripts share: the agent, and not the server, says how a response failed."""

import json
from contextlib import suppress
from typing import NamedTuple

from modelctl.explain.choice import NOT_GIVEN, Caveat, Choice
from modelctl.explain.response import error_message
from modelctl.explain.values import mapping

ASK_THE_SERVER = "`modelctl explain --server NAME --since TIME` has the server's side."
RETRIED = Caveat(
    "The agent sent some failed requests again. Those that left no output are not counted."
)
STOPS_EARLY = Caveat(
    "It stops in mid-turn: the agent was stopped, or is still running.", fails=True
)
NO_RESPONSE = Caveat("A transcript with no response of its own was passed over.", if_empty=True)


class Account(NamedTuple):
    """How a response ended, in the agent's account."""

    finish: str | None
    signal: str = ""
    fix: str | None = None
    error: str | None = None

    def applied_to(self, choice: Choice) -> Choice:
        choice.finish, choice.signal, choice.fix, choice.error = self
        return choice


INTERRUPTED = Account("interrupt", "the user interrupted it")
BROKE_OFF = Account(
    None,
    error="it broke off and the agent asked again; the transcript does not say why",
    fix=ASK_THE_SERVER,
)
CLOSED = Account(NOT_GIVEN, "the server closed the stream")


def failed(said: str) -> Account:
    """Take the server's own message from an agent's, which may quote the whole body."""
    with suppress(ValueError, RecursionError):
        said = error_message(mapping(json.loads(said[said.index("{") :]))) or said
    return Account("error", error=said)
