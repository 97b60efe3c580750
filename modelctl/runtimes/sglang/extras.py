"""Everything that modelctl adds to a launch of SGLang, all through SGLang's own settings.

A profile becomes strict thinking, which has one limit for the whole server. The router applies the
rest of it, request by request.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from modelctl.budget import profiles, recognition
from modelctl.budget.policy import Profile
from modelctl.budget.requests import SWITCH_KEYS
from modelctl.checkpoint import Checkpoint
from modelctl.runtimes.chat_template import added_tokens
from modelctl.runtimes.extras import (
    LaunchContext,
    LaunchExtras,
    nothing_to_cap,
    obstacle,
    unenforceable,
)
from modelctl.runtimes.flags import Flags
from modelctl.runtimes.reasoning import ReasoningSetup, read_setup
from modelctl.runtimes.tool_calling import ToolCalling

_REASONING_PARSERS = {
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
    "qwen4": "qwen4",
}

_UNLOGGED = "uvicorn-access-log-exclude-prefixes"
_LOG_SETTINGS = ("srt/arg_groups/fields/observability.py", "srt/server_args.py")
_REGISTRY = "srt/function_call/function_call_parser.py"
_SAME_NAME = (
    *("ergo", "gemma4", "gigachat3", "glm47", "k2_horizon", "kimi_k2", "kimi_k3", "lfm2", "ling3"),
    *("mimo", "minicpm5", "mistral", "poolside_v1", "pythonic", "qwen3_coder", "qwen4"),
    *("step3p5", "step5"),
)
_TOOL_PARSERS = {name: name for name in _SAME_NAME} | {
    "deepseek_v3": "deepseekv3",
    "deepseek_v31": "deepseekv31",
    "deepseek_v32": "deepseekv32",
    "deepseek_v4": "deepseekv4",
    "deepseek_v41": "deepseekv41",
    "glm45": "glm",
    "granite4": "qwen",
    "hermes": "qwen",
    "llama3_json": "llama3",
    "llama4_pythonic": "pythonic",
    "minimax_m2": "minimax-m2",
    "minimax_m3": "minimax-m3",
    "muse_glimmer": "muse",
    "openai": "gpt-oss",
}


class _Bans(NamedTuple):
    """The texts whose tokens a parser bans from reasoning. Each must be a single token."""

    texts: tuple[str, ...]
    stand_ins: tuple[str, ...] = ()
    """Parsers with the same markers, and the same idea of when the model thinks."""


_CALLS = ("<tool_call>", "</tool_call>")
_QWEN = (*_CALLS, "<|im_end|>", "<|endoftext|>")
_KIMI_CALLS = (
    "calls_section_begin",
    "call_begin",
    "call_argument_begin",
    "call_section_end",
    "call_end",
)
_KIMI = ("<think>", "[EOS]", "[EOT]", "<|im_end|>", "<|end_header_id|>")
_BANS = {
    **dict.fromkeys(
        ("qwen3", "qwen4", "dots", "interns1", "nanbeige"), _Bans(_QWEN, ("nemotron_3",))
    ),
    **dict.fromkeys(("qwen3-thinking", "minimax"), _Bans(_QWEN, ("deepseek-r1",))),
    **dict.fromkeys(("mimo", "poolside_v1", "flint", "xing4_0"), _Bans(_QWEN)),
    **dict.fromkeys(
        ("glm45", "ling3"), _Bans((*_CALLS, "<eop>", "<|user|>", "<|endoftext|>"), ("nemotron_3",))
    ),
    **dict.fromkeys(
        ("deepseek-v4", "deepseek-v41"),
        _Bans(("<\uff5cend▁of▁sentence\uff5c>", "\uff5cDSML\uff5c")),
    ),
    "deepseek-v3": _Bans(_QWEN, ("deepseek-v4",)),
    "ernie55": _Bans(
        ("<ernie:tool_call>", "</ernie:tool_call>", "<|ernie:im_end|>", "<|ERNIE_MASK|>")
    ),
    "kimi_k2": _Bans((*_KIMI, *(f"<|tool_{part}|>" for part in _KIMI_CALLS))),
    "kimi_k3": _Bans(("response", "message", "<|end_of_msg|>", "[EOS]", "[EOT]")),
}


def launch_extras(context: LaunchContext) -> LaunchExtras:
    observable = LaunchExtras(
        flags={"enable-metrics": True},
        # Otherwise each look at /health generates a token, and takes a second.
        env={"SGLANG_ENABLE_HEALTH_ENDPOINT_GENERATION": "0"},
    )
    thinking = strict_thinking(context.profile, context.flags, context.checkpoint)
    return observable + _unlogged_probes(context) + _tools(context) + thinking


def _unlogged_probes(context: LaunchContext) -> LaunchExtras:
    """Keep the probed routes out of the access log, if this SGLang can."""
    sources = map(context.install.source, _LOG_SETTINGS)
    if not any(_UNLOGGED.replace("-", "_") in source for source in filter(None, sources)):
        return LaunchExtras()
    return LaunchExtras(appended={_UNLOGGED: ["/health", "/metrics", "/server_info", "/v1/models"]})


def strict_thinking(profile: Profile, flags: Flags, checkpoint: Checkpoint | None) -> LaunchExtras:
    """Apply a profile. Raises BadInput where its caps could not act at all."""
    setup = read_setup(checkpoint, flags)
    if setup.pools or flags.get("is-embedding") or (setup.was_read and not setup.reasons):
        return nothing_to_cap(profile)
    parser, reasoning = _parser(setup), setup.format
    notes = []
    if profile.caps_unasked:
        _require_enforceable(profile, parser, setup)
        usual, tokens = str(parser), added_tokens(checkpoint, flags)
        parser = _banning_nothing_ordinary(profile, usual, tokens, setup)
        if parser != usual:
            notes.append(f"The parser {parser} is used, since {_harm(usual, tokens or ())}.")
    # SGLang forces the end marker alone.
    shown = reasoning and replace(reasoning, forced=reasoning.end, parser=parser).as_environment()
    env = (shown or {}) | profiles.as_environment(profile, profiles.ROUTED_VARIABLE)
    return _under(profile, parser, flags) + LaunchExtras(env=env, notes=notes)


def _under(profile: Profile, parser: str | None, flags: Flags) -> LaunchExtras:
    if not profile.caps_unasked:
        return _uncapped(parser, flags)
    return LaunchExtras(
        flags={"reasoning-parser": parser, "enable-strict-thinking": True},
        env={"SGLANG_MAX_THINK_TOKENS": str(profile.default)},
        warnings=[
            f"On SGLang, profile {profile.name} holds in full only for chat completions through "
            f"the router. Otherwise it is a default of {profile.default:,} thinking tokens, not a "
            "ceiling: at the server's own port custom_params.thinking_budget replaces it. "
            "/v1/completions is not capped."
        ],
    )


def _parser(setup: ReasoningSetup) -> str | None:
    """Name the reasoning parser. SGLang's `auto` may find none, and then silently caps nothing."""
    if setup.chosen_parser not in (None, "auto"):
        return setup.chosen_parser
    return _REASONING_PARSERS.get(recognition.reasoning_parser(setup.model) or "")


