"""Telling the user about an operation on a server, as text or as one JSON object at the end."""

import shlex
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from modelctl.budget.format import format_in
from modelctl.budget.policy import Ask, Profile, resolve
from modelctl.budget.profiles import profile_in
from modelctl.cli import output
from modelctl.cli.layout import paragraph
from modelctl.cli.names import server_named
from modelctl.client import Endpoint
from modelctl.errors import BadInput, Exit, ModelctlError
from modelctl.memory.speed import Estimate, SpeedPlan, estimate_json
from modelctl.router import discovery
from modelctl.runtimes.secrets import masked, masked_command, masked_text
from modelctl.servers.definition import store
from modelctl.servers.definition.launch import Launch
from modelctl.servers.definition.server import Change
from modelctl.servers.live.instance import pids_of
from modelctl.servers.live.status import observe
from modelctl.servers.locks import Progress
from modelctl.servers.operations.guard import DRAIN_SECONDS, DrainOptions, InUse
from modelctl.servers.operations.reporter import Outcome
from modelctl.wording import duration, size

if TYPE_CHECKING:
    from modelctl.checkpoint.needs import Transfer
    from modelctl.servers.launch.prepare import Prepared

BAR_WIDTH = 20
LOG_SECONDS = 30


def drain_options(force: bool, wait: bool, timeout: float | None, dry_run: bool) -> DrainOptions:
    waits = wait or timeout is not None
    return DrainOptions(force, waits, DRAIN_SECONDS if timeout is None else timeout, dry_run)


class DownloadBar:
    """Words one download's progress, with the speed of the last few seconds."""

    def __init__(self, model: str) -> None:
        self.model = model
        self.logged_at = time.monotonic()
        self._samples: deque[tuple[float, int]] = deque(maxlen=50)

    def line(self, transfer: "Transfer") -> str:
        now, (_, done, total) = time.monotonic(), transfer
        self._samples.append((now, done))
        since, before = self._samples[0]
        filled = BAR_WIDTH * done // max(total, 1)
        line = f"{'━' * filled:·<{BAR_WIDTH}} {size(done)} of {size(total)}"
        if done <= before or now - since < 0.1:
            return line
        speed = (done - before) / (now - since)
        return f"{line}, {size(speed)}/s, {duration((total - done) / speed)} left"


@dataclass
class Narrator:
    """The command line's `Reporter`. It prints as it goes, or keeps everything for the JSON."""

    as_json: bool
    dry_run: bool = False
    show_step: Progress = lambda _step: None
    checks: list[str] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    budget_seconds: Estimate | None = None
    bar: DownloadBar | None = None
    results: list[dict[str, Any]] | None = None
    """Where its JSON goes instead of being printed, when the server is one of several."""

    @contextmanager
    def narrating(self) -> Iterator["Narrator"]:
        try:
            with output.progress() as self.show_step:
                yield self
        except InUse as refusal:
            router = discovery.running()
            routed = (router and router.report()) or {}
            if by_key := routed.get(refusal.server, {}).get("requests_by_key"):
                refusal.message += f" Through the router: {discovery.whose(by_key)}."
            raise

    def progress(self, step: str) -> None:
        self.show_step(step)

    def downloading(self, transfer: "Transfer") -> None:
        if self.bar is None or self.bar.model != transfer.model:
            self.bar = DownloadBar(transfer.model)
            left = size(transfer.total - transfer.done)
            verb = "Resuming" if transfer.done else "Downloading"
            output.note(f"{verb} {transfer.model}, {left} to go. Ctrl-C keeps what has arrived.")
        line = self.bar.line(transfer)
        self.progress(line)
        if not sys.stderr.isatty() and time.monotonic() - self.bar.logged_at > LOG_SECONDS:
            self.bar.logged_at = time.monotonic()
            output.note(line)

    def warn(self, message: str) -> None:
        self.warnings.append(masked_text(message))
        output.warn(message)

    def passed(self, check: str) -> None:
        self.checks.append(check)
        if self.dry_run and not self.as_json:
            output.say(f"ok: {check}")

    def prepared(self, prepared: "Prepared", changes: list[Change]) -> None:
        self.changes, self.notes = changes, prepared.notes
        speed, profile = prepared.plan and prepared.plan.speed, profile_in(prepared.launch.env)
        usual = resolve(profile, Ask(), forced_tokens=1) if profile else None
        self.budget_seconds = speed.seconds_for(usual) if speed and usual is not None else None
        if not self.as_json:
            for change in changes:
                output.say(str(change))
            if prepared.plan:
                from modelctl.cli import plan_view

                with output.paused():
                    plan_view.show(prepared.plan, brief=True)
            if reasoning := format_in(prepared.launch.env):
                output.say(str(reasoning))
            if speed and profile and (reasoning or profile.caps_unasked) and not prepared.refusal:
                output.say(paragraph(_thinking_time(speed, profile, usual)))
            for note in prepared.notes:
                output.note(note)
        for warning in prepared.warnings:
            self.warn(warning)

    def report(self, name: str, headline: str, **fields: Any) -> None:
        told = {"dry_run": self.dry_run, "checks": self.checks, "warnings": self.warnings}
        result = {"name": name, **fields, **told}
        if self.as_json and self.results is not None:
            self.results.append(result)
        else:
            output.report(result, lambda: output.say(headline), as_json=self.as_json)

    def report_launch(self, outcome: Outcome, headline: str, **fields: Any) -> None:
        launch = outcome.launch
        for warning in outcome.warnings:
            self.warn(warning)
        self.report(
            launch.name,
            headline,
            state="ready" if outcome.ready else "starting" if outcome.pid else "stopped",
            changed=outcome.changed,
            url=launch.endpoint.url if launch.endpoint else None,
            model=masked_text(launch.server.model),
            profile=launch.server.profile,
            supervisor=launch.supervisor,
            pid=outcome.pid,
            previous_pid=outcome.previous_pid,
            phase_seconds={phase: round(spent, 1) for phase, spent in outcome.phases.items()},
            **fields,
        )

    def report_start(self, outcome: Outcome) -> None:
        launch = outcome.launch
        reasoning = format_in(launch.env)
        self.report_launch(
            outcome,
            _command_text(launch) if self.dry_run else _arrival_text(outcome),
            command=masked_command(launch.argv),
            env=masked(launch.env),
            plan=launch.plan and asdict(launch.plan),
            reasoning=reasoning and reasoning.as_json(),
            **estimate_json("budget_seconds", self.budget_seconds),
            changes=[change._asdict() for change in self.changes],
            notes=self.notes,
        )


