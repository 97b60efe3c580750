"""What the thinking budget adds to a launch of vLLM, and what `start` must say about it."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from modelctl.budget import report
from modelctl.budget.families import BUDGETED, KEEP_THEIR_NAME, OWN_PARSER, WRAP_VARIABLE
from modelctl.budget.policy import Profile
from modelctl.budget.profiles import as_environment
from modelctl.checkpoint import Checkpoint
from modelctl.errors import Problem
from modelctl.runtimes.extras import LaunchExtras, nothing_to_cap, unenforceable
from modelctl.runtimes.flags import Flags
from modelctl.runtimes.install import Install
from modelctl.runtimes.reasoning import ReasoningSetup, json_flag, read_setup
from modelctl.runtimes.vllm import abilities, obstacles
from modelctl.runtimes.vllm.flag_table import TESTED_RELEASE, TESTED_VERSION

PROCESSOR = "modelctl.plugin.processor:BudgetProcessor"
VENDOR_FIELDS = "modelctl.plugin.vendor_fields.VendorFields"
_PARSERS_PLUGIN = {"vllm.general_plugins": {"modelctl_budget": "modelctl.plugin.parsers:register"}}

_HARMONY_EFFORTS = {"none": "low", "minimal": "low", "xhigh": "high", "max": "high"}
"""vLLM writes gpt-oss's prompts itself, and rejects these whatever the template says."""


def budgeting(
    profile: Profile,
    flags: Flags,
    checkpoint: Checkpoint | None,
    install: Install,
    environ: Mapping[str, str] = os.environ,
    state_dir: Path | None = None,
) -> LaunchExtras:
    """Choose the parser and the kernel. Raises BadInput where a profile's caps could not act."""
    installed = install.flags.choices_of("reasoning-parser") if install.flags else ()
    setup = read_setup(checkpoint, flags, installed)
    if setup.pools or (setup.was_read and not setup.reasons and not setup.model.reading.error):
        return nothing_to_cap(profile)

    obstacle = obstacles.to_any_budget(profile, setup, install, environ)
    why = obstacles.to_our_kernel(flags, install, environ)
    if why and not obstacle:
        obstacle = obstacles.to_vllms_kernel(profile, setup, install, environ, why)
    if obstacle:
        extras = _without_budgets(profile, setup, install, obstacle)
    else:
        extras = _with_policy(profile, setup)
        if why:
            extras += _with_vllms_kernel(setup, install, environ)
        else:
            extras += _with_our_kernel(setup, state_dir)
        extras += LaunchExtras(warnings=list(_gaps(profile, setup, install, why)))
    if reasoning := setup.format:
        extras += LaunchExtras(env=reasoning.as_environment())
    if setup.chosen_parser and "reasoning-parser" not in flags:
        # vLLM takes the markers only from this flag.
        extras += LaunchExtras(flags={"reasoning-parser": setup.chosen_parser})
    extras += effort_map(profile, setup, install)
    return extras + LaunchExtras(warnings=list(_doubts(setup)))


def _with_our_kernel(setup: ReasoningSetup, state_dir: Path | None) -> LaunchExtras:
    extras = _markers(setup, whole_text=True) + _once(setup, "logits-processors", PROCESSOR)
    return extras + LaunchExtras(env={report.FOLDER_VARIABLE: str(state_dir)} if state_dir else {})


def _with_vllms_kernel(
    setup: ReasoningSetup, install: Install, environ: Mapping[str, str]
) -> LaunchExtras:
    # Before vLLM told the two apart, it knew a natural end only by the whole forced text.
    extras = _markers(setup, whole_text=abilities.NATURAL_END.of(install))
    if abilities.BUDGET_ON_V2.of(install) or obstacles.V2_VARIABLE in environ:
        return extras
    note = f"vLLM {install.version} has budgets only on its V1 model runner, so that one is used."
    return extras + LaunchExtras(env={obstacles.V2_VARIABLE: "0"}, notes=[note])


def _without_budgets(
    profile: Profile, setup: ReasoningSetup, install: Install, obstacle: Problem
) -> LaunchExtras:
    if profile.caps_unasked:
        raise unenforceable(profile, obstacle)
    is_missing = obstacles.to_guessed_parser(setup, install)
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
        return policy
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


