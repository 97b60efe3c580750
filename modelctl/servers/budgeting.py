"""What the thinking budget adds to a launch, and what `start` must say about it."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from modelctl.budget import families, recognition
from modelctl.budget.policy import Profile
from modelctl.budget.profiles import as_environment
from modelctl.errors import BadInput
from modelctl.runtimes.flags import Flags
from modelctl.runtimes.install import Install
from modelctl.servers.additions import Additions

if TYPE_CHECKING:
    from modelctl.checkpoint import Checkpoint

TESTED_RELEASE = (0, 35)
PROCESSOR = "modelctl.plugin.processor:BudgetProcessor"
_PARSERS_PLUGIN = {"vllm.general_plugins": {"modelctl_budget": "modelctl.plugin.parsers:register"}}
_SPECULATION_ON_THE_V1_RUNNER = ("suffix", "medusa", "mlp_speculator", "custom_class")
_GIVE_MARKERS = (
    """--reasoning-config '{"reasoning_start_str": "<think>", "reasoning_end_str": "</think>"}'"""
)


def budgeting(
    profile: Profile,
    flags: Flags,
    checkpoint: "Checkpoint | None",
    install: Install,
    environ: Mapping[str, str] = os.environ,
) -> Additions:
    """`environ` is the server's. Raises BadInput where the profile's caps could not act at all."""
    if _is_pooling(checkpoint, flags):
        return Additions(warnings=_nothing_to_cap(profile))
    model = _model(checkpoint, flags)
    parser = _parser(model, flags)
    if checkpoint and not _reasons(model, flags):
        return Additions(warnings=_nothing_to_cap(profile), notes=_tool_advice(model, flags))

    if obstacle := _obstacle_to_any_budget(profile, parser, flags, install, environ):
        additions = _without_budgets(profile, parser, *obstacle)
    elif why := _obstacle_to_our_kernel(flags, install, environ):
        additions = _with_vllms_kernel(profile, parser, flags, why)
    else:
        additions = _with_our_kernel(profile, parser, flags, install)
    return replace(
        additions,
        flags=additions.flags | _effort_flags(model, flags, install),
        warnings=additions.warnings + _recipient_warnings(flags) + _effort_warnings(model, install),
        notes=additions.notes + _tool_advice(model, flags),
    )


def is_reasoning_model(checkpoint: "Checkpoint | None", flags: Flags) -> bool:
    return not _is_pooling(checkpoint, flags) and _reasons(_model(checkpoint, flags), flags)


# The three ways a reasoning model is served


def _with_our_kernel(
    profile: Profile, parser: str | None, flags: Flags, install: Install
) -> Additions:
    additions = _with_policy(profile, parser, flags)
    if install.release[:2] > TESTED_RELEASE:
        additions.warnings.append(
            f"The thinking budget is tested on vLLM 0.35, and this is {install.version}. "
            "Once the server runs, `modelctl check` shows whether budgets are enforced."
        )
    if PROCESSOR in flags.get("logits-processors", []):
        return additions
    return replace(additions, appended={"logits-processors": [PROCESSOR]})


def _with_vllms_kernel(profile: Profile, parser: str | None, flags: Flags, why: str) -> Additions:
    if not parser or _is_users_plugin(parser, flags):
        fix = "Choose one of vLLM's own parsers with --reasoning-parser"
        return _without_budgets(profile, parser, f"modelctl's kernel cannot load: {why}", fix)
    additions = _with_policy(profile, parser, flags)
    additions.warnings.append(
        f"modelctl's budget kernel cannot load: {why}. vLLM's own kernel enforces profile "
        f"{profile.name} on chat, Responses and Anthropic requests. Not enforced: the default and "
        "ceiling on /v1/completions, forced text after the end marker, one budget across "
        "sections, and leaving tool calls alone."
    )
    return additions


def _without_budgets(profile: Profile, parser: str | None, why: str, fix: str) -> Additions:
    if profile.caps_unasked:
        message = f"Profile {profile.name} could not be enforced: {why}."
        raise BadInput(message, f"{fix}, or use --profile open.", code="unenforceable-profile")
    note = f"Thinking budgets are left to vLLM: {why}. {fix}."
    return Additions(flags={"reasoning-parser": parser} if parser else {}, notes=[note])


def _with_policy(profile: Profile, parser: str | None, flags: Flags) -> Additions:
    additions = Additions(env=as_environment(profile), entry_points=_PARSERS_PLUGIN)
    if not parser or _is_users_plugin(parser, flags):
        if profile.efforts:
            additions.warnings.append(
                f"Efforts are read only through one of vLLM's own reasoning parsers. Profile "
                f"{profile.name}'s default and ceiling hold, but reasoning_effort sets no budget."
            )
    elif _chosen_parser(flags):
        additions.env[families.WRAP_VARIABLE] = parser
    else:
        additions.flags["reasoning-parser"] = parser + families.BUDGETED
    return additions


# What can stand in the way


def _obstacle_to_any_budget(
    profile: Profile, parser: str | None, flags: Flags, install: Install, environ: Mapping[str, str]
) -> tuple[str, str] | None:
    """Why, and the fix."""
    if not _source_mentions(install, "sampling_params.py", "thinking_token_budget"):
        return f"vLLM {install.version} has no thinking budget", "Install vLLM 0.35"
    if environ.get("VLLM_USE_RUST_FRONTEND", "0") != "0":
        return "vLLM's Rust front end runs no Python hooks", "Unset VLLM_USE_RUST_FRONTEND"
    if _has_own_markers(flags):
        return None
    if not parser:
        return "the model has no reasoning parser", "Name one with --reasoning-parser"
    name = parser.removesuffix(families.BUDGETED)
    # An unfamiliar parser is tried when a cap depends on it: without markers, loading fails.
    worth_trying = profile.caps_unasked and name not in families.PARSERS_WITHOUT_MARKERS
    if name in families.PARSERS_WITH_MARKERS or worth_trying:
        return None
    return f"no reasoning markers are known for {name}", f"Give the model's, as in {_GIVE_MARKERS}"


def _obstacle_to_our_kernel(
    flags: Flags, install: Install, environ: Mapping[str, str]
) -> str | None:
    worker = install.package_dir / "v1" / "worker"
    if not (worker / "gpu" / "sample" / "logits_processor" / "interface.py").exists():
        return f"vLLM {install.version} has no V2 logits processors"
    if flags.get("return-sampling-mask"):
        return "--return-sampling-mask rules out logits processors"
    speculation = _table(flags, "speculative-config")
    asks_for_v1 = (
        environ.get("VLLM_USE_V2_MODEL_RUNNER") == "0"
        or speculation.get("method") in _SPECULATION_ON_THE_V1_RUNNER
        or speculation.get("parallel_drafting")
    )
    if asks_for_v1 and (worker / "gpu_model_runner.py").exists():
        return f"with these settings vLLM {install.version} uses its V1 model runner"
    return None


def _source_mentions(install: Install, file: str, word: str) -> bool:
    source = install.package_dir / file
    return source.exists() and word.encode() in source.read_bytes()


# Efforts, and advice


def _effort_flags(model: recognition.Model, flags: Flags, install: Install) -> Flags:
    ours = recognition.effort_map(model.template)
    if not ours or not _maps_efforts(install):
        return {}
    return {"reasoning-effort-map": ours | _table(flags, "reasoning-effort-map")}


def _effort_warnings(model: recognition.Model, install: Install) -> list[str]:
    rejected = recognition.effort_map(model.template)
    if not rejected or _maps_efforts(install):
        return []
    return [
        f"The chat template rejects the efforts {', '.join(rejected)}, and vLLM "
        f"{install.version} cannot rename them. Requests that use one will fail."
    ]


def _maps_efforts(install: Install) -> bool:
    return _source_mentions(install, "renderers/params.py", "map_reasoning_effort")


def _recipient_warnings(flags: Flags) -> list[str]:
    forced = str(_table(flags, "reasoning-config").get("reasoning_end_str", ""))
    recipient = re.search(r"\bto=[^\s<]+", forced)
    if not recipient:
        return []
    return [
        f"The forced text names a recipient ({recipient[0]}), which can turn a tool call into an "
        "invented answer. Leave reasoning_end_str out, and the model chooses for itself."
    ]


def _tool_advice(model: recognition.Model, flags: Flags) -> list[str]:
    parser = recognition.tool_parser(model)
    if not parser or "tool-call-parser" in flags:
        return []
    return [f"For tool calls, add --enable-auto-tool-choice --tool-call-parser {parser}"]


def _nothing_to_cap(profile: Profile) -> list[str]:
    if not profile.caps_unasked:
        return []
    return [
        f"Profile {profile.name} has no effect, because this does not look like a reasoning "
        "model. If it is one, name its parser with --reasoning-parser."
    ]


# Reading the model and the flags


def _model(checkpoint: "Checkpoint | None", flags: Flags) -> recognition.Model:
    template = _given_template(flags)
    if checkpoint is None:
        return recognition.Model(template=template)
    model_type = (checkpoint.read_json("config.json") or {}).get("model_type", "")
    return recognition.Model(checkpoint.name, str(model_type), template or _template(checkpoint))


def _given_template(flags: Flags) -> str:
    """--chat-template takes a file or the template itself."""
    given = str(flags.get("chat-template") or "")
    try:
        return Path(given).read_text(encoding="utf-8", errors="replace")
    except OSError:
        return given


def _template(checkpoint: "Checkpoint") -> str:
    if text := checkpoint.read_text("chat_template.jinja"):
        return text
    for file in ("tokenizer_config.json", "chat_template.json"):
        if template := (checkpoint.read_json(file) or {}).get("chat_template"):
            return str(template)  # Of a list of named templates, this searches them all.
    return ""


def _is_pooling(checkpoint: "Checkpoint | None", flags: Flags) -> bool:
    """Embedding models and rerankers keep the chat template of the model they were made from."""
    if flags.get("runner", "auto") != "auto":
        return bool(flags["runner"] == "pooling")
    if checkpoint is None:
        return False
    architectures = str((checkpoint.read_json("config.json") or {}).get("architectures"))
    classifies = re.search("Classification|Reward", architectures)
    return bool(classifies or checkpoint.read_text("modules.json"))


def _reasons(model: recognition.Model, flags: Flags) -> bool:
    named = _chosen_parser(flags) not in (None, "none")
    return named or _has_own_markers(flags) or recognition.reasons(model)


def _parser(model: recognition.Model, flags: Flags) -> str | None:
    parser = _chosen_parser(flags) or recognition.reasoning_parser(model)
    return None if parser == "none" else parser


def _chosen_parser(flags: Flags) -> str | None:
    nested = _table(flags, "structured-outputs-config").get("reasoning_parser")
    return flags.get("reasoning-parser") or nested


def _is_users_plugin(parser: str, flags: Flags) -> bool:
    known = families.PARSERS_WITH_MARKERS | families.PARSERS_WITHOUT_MARKERS
    return (
        "reasoning-parser-plugin" in flags and parser.removesuffix(families.BUDGETED) not in known
    )


def _has_own_markers(flags: Flags) -> bool:
    config = _table(flags, "reasoning-config")
    return bool(config.get("reasoning_start_str") and config.get("reasoning_end_str"))


def _table(flags: Flags, name: str) -> dict[str, Any]:
    value = flags.get(name)
    return value if isinstance(value, dict) else {}