def for_each(
    names: list[str],
    every: bool,
    act: Callable[[str, Narrator], None],
    *,
    verb: str,
    as_json: bool,
    dry_run: bool,
) -> Exit:
    """Act on the named servers in turn, or on every one that runs. One failure stops no other."""
    if every and names:
        raise BadInput("--all takes no names.", "Give one or the other.", code="usage")
    chosen = [server_named(name, f"{verb} NAME") for name in dict.fromkeys(names)]
    if not every and len(names) < 2:
        act(chosen[0] if chosen else store.resolve_name(None), Narrator(as_json, dry_run))
        return Exit.DONE
    if every:
        chosen = [name for name in store.names() if _may_be_running(name)]
    results: list[dict[str, Any]] = []
    status = Exit.DONE
    for name in chosen:
        try:
            act(name, Narrator(as_json, dry_run, results=results))
        except ModelctlError as error:
            status = status or error.exit
            results.append({"name": name, "error": output.error_fields(error)})
            if not as_json:
                error.message = f"{name}: {error.message}"
                output.report_error(error, as_json=False)
    if as_json or not chosen:
        nothing = "No server is running."
        output.report({"servers": results}, lambda: output.say(nothing), as_json=as_json)
    return status


def _may_be_running(name: str) -> bool:
    try:
        return observe(name).active
    except ModelctlError:
        return bool(pids_of(name))


def _thinking_time(speed: SpeedPlan, profile: Profile, usual: int | None) -> str:
    """Put the budget of a request that asks for none in seconds, and the largest on offer."""
    largest = profile.ceiling or max(profile.efforts.values(), default=0)
    named = {max(largest, usual or 0): "the largest budget", usual or 0: "the usual budget"}
    spans = {n: f"{named[n]} of {n:,} tokens" for n in sorted(named) if n}
    times = [
        f"{took.as_time()} for {span}"
        for tokens, span in (spans or {1000: "every 1,000 tokens"}).items()
        if (took := speed.seconds_for(tokens))
    ]
    if not times:
        return f"A budget's seconds are not known. {speed.unknown_reason}"
    return f"For one user, thinking takes {', and '.join(times)}."


def _arrival_text(outcome: Outcome) -> str:
    launch, name = outcome.launch, outcome.launch.name
    profile = f"with profile {launch.server.profile}"
    if launch.endpoint is None:
        return f"{name} is running as a headless rank, {profile}. It loads once its head is up."
    where = f"at {launch.endpoint.url} {profile}"
    if not outcome.ready:
        return f"{name} is starting, and will serve {where}. Follow it: modelctl logs {name} -f"
    if not outcome.changed:
        return f"{name} is already running {where}.\n{_for_clients(launch, launch.endpoint)}"
    phases = ", ".join(f"{phase} {duration(spent)}" for phase, spent in outcome.phases.items())
    started = f"Started in {duration(sum(outcome.phases.values()))} ({phases})."
    return f"{started}\n{name} is ready {where}.\n{_for_clients(launch, launch.endpoint)}"


def _for_clients(launch: Launch, endpoint: Endpoint) -> str:
    """Give what an OpenAI client needs, with no punctuation that would be copied along."""
    without_adapters = {k: v for k, v in launch.flags.items() if k != "lora-modules"}
    names = launch.runtime.model_names(launch.server.expanded_model, without_adapters)
    model = launch.name if launch.name in names else masked_text(launch.served_name)
    url = (
        "http://localhost/v1 (through the socket)" if endpoint.socket_path else f"{endpoint.url}/v1"
    )
    return f"  Base URL: {url}\n  Model:    {model}"


def _command_text(launch: Launch) -> str:
    lines = [f"{key}={shlex.quote(value)}" for key, value in sorted(masked(launch.env).items())]
    lines.append(shlex.join(masked_command(launch.argv)))
    directory = f"cd {shlex.quote(launch.directory)}\n" if launch.server.directory else ""
    files = "".join(
        f"\n# {path} holds the flags that have secrets." for path in launch.secret_files
    )
    return directory + " \\\n".join(lines) + files