def effort_map(profile: Profile, setup: ReasoningSetup, install: Install) -> LaunchExtras:
    """Rename the efforts that the template rejects, or at which no budget would act."""
    reading = setup.model.reading
    others = reading.other_markers
    rejected = _HARMONY_EFFORTS if setup.model.model_type == "gpt_oss" else reading.efforts
    renamed, warnings = {}, []
    if abilities.EFFORT_MAP.of(install) and (rejected or others):
        # With no cap in its place, a renamed effort would only make the model think for longer.
        capped = others if profile.caps_unasked else {}
        renamed = rejected | capped | json_flag(setup.flags, "reasoning-effort-map")
    elif rejected:
        warnings.append(
            f"The chat template rejects the efforts {', '.join(rejected)}, and vLLM "
            f"{install.version} cannot rename them. Requests that use one will fail."
        )
    if left := [effort for effort in others if renamed.get(effort, effort) in others]:
        warnings.append(
            f"No budget acts at the efforts {', '.join(left)}, where the chat template opens "
            f"reasoning with other markers. For a budget, ask for the effort {others[left[0]]}."
        )
    flags = {"reasoning-effort-map": renamed} if renamed else {}
    return LaunchExtras(flags=flags, warnings=warnings)


def _doubts(setup: ReasoningSetup) -> Iterator[str]:
    """Warn of a template that cannot be read, and of the user's flags that do not suit it."""
    reading = setup.model.reading
    if reading.error:
        yield (
            f"The chat template {reading.error}, so it says nothing about the model's reasoning. "
            "Name the parser with --reasoning-parser, and the text that ends a thought in "
            "--reasoning-config."
        )
    if setup.parser_misfits:
        yield (
            f"The chat template ends reasoning with {reading.end}, and the parser "
            f"{setup.chosen_parser} does not, so reasoning may arrive as the answer. Leave out "
            "--reasoning-parser, and one that fits is chosen."
        )
    forced = str(json_flag(setup.flags, "reasoning-config").get("reasoning_end_str", ""))
    if recipient := re.search(r"\bto=[^\s<]+", forced):
        yield (
            f"The forced text names a recipient ({recipient[0]}), which can turn a tool call into "
            "an invented answer. Leave reasoning_end_str out, and the model chooses for itself."
        )


def _gaps(
    profile: Profile, setup: ReasoningSetup, install: Install, why_not_ours: str | None
) -> Iterator[str]:
    """Warn of what this parser, kernel and release leave unenforced."""
    has_responses = abilities.RESPONSES_BUDGET.of(install)
    if profile.efforts and not setup.has_vllms_parser:
        yield (
            "Efforts are read only through one of vLLM's own reasoning parsers. The default and "
            f"ceiling of profile {profile.name} hold, but reasoning_effort sets no budget."
        )
    if why_not_ours:
        routes = "chat, Responses" if has_responses else "chat"
        yield (
            f"modelctl's budget kernel is not used: {why_not_ours}. vLLM's own kernel enforces "
            f"profile {profile.name} on {routes} and Anthropic requests. Not enforced: the default "
            "and ceiling on /v1/completions, forced text after the end marker, one budget across "
            "sections, and leaving tool calls alone."
        )
    elif install.release[:2] > TESTED_RELEASE:
        yield (
            f"The thinking budget is tested on vLLM {TESTED_VERSION}, and this is "
            f"{install.version}. Once the server runs, `modelctl check` shows whether budgets are "
            "enforced."
        )
    if not has_responses:
        # Only our kernel applies the default there.
        has_default = not why_not_ours and profile.default is not None
        fate = f"the default of profile {profile.name}" if has_default else "no cap"
        yield (
            f"On /v1/responses, vLLM {install.version} ignores budgets and efforts, so requests "
            f"there get {fate}. That needs vLLM {abilities.RESPONSES_BUDGET.release}."
        )
    if not abilities.ANTHROPIC_BUDGET.of(install):
        yield (
            f"On /v1/messages, vLLM {install.version} ignores thinking.budget_tokens, so only "
            f"the profile acts there. That needs vLLM {abilities.ANTHROPIC_BUDGET.release}."
        )
