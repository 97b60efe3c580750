"""What the thinking budget adds to a launch, and what `start` must say about it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from modelctl.budget import report
from modelctl.budget.families import BUDGETED, KEEP_THEIR_NAME, OWN_PARSER, WRAP_VARIABLE
from modelctl.budget.policy import Profile
from modelctl.budget.profiles import as_environment
from modelctl.errors import BadInput, Problem
from modelctl.runtimes.extras import LaunchExtras
from modelctl.runtimes.flags import Flags
from modelctl.runtimes.install import Install
from modelctl.runtimes.reasoning import ReasoningSetup, json_flag, read_setup
from modelctl.runtimes.vllm import abilities
from modelctl.runtimes.vllm.budgeting import advice, obstacles

if TYPE_CHECKING:
    from modelctl.checkpoint import Checkpoint

PROCESSOR = "modelctl.plugin.processor:BudgetProcessor"
VENDOR_FIELDS = "modelctl.plugin.vendor_fields.VendorFields"
_PARSERS_PLUGIN = {"vllm.general_plugins": {"modelctl_budget": "modelctl.plugin.parsers:register"}}


def budgeting(
    profile: Profile,
    flags: Flags,
    checkpoint: "Checkpoint | None",
    install: Install,
    environ: Mapping[str, str] = os.environ,
    state_dir: Path | None = None,
) -> LaunchExtras:
    """`environ` is the server's. Raises BadInput where the profile's caps could not act at all."""
    installed = install.flags.choices_of("reasoning-parser") if install.flags else ()
    setup = read_setup(checkpoint, flags, installed)
    if setup.pools:
        return advice.nothing_to_cap(profile)
    if setup.was_read and not setup.reasons and not setup.model.reading.error:
        return advice.nothing_to_cap(profile)

    obstacle = obstacles.to_any_budget(profile, setup, install, environ)
    why = obstacles.to_our_kernel(flags, install, environ)
    if why and not obstacle:
        obstacle = obstacles.to_vllms_kernel(profile, setup, install, environ, why)
    if obstacle:
        extras = _without_budgets(profile, setup, install, obstacle)
    elif why:
        extras = _with_vllms_kernel(profile, setup, install, environ)
        extras += advice.vllms_kernel(profile, install, why)
    else:
        extras = _with_our_kernel(profile, setup) + advice.untested_release(install)
        extras += LaunchExtras(env={report.FOLDER_VARIABLE: str(state_dir)} if state_dir else {})
    if not obstacle:
        extras += advice.routes_without_budgets(profile, install, our_kernel=not why)
    if reasoning := setup.format:
        extras += LaunchExtras(env=reasoning.as_environment())
    if setup.chosen_parser and "reasoning-parser" not in flags:
        # vLLM takes the markers only from this flag.
        extras += LaunchExtras(flags={"reasoning-parser": setup.chosen_parser})
    extras += advice.effort_map(profile, setup, install) + advice.unread_template(setup)
    extras += advice.misfit_parser(setup)
    return extras + advice.forced_recipient(setup)


def is_reasoning_model(checkpoint: "Checkpoint | None", flags: Flags) -> bool:
    return read_setup(checkpoint, flags).reasons


def _with_our_kernel(profile: Profile, setup: ReasoningSetup) -> LaunchExtras:
    extras = _with_policy(profile, setup) + _markers(setup, whole_text=True)
    return extras + _once(setup, "logits-processors", PROCESSOR)


def _with_vllms_kernel(
    profile: Profile, setup: ReasoningSetup, install: Install, environ: Mapping[str, str]
) -> LaunchExtras:
    # Before vLLM told the two apart, it knew a natural end only by the whole forced text.
    markers = _markers(setup, whole_text=abilities.NATURAL_END.of(install))
    extras = _with_policy(profile, setup) + markers
    if abilities.BUDGET_ON_V2.of(install) or obstacles.V2_VARIABLE in environ:
        return extras
    note = f"vLLM {install.version} has budgets only on its V1 model runner, so that one is used."
    return extras + LaunchExtras(env={obstacles.V2_VARIABLE: "0"}, notes=[note])


def _without_budgets(
    profile: Profile, setup: ReasoningSetup, install: Install, obstacle: Problem
) -> LaunchExtras:
    if profile.caps_unasked:
        message = f"Profile {profile.name} could not be enforced: {obstacle.message}."
        hint = f"{obstacle.hint}, or use --profile open."
        raise BadInput(message, hint, code=obstacle.code)
    is_missing = obstacles.guessed_parser_is_missing(setup, install)
    has_parser = setup.parser not in (None, OWN_PARSER) and not is_missing
    return LaunchExtras(
        flags={"reasoning-parser": setup.parser} if has_parser else {},
        notes=[f"Thinking budgets are left to vLLM: {obstacle.message}. {obstacle.hint}."],
    )


def _with_policy(profile: Profile, setup: ReasoningSetup) -> LaunchExtras:
    policy = LaunchExtras(env=as_environment(profile), entry_points=_PARSERS_PLUGIN)
    if not setup.flags.get("headless"):
        policy += _once(setup, "middleware", VENDOR_FIELDS)
    if not setup.has_vllms_parser:
        return policy + advice.efforts_unread(profile)
    if setup.chosen_parser:
        return policy + LaunchExtras(env={WRAP_VARIABLE: setup.chosen_parser})
    # An engine that Ray starts may lack the plugin, and so know only vLLM's names.
    if (parser := str(setup.parser)) in KEEP_THEIR_NAME or obstacles.uses_ray(setup.flags):
        return policy + LaunchExtras(
            flags={"reasoning-parser": parser}, env={WRAP_VARIABLE: parser}
        )
    return policy + LaunchExtras(flags={"reasoning-parser": parser + BUDGETED})


def _markers(setup: ReasoningSetup, *, whole_text: bool) -> LaunchExtras:
    if (reasoning := setup.format) is None:
        return LaunchExtras()
    own = {key: value for key, value in json_flag(setup.flags, "reasoning-config").items() if value}
    forced = reasoning.forced if whole_text or "reasoning_end_str" in own else reasoning.end
    config = {"reasoning_start_str": reasoning.start} | own | {"reasoning_end_str": forced}
    return LaunchExtras(flags={"reasoning-config": config})


def _once(setup: ReasoningSetup, flag: str, value: str) -> LaunchExtras:
    return LaunchExtras(appended={} if value in setup.flags.get(flag, []) else {flag: [value]})