def _banning_nothing_ordinary(
    profile: Profile, parser: str, tokens: set[str] | None, setup: ReasoningSetup
) -> str:
    """Choose this parser or a stand-in. `tokens` are those that the tokenizer keeps whole."""
    if (bans := _BANS.get(parser.lower())) is None or tokens is None:
        return parser
    # Where SGLang reads the template's switch, it needs no parser to say when the model thinks.
    switch = setup.model.reading.switch
    by_switch = ("nemotron_3",) if switch and switch.name in SWITCH_KEYS else ()
    for candidate in (parser, *bans.stand_ins, *(by_switch if bans.texts == _QWEN else ())):
        if not _split_texts(candidate, tokens):
            return candidate
    raise unenforceable(profile, obstacle(_harm(parser, tokens), "Name another --reasoning-parser"))


def _split_texts(parser: str, tokens: Collection[str]) -> list[str]:
    bans = _BANS.get(parser.lower(), _Bans(()))
    return [text for text in bans.texts if text not in tokens]


def _harm(parser: str, tokens: Collection[str]) -> str:
    text = _split_texts(parser, tokens)[0]
    return f"{parser} would ban from reasoning the ordinary tokens that spell {text}"


def _uncapped(parser: str | None, flags: Flags) -> LaunchExtras:
    # Strict thinking also bans some tokens while reasoning, so it is never on unasked.
    note = (
        "SGLang honours a request's custom_params.thinking_budget only with a profile that has a "
        "default, and always ignores thinking_token_budget."
    )
    return LaunchExtras(
        flags={"reasoning-parser": parser} if parser and "reasoning-parser" not in flags else {},
        notes=[] if flags.get("enable-strict-thinking") else [note],
    )


def _require_enforceable(profile: Profile, parser: str | None, setup: ReasoningSetup) -> None:
    flags = setup.flags
    backend = flags.get("grammar-backend")
    if profile.default is None:
        why, fix = "SGLang has one limit and no efforts", "Give the profile a default"
    elif setup.diffuses:
        why, fix = "a diffusion model's sampler cannot force a token", "Limit it with max_tokens"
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
    raise unenforceable(profile, obstacle(why, fix))


def _tools(context: LaunchContext) -> LaunchExtras:
    """Add the parser, unless the user named one. SGLang has no switch, so `none` is ours."""
    flags, calling = context.flags, ToolCalling(context)
    if (given := flags.get("tool-call-parser")) == "none":
        return LaunchExtras(flags={"tool-call-parser": False})  # which is written as nothing
    if given:
        return calling.carrying_calls()
    if not (calling.writes_text and calling.takes_tools):
        return LaunchExtras()
    parser = _TOOL_PARSERS.get(calling.parser or "")
    if parser is None or context.install.lacks_parser(parser, "tool-call-parser", _REGISTRY):
        note = "Tool calls will arrive as text, unless you name a parser with --tool-call-parser."
        return LaunchExtras(notes=[note])
    note = f"Tool calls are on, with the parser {parser}. To turn them off: --tool-call-parser none"
    return LaunchExtras(flags={"tool-call-parser": parser}, notes=[note]) + calling.carrying_calls()
