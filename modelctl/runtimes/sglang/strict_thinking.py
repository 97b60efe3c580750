"""A profile on SGLang, whose strict thinking has one limit for the whole server."""

from dataclasses import replace
from typing import TYPE_CHECKING

from modelctl.budget import recognition
from modelctl.budget.policy import Profile
from modelctl.errors import BadInput
from modelctl.runtimes.additions import Additions
from modelctl.runtimes.flags import Flags
from modelctl.runtimes.reasoning import ReasoningSetup, read_setup
from modelctl.runtimes.vllm.budgeting.advice import nothing_to_cap

if TYPE_CHECKING:
    from modelctl.checkpoint import Checkpoint

_SGLANG_PARSERS = {
    "deepseek_r1": "deepseek-r1",
    "deepseek_v3": "deepseek-v3",
    "gemma4": "gemma4",
    "glm45": "glm45",
    "glm47": "glm45",
    "minimax_m2": "minimax",
    "muse_glimmer": "muse",
    "nemotron_v3": "nemotron_3",
    "openai_gptoss": "gpt-oss",
    "qwen3": "qwen3",
}


def strict_thinking(profile: Profile, flags: Flags, checkpoint: "Checkpoint | None") -> Additions:
    """Raises BadInput where the profile's caps could not act at all."""
    setup = read_setup(checkpoint, flags)
    if setup.pools or flags.get("is-embedding") or (setup.was_read and not setup.reasons):
        return nothing_to_cap(profile)
    parser, reasoning = _parser(setup), setup.format
    # SGLang forces the end marker alone.
    shown = reasoning and replace(reasoning, forced=reasoning.end, parser=parser).as_environment()
    return _under(profile, parser, flags) + Additions(env=shown or {})


def _under(profile: Profile, parser: str | None, flags: Flags) -> Additions:
    if not profile.caps_unasked:
        return _uncapped(parser, flags)
    _require_enforceable(profile, parser, flags)
    return Additions(
        flags={"reasoning-parser": parser, "enable-strict-thinking": True},
        env={"SGLANG_MAX_THINK_TOKENS": str(profile.default)},
        warnings=[
            f"On SGLang, profile {profile.name} is a default of {profile.default:,} thinking "
            "tokens, not a ceiling: a request's own budget replaces it. Efforts set no budget, "
            "no room is kept for the answer, and /v1/completions is not capped."
        ],
    )


def _parser(setup: ReasoningSetup) -> str | None:
    """SGLang's `auto` may find none, and strict thinking then does nothing without a word."""
    if setup.chosen_parser not in (None, "auto"):
        return setup.chosen_parser
    return _SGLANG_PARSERS.get(recognition.reasoning_parser(setup.model) or "")


def _uncapped(parser: str | None, flags: Flags) -> Additions:
    # Strict thinking also bans some tokens while reasoning, so it is never on unasked.
    note = "SGLang honours a request's thinking budget only with a profile that has a default."
    return Additions(
        flags={"reasoning-parser": parser} if parser and "reasoning-parser" not in flags else {},
        notes=[] if flags.get("enable-strict-thinking") else [note],
    )


def _require_enforceable(profile: Profile, parser: str | None, flags: Flags) -> None:
    backend = flags.get("grammar-backend")
    if profile.default is None:
        why, fix = "SGLang has one limit and no efforts", "Give the profile a default"
    elif parser is None:
        why, fix = "the model's reasoning format is unknown", "Name a --reasoning-parser"
    elif str(flags.get("enable-strict-thinking")).lower() == "false":
        why, fix = "--enable-strict-thinking is switched off", "Unset that flag"
    elif flags.get("skip-tokenizer-init"):
        why, fix = "--skip-tokenizer-init leaves SGLang no end marker", "Unset that flag"
    elif backend in ("none", "outlines", "llguidance"):
        why, fix = f"--grammar-backend {backend} cannot filter tokens", "Use xgrammar"
    else:
        return
    message = f"Profile {profile.name} could not be enforced: {why}."
    raise BadInput(message, f"{fix}, or use --profile open.", code="unenforceable-profile")
