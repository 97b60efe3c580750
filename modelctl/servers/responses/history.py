"""What a server can say about responses that it gave, whether or not it still runs."""

from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import NamedTuple

from modelctl.budget.format import format_in
from modelctl.budget.policy import Ask, Profile, resolve
from modelctl.budget.profiles import profile_in
from modelctl.errors import ModelctlError, NotReady
from modelctl.explain.batch import OutsideEvidence
from modelctl.explain.request import SentRequest
from modelctl.records import record
from modelctl.records.engine_settings import EngineSettings
from modelctl.runtimes.flags import Flags
from modelctl.servers.definition import store
from modelctl.servers.definition.launch import Launch
from modelctl.servers.live import record as launches
from modelctl.servers.live import truncation
from modelctl.servers.live.status import observe
from modelctl.wording import counted


class History(NamedTuple):
    """The rows that a server recorded in some period."""

    name: str
    launch: Launch
    rows: list[record.Row]
    notes: list[str]


def read_history(name: str | None, since: float, *, all_settings: bool) -> History:
    """Read a server's record. Raises NotReady if it is empty, lest that pass for "nothing cut"."""
    name = store.resolve_name(name)
    launch = launches.read(name)
    if launch is None:
        message = f"{name} has never run on this machine, so it has no record."
        raise NotReady(message, f"modelctl start {name}", code="no-record")
    path = truncation.record_path(name)
    every = record.read(path, None, since)
    rows = every if all_settings else record.read(path, launch.settings_id, since)
    notes = []
    if earlier := len(every) - len(rows):
        notes.append(f"--all-settings adds {counted(earlier, 'request')} under earlier settings.")
    if not rows:
        raise _nothing_recorded(launch, since, notes)
    if (start := record.oldest_kept(path)) > since:
        notes.append(f"The record keeps {record.CAPACITY:,} requests, back to {_clock(start)}.")
    return History(name, launch, rows, notes)


def evidence_from(name: str) -> OutsideEvidence:
    name = store.resolve_name(name)
    launch = launches.read(name)
    if launch is None:
        return OutsideEvidence(EngineSettings(context=_context_flag(store.load(name).flags)))
    reasoning = format_in(launch.env)
    words = reasoning.forced.partition(reasoning.end.strip())[0].strip() if reasoning else None
    evidence = OutsideEvidence(settings_in_effect(launch), closing_words=words)
    if profile := profile_in(launch.env):
        return replace(evidence, budget_for=partial(_budget, profile))
    return evidence


def settings_in_effect(launch: Launch) -> EngineSettings:
    """Get the settings that the recorder saw. Without a recorder, only the context is known."""
    recorded = truncation.recorded_settings(launch.name, launch.settings_id)
    return recorded or EngineSettings(
        context=_context_flag(launch.flags) or _served_context(launch)
    )


def _context_flag(flags: Flags) -> int | None:
    context = flags.get("max-model-len", flags.get("context-length"))
    return context if isinstance(context, int) and context > 0 else None


def _served_context(launch: Launch) -> int | None:
    # A stopped server's port may be another's by now, which must not be sent the key.
    with suppress(ModelctlError):
        if observe(launch.name).state == "ready":
            return launch.client.context_of(launch.served_name)
    return None


def _budget(profile: Profile, request: SentRequest) -> int | None:
    ask = Ask(request.budget, request.effort, request.max_tokens)
    return resolve(profile, ask, forced_tokens=1)


def _nothing_recorded(launch: Launch, since: float, notes: list[str]) -> NotReady:
    name = launch.name
    if not notes and not truncation.recorded_settings(name, launch.settings_id):
        message = f"{name} has no record: modelctl's recorder has not run in it."
        hint = f"`modelctl status {name}` shows what its metrics can tell."
        return NotReady(message, hint, code="no-record")
    period = f" since {_clock(since)}" if since > 0 else " yet"
    hint = notes[0] if notes else "Send it some work, then ask again."
    return NotReady(f"{name} has recorded no request{period}.", hint, code="no-record")


def _clock(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment):%Y-%m-%d %H:%M}"
