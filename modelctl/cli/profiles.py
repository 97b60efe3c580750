"""The `profiles` verb, which lists the budgets and shows how a request's is resolved."""

from dataclasses import asdict
from typing import Annotated, Any

import typer

from modelctl import paths
from modelctl.budget.policy import EFFORTS, Ask, BudgetStep, Profile, steps
from modelctl.budget.profiles import DEFAULT_PROFILE, load_profile, profile_files, profile_in
from modelctl.cli import output
from modelctl.cli.layout import figures
from modelctl.cli.names import refuse_if_elsewhere
from modelctl.cli.options import Json
from modelctl.errors import BadInput
from modelctl.memory.speed import SpeedPlan, estimate_json
from modelctl.servers.definition import store
from modelctl.wording import counted, did_you_mean

_LIMITS = {"default": "nothing asked", "ceiling": "ceiling", "answer_reserve": "kept for answer"}
YARDSTICK = 1000
"""The tokens that are timed where there is no budget."""


def command(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[NAME]", help="A profile, or a server for its own. Without one, all profiles."
        ),
    ] = None,
    effort: Annotated[
        str | None, typer.Option(help=f"The request's effort: {', '.join(EFFORTS)}.")
    ] = None,
    budget: Annotated[
        int | None,
        typer.Option(min=-1, help="The request's thinking_token_budget; -1 asks for no limit."),
    ] = None,
    max_tokens: Annotated[int | None, typer.Option(min=1, help="The request's max_tokens.")] = None,
    as_json: Json = False,
) -> None:
    """List the thinking-budget profiles, or show what a request would get.

    With NAME, budgets are also given in seconds, for one user of each server.

    Example: modelctl profiles action --effort high --max-tokens 1000
    """
    if effort is not None and effort not in EFFORTS:
        hint = did_you_mean(effort, EFFORTS) or f"Choose from {', '.join(EFFORTS)}."
        raise BadInput(f"There is no effort named {effort!r}.", hint)
    ask = Ask(budget, effort, max_tokens)
    profiles, speeds = (_all_valid(), {}) if name is None else _named(name)
    # The forced text is the server's setting. By default it is the end marker, one token.
    resolved = {profile.name: steps(profile, ask, forced_tokens=1) for profile in profiles}

    def render() -> None:
        if ask != Ask():
            _print_resolutions(resolved)
        else:
            _print_profiles(profiles, with_advice=name is None)
        if speeds:
            _print_seconds(timed, speeds)

    timed = _budgets(profiles[0], resolved[profiles[0].name][-1].budget, ask) if speeds else []
    seconds = {"seconds": [_timed(server, speeds[server], timed) for server in speeds]}
    described = [_describe(profile, resolved[profile.name]) | seconds for profile in profiles]
    result = described[0] if name is not None else {"profiles": described}
    output.report(result, render, as_json=as_json)


def _named(name: str) -> tuple[list[Profile], dict[str, SpeedPlan]]:
    """Find a profile with every server's speed, or else a server's profile with its own."""
    servers = store.names()
    if name not in profile_files():
        refuse_if_elsewhere(name, "profiles NAME")
    if name in profile_files() or name not in servers:
        profile = load_profile(name)
    else:
        profile, servers = _profile_of(name), [name]
    if not servers:
        return [profile], {}
    from modelctl.servers.launch.planning import speed_of

    return [profile], {server: speed_of(server) for server in servers}


def _profile_of(server: str) -> Profile:
    """The profile that a server runs with, or else would start with."""
    from modelctl.servers.live import record
    from modelctl.servers.live.instance import pids_of

    launch = record.read(server) if pids_of(server) else None
    return (launch and profile_in(launch.env)) or load_profile(store.load(server).profile)


def _budgets(profile: Profile, resolved: int | None, ask: Ask) -> list[int]:
    """List the budgets to time: the described request's, or else all that the profile gives."""
    offered = [resolved, profile.ceiling, *profile.efforts.values()] if ask == Ask() else [resolved]
    return sorted({tokens for tokens in offered if tokens}) or [YARDSTICK] * (resolved is None)


def _timed(server: str, speed: SpeedPlan, budgets: list[int]) -> dict[str, Any]:
    times = [{"tokens": n, **estimate_json("seconds", speed.seconds_for(n))} for n in budgets]
    return {"server": server, "budgets": times, "unknown_reason": speed.unknown_reason}


def _print_seconds(budgets: list[int], speeds: dict[str, SpeedPlan]) -> None:
    known = {server: speed for server, speed in speeds.items() if speed.alone}
    if known and budgets:
        rows = [
            [f"{tokens:,}", *(f"{speed.seconds_for(tokens)} s" for speed in known.values())]
            for tokens in budgets
        ]
        output.say(f"\nSeconds of thinking, for one user:\n{figures(['Tokens', *known], rows)}")
    for server, speed in speeds.items():
        if server not in known:
            output.note(f"The seconds on {server} are not known. {speed.unknown_reason}")


def _all_valid() -> list[Profile]:
    """Load every profile. A broken file gets a warning, and does not hide the others."""
    profiles = []
    for name in profile_files():
        try:
            profiles.append(load_profile(name))
        except BadInput as error:
            output.warn(str(error.problem))
    return profiles


def _describe(profile: Profile, taken: list[BudgetStep]) -> dict[str, Any]:
    resolved = {"budget": taken[-1].budget, "steps": [asdict(step) for step in taken]}
    file = profile_files().get(profile.name)  # A running server's may have been deleted.
    return asdict(profile) | {"file": file and str(file), "resolved": resolved}


def _print_profiles(profiles: list[Profile], *, with_advice: bool) -> None:
    if any(profile.caps_unasked for profile in profiles):
        _print_budgets(profiles)
    for profile in profiles:
        mark = " (the default)" if profile.name == DEFAULT_PROFILE else ""
        about = profile.description or profile_files().get(profile.name, "its file is gone")
        output.say(f"{profile.name}{mark}: {about}")
    if with_advice:
        output.say(f"\nAdd your own as {paths.profiles_dir() / 'NAME.toml'}")


def _print_budgets(profiles: list[Profile]) -> None:
    from rich.table import Table

    table = Table(box=None, pad_edge=False, header_style="bold")
    table.add_column("Tokens")
    for profile in profiles:
        table.add_column(profile.name, justify="right", overflow="fold")
    for effort in EFFORTS:
        budgets = (profile.efforts.get(effort, profile.default) for profile in profiles)
        table.add_row(f"effort {effort}", *map(_cell, budgets))
    for key, label in _LIMITS.items():
        table.add_row(label, *(_cell(getattr(profile, key)) for profile in profiles))
    output.console().print(table)
    output.say("")


def _print_resolutions(resolved: dict[str, list[BudgetStep]]) -> None:
    for name, taken in resolved.items():
        budget = taken[-1].budget
        output.say(f"{name}: {'no cap' if budget is None else counted(budget, 'thinking token')}")
        for step in taken:
            amount = "no cap" if step.budget is None else f"{step.budget:,}"
            output.say(f"  {amount:>7}  {step.reason}")


def _cell(tokens: int | None) -> str:
    return "-" if tokens is None else f"{tokens:,}"
