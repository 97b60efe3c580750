"""The effort map, and the warnings and notes that go with a reasoning model."""

import re
from collections.abc import Mapping

from modelctl.budget.policy import Profile
from modelctl.runtimes.extras import LaunchExtras
from modelctl.runtimes.install import Install
from modelctl.runtimes.reasoning import ReasoningSetup, json_flag
from modelctl.runtimes.vllm import abilities
from modelctl.runtimes.vllm.flag_table import TESTED_RELEASE, TESTED_VERSION

_HARMONY_EFFORTS = {"none": "low", "minimal": "low", "xhigh": "high", "max": "high"}
"""vLLM writes gpt-oss's prompts itself, and rejects these whatever the template says."""


def effort_map(profile: Profile, setup: ReasoningSetup, install: Install) -> LaunchExtras:
    reading = setup.model.reading
    rejected = _HARMONY_EFFORTS if setup.model.model_type == "gpt_oss" else reading.efforts
    if not rejected and not reading.other_markers:
        return LaunchExtras()
    if not abilities.EFFORT_MAP.of(install):
        failing = _warning(
            f"The chat template rejects the efforts {', '.join(rejected)}, and vLLM "
            f"{install.version} cannot rename them. Requests that use one will fail."
        )
        return (failing if rejected else LaunchExtras()) + _efforts_without_budgets(setup, {})
    # With no cap in its place, a renamed effort would only make the model think for longer.
    capped = reading.other_markers if profile.caps_unasked else {}
    renamed = rejected | capped | json_flag(setup.flags, "reasoning-effort-map")
    extras = LaunchExtras(flags={"reasoning-effort-map": renamed} if renamed else {})
    return extras + _efforts_without_budgets(setup, renamed)


def _efforts_without_budgets(setup: ReasoningSetup, renamed: Mapping[str, str]) -> LaunchExtras:
    others = setup.model.reading.other_markers
    if not (left := [effort for effort in others if renamed.get(effort, effort) in others]):
        return LaunchExtras()
    return _warning(
        f"No budget acts at the efforts {', '.join(left)}, where the chat template opens reasoning "
        f"with other markers. For a budget, ask for the effort {others[left[0]]}."
    )


def unread_template(setup: ReasoningSetup) -> LaunchExtras:
    if not (error := setup.model.reading.error):
        return LaunchExtras()
    return _warning(
        f"The chat template {error}, so it says nothing about the model's reasoning. Name the "
        "parser with --reasoning-parser, and the text that ends a thought in --reasoning-config."
    )


def misfit_parser(setup: ReasoningSetup) -> LaunchExtras:
    if not setup.parser_misfits:
        return LaunchExtras()
    return _warning(
        f"The chat template ends reasoning with {setup.model.reading.end}, and the parser "
        f"{setup.chosen_parser} does not, so reasoning may arrive as the answer. Leave out "
        "--reasoning-parser, and one that fits is chosen."
    )


def forced_recipient(setup: ReasoningSetup) -> LaunchExtras:
    forced = str(json_flag(setup.flags, "reasoning-config").get("reasoning_end_str", ""))
    recipient = re.search(r"\bto=[^\s<]+", forced)
    if not recipient:
        return LaunchExtras()
    return _warning(
        f"The forced text names a recipient ({recipient[0]}), which can turn a tool call into an "
        "invented answer. Leave reasoning_end_str out, and the model chooses for itself."
    )


def untested_release(install: Install) -> LaunchExtras:
    if install.release[:2] <= TESTED_RELEASE:
        return LaunchExtras()
    return _warning(
        f"The thinking budget is tested on vLLM {TESTED_VERSION}, and this is {install.version}. "
        "Once the server runs, `modelctl check` shows whether budgets are enforced."
    )


def vllms_kernel(profile: Profile, install: Install, why: str) -> LaunchExtras:
    responses = ", Responses" if abilities.RESPONSES_BUDGET.of(install) else ""
    return _warning(
        f"modelctl's budget kernel is not used: {why}. vLLM's own kernel enforces profile "
        f"{profile.name} on chat{responses} and Anthropic requests. Not enforced: the default and "
        "ceiling on /v1/completions, forced text after the end marker, one budget across "
        "sections, and leaving tool calls alone."
    )


def routes_without_budgets(profile: Profile, install: Install, *, our_kernel: bool) -> LaunchExtras:
    """Our kernel applies the default to whatever reaches it. vLLM's needs the request's field."""
    warnings = []
    if not abilities.RESPONSES_BUDGET.of(install):
        has_default = our_kernel and profile.default is not None
        fate = f"the default of profile {profile.name}" if has_default else "no cap"
        warnings.append(
            f"On /v1/responses, vLLM {install.version} ignores budgets and efforts, so requests "
            f"there get {fate}. That needs vLLM {abilities.RESPONSES_BUDGET.release}."
        )
    if not abilities.ANTHROPIC_BUDGET.of(install):
        warnings.append(
            f"On /v1/messages, vLLM {install.version} ignores thinking.budget_tokens, so only "
            f"the profile acts there. That needs vLLM {abilities.ANTHROPIC_BUDGET.release}."
        )
    return LaunchExtras(warnings=warnings)


def efforts_unread(profile: Profile) -> LaunchExtras:
    if not profile.efforts:
        return LaunchExtras()
    return _warning(
        "Efforts are read only through one of vLLM's own reasoning parsers. The default and "
        f"ceiling of profile {profile.name} hold, but reasoning_effort sets no budget."
    )


def nothing_to_cap(profile: Profile) -> LaunchExtras:
    if not profile.caps_unasked:
        return LaunchExtras()
    return _warning(
        f"Profile {profile.name} has no effect, because this does not look like a reasoning "
        "model. If it is one, name its parser with --reasoning-parser."
    )


def _warning(message: str) -> LaunchExtras:
    return LaunchExtras(warnings=[message])
