"""What the thinking budget adds to a launch, and what `start` must say about it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from modelctl.budget import report
from modelctl.budget.families import BUDGETED, KEEP_THEIR_NAME, OWN_PARSER, WRAP_VARIABLE
from modelctl.budget.policy import Profile
from modelctl.budget.profiles import as_environment
from modelctl.errors import BadInput
from modelctl.runtimes.additions import Additions
from modelctl.runtimes.flags import Flags
from modelctl.runtimes.install import Install
from modelctl.runtimes.reasoning import Setup, json_flag, read_setup
from modelctl.runtimes.vllm.budgeting import advice, obstacles

if TYPE_CHECKING:
    from modelctl.checkpoint import Checkpoint

PROCESSOR = "modelctl.plugin.processor:BudgetProcessor"
SPELLINGS = "modelctl.plugin.spellings.OtherSpellings"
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
    if setup.pools:
        return advice.nothing_to_cap(profile)
    if setup.was_read and not setup.reasons and not setup.model.reading.error:
        return advice.nothing_to_cap(profile) + advice.tool_flags(setup)

    if obstacle := obstacles.to_any_budget(profile, setup, install, environ):
        additions = _without_budgets(profile, setup, obstacle)
    elif why := obstacles.to_our_kernel(flags, install, environ):
        additions = _with_vllms_kernel(profile, setup, install, why)
    else:
        additions = _with_our_kernel(profile, setup) + advice.untested_release(install)
        additions += Additions(env={report.FOLDER_VARIABLE: str(state_dir)} if state_dir else {})
    if reasoning := setup.format:
        additions += Additions(env=reasoning.as_environment())
    if setup.chosen_parser and "reasoning-parser" not in flags:
        # vLLM takes the markers only from this flag.
        additions += Additions(flags={"reasoning-parser": setup.chosen_parser})
    additions += advice.effort_map(setup, install) + advice.unread_template(setup)
    return additions + advice.forced_recipient(setup) + advice.tool_flags(setup)


def is_reasoning_model(checkpoint: "Checkpoint | None", flags: Flags) -> bool:
    return read_setup(checkpoint, flags).reasons


def _with_our_kernel(profile: Profile, setup: Setup) -> Additions:
    additions = _with_policy(profile, setup) + _markers(setup, whole_text=True)
    return additions + _once(setup, "logits-processors", PROCESSOR)


def _with_vllms_kernel(profile: Profile, setup: Setup, install: Install, why: str) -> Additions:
    if not setup.has_vllms_parser:
        fix = "Choose one of vLLM's own parsers with --reasoning-parser"
        return _without_budgets(profile, setup, obstacles.Obstacle(why, fix))
    warning = (
        f"modelctl's budget kernel is not used: {why}. vLLM's own kernel enforces profile "
        f"{profile.name} on chat, Responses and Anthropic requests. Not enforced: the default and "
        "ceiling on /v1/completions, forced text after the end marker, one budget across "
        "sections, and leaving tool calls alone."
    )
    # Before vLLM told the two apart, it knew a natural end only by the whole forced text.
    knows_the_end = obstacles.source_mentions(install, "config/reasoning.py", "natural_reasoning")
    markers = _markers(setup, whole_text=knows_the_end)
    return _with_policy(profile, setup) + markers + Additions(warnings=[warning])


def _without_budgets(profile: Profile, setup: Setup, obstacle: obstacles.Obstacle) -> Additions:
    if profile.caps_unasked:
        message = f"Profile {profile.name} could not be enforced: {obstacle.why}."
        hint = f"{obstacle.fix}, or use --profile open."
        raise BadInput(message, hint, code="unenforceable-profile")
    return Additions(
        flags={"reasoning-parser": setup.parser} if setup.parser not in (None, OWN_PARSER) else {},
        notes=[f"Thinking budgets are left to vLLM: {obstacle.why}. {obstacle.fix}."],
    )


def _with_policy(profile: Profile, setup: Setup) -> Additions:
    policy = Additions(env=as_environment(profile), entry_points=_PARSERS_PLUGIN)
    if not setup.flags.get("headless"):
        policy += _once(setup, "middleware", SPELLINGS)
    if not setup.has_vllms_parser:
        return policy + advice.efforts_unread(profile)
    if setup.chosen_parser:
        return policy + Additions(env={WRAP_VARIABLE: setup.chosen_parser})
    if (parser := str(setup.parser)) in KEEP_THEIR_NAME:
        return policy + Additions(flags={"reasoning-parser": parser}, env={WRAP_VARIABLE: parser})
    return policy + Additions(flags={"reasoning-parser": parser + BUDGETED})


def _markers(setup: Setup, *, whole_text: bool) -> Additions:
    if (reasoning := setup.format) is None:
        return Additions()
    own = {key: value for key, value in json_flag(setup.flags, "reasoning-config").items() if value}
    forced = reasoning.forced if whole_text or "reasoning_end_str" in own else reasoning.end
    config = {"reasoning_start_str": reasoning.start} | own | {"reasoning_end_str": forced}
    return Additions(flags={"reasoning-config": config})


def _once(setup: Setup, flag: str, value: str) -> Additions:
    return Additions(appended={} if value in setup.flags.get(flag, []) else {flag: [value]})
