"""What the thinking budget adds to a launch, and what `start` must say about it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from modelctl.budget import report
from modelctl.budget.families import BUDGETED, WRAP_VARIABLE
from modelctl.budget.policy import Profile
from modelctl.budget.profiles import as_environment
from modelctl.errors import BadInput
from modelctl.runtimes.additions import Additions
from modelctl.runtimes.flags import Flags
from modelctl.runtimes.install import Install
from modelctl.runtimes.reasoning import Setup, read_setup
from modelctl.runtimes.vllm.budgeting import advice, obstacles

if TYPE_CHECKING:
    from modelctl.checkpoint import Checkpoint

PROCESSOR = "modelctl.plugin.processor:BudgetProcessor"
_PARSERS_PLUGIN = {"vllm.general_plugins": {"modelctl_budget": "modelctl.plugin.parsers:register"}}


def budgeting(
    profile: Profile,
    flags: Flags,
    checkpoint: "Checkpoint | None",
    install: Install,
    environ: Mapping[str, str] = os.environ,
    state_dir: Path | None = None,
) -> Additions:
    """`environ` is the server's. Raises BadInput where the profile's caps could not act at all."""
    setup = read_setup(checkpoint, flags)
    if setup.pools or (setup.was_read and not setup.reasons):
        return advice.nothing_to_cap(profile) + advice.tool_flags(setup)

    if obstacle := obstacles.to_any_budget(profile, setup, install, environ):
        additions = _without_budgets(profile, setup, obstacle)
    elif why := obstacles.to_our_kernel(flags, install, environ):
        additions = _with_vllms_kernel(profile, setup, why)
    else:
        additions = _with_our_kernel(profile, setup) + advice.untested_release(install)
        additions += Additions(env={report.FOLDER_VARIABLE: str(state_dir)} if state_dir else {})
    if setup.chosen_parser and "reasoning-parser" not in flags:
        # vLLM takes the markers only from this flag.
        additions += Additions(flags={"reasoning-parser": setup.chosen_parser})
    additions += advice.effort_map(setup, install)
    return additions + advice.forced_recipient(setup) + advice.tool_flags(setup)


def is_reasoning_model(checkpoint: "Checkpoint | None", flags: Flags) -> bool:
    return read_setup(checkpoint, flags).reasons


def _with_our_kernel(profile: Profile, setup: Setup) -> Additions:
    if PROCESSOR in setup.flags.get("logits-processors", []):
        return _with_policy(profile, setup)
    return _with_policy(profile, setup) + Additions(appended={"logits-processors": [PROCESSOR]})


def _with_vllms_kernel(profile: Profile, setup: Setup, why: str) -> Additions:
    if not setup.has_vllms_parser:
        fix = "Choose one of vLLM's own parsers with --reasoning-parser"
        return _without_budgets(profile, setup, obstacles.Obstacle(why, fix))
    warning = (
        f"modelctl's budget kernel cannot load: {why}. vLLM's own kernel enforces profile "
        f"{profile.name} on chat, Responses and Anthropic requests. Not enforced: the default and "
        "ceiling on /v1/completions, forced text after the end marker, one budget across "
        "sections, and leaving tool calls alone."
    )
    return _with_policy(profile, setup) + Additions(warnings=[warning])


def _without_budgets(profile: Profile, setup: Setup, obstacle: obstacles.Obstacle) -> Additions:
    if profile.caps_unasked:
        message = f"Profile {profile.name} could not be enforced: {obstacle.why}."
        hint = f"{obstacle.fix}, or use --profile open."
        raise BadInput(message, hint, code="unenforceable-profile")
    return Additions(
        flags={"reasoning-parser": setup.parser} if setup.parser else {},
        notes=[f"Thinking budgets are left to vLLM: {obstacle.why}. {obstacle.fix}."],
    )


def _with_policy(profile: Profile, setup: Setup) -> Additions:
    policy = Additions(env=as_environment(profile), entry_points=_PARSERS_PLUGIN)
    if not setup.has_vllms_parser:
        return policy + advice.efforts_unread(profile)
    if setup.chosen_parser:
        return policy + Additions(env={WRAP_VARIABLE: setup.chosen_parser})
    return policy + Additions(flags={"reasoning-parser": f"{setup.parser}{BUDGETED}"})
