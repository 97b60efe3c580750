"""What can keep a budget from being enforced."""

from collections.abc import Mapping

from modelctl.budget.families import BUDGETED, OWN_PARSER, PARSERS_WITHOUT_MARKERS
from modelctl.budget.policy import Profile
from modelctl.budget.report import KERNEL_VARIABLE
from modelctl.errors import Problem
from modelctl.runtimes.extras import obstacle
from modelctl.runtimes.flags import Flags
from modelctl.runtimes.install import Install
from modelctl.runtimes.reasoning import ReasoningSetup, json_flag
from modelctl.runtimes.vllm import abilities
from modelctl.runtimes.vllm.flag_table import TESTED_VERSION
from modelctl.runtimes.vllm.middleware import uses_rust_front_end

V2_VARIABLE = "VLLM_USE_V2_MODEL_RUNNER"

_SPECULATION_ON_THE_V1_RUNNER = ("suffix", "medusa", "mlp_speculator", "custom_class")
_GIVE_MARKERS = (
    "Give the model's own, as in --reasoning-config "
    """'{"reasoning_start_str": "<think>", "reasoning_end_str": "</think>"}'"""
)
_UPGRADE = f"Install vLLM {TESTED_VERSION}"


def to_any_budget(
    profile: Profile, setup: ReasoningSetup, install: Install, environ: Mapping[str, str]
) -> Problem | None:
    """Find what would keep both kernels from enforcing a budget."""
    if not abilities.BUDGET.of(install):
        return obstacle(f"vLLM {install.version} has no thinking budget", _UPGRADE)
    if uses_rust_front_end(environ):
        return obstacle("the Rust front end runs no Python hooks", "Unset VLLM_USE_RUST_FRONTEND")
    if setup.diffuses:
        return obstacle(
            "a diffusion model's sampler cannot force a token", "Limit it with max_tokens"
        )
    if missing := to_guessed_parser(setup, install):
        return missing
    if setup.has_own_markers or (setup.parser and setup.format):
        return None
    if setup.parser is None and setup.pairs_only_with_hf and not setup.chosen_parser:
        why = (
            "--tool-call-parser hf allows only the reasoning parser hf, "
            "and the tokenizer has no response_template that shows reasoning"
        )
        return obstacle(why, "Leave out --tool-call-parser")
    if setup.parser is None:
        why = "it has no reasoning parser" if setup.was_read else "its files could not be read"
        if error := setup.model.reading.error:
            why = f"its chat template {error}"
        fix = "Name its parser with --reasoning-parser"
        return obstacle(f"the model's reasoning cannot be found, as {why}", fix)
    parser = setup.parser.removesuffix(BUDGETED)
    if setup.parser_misfits:
        why = f"the parser {parser} does not read this model's markers"
        return obstacle(why, "Leave out --reasoning-parser")
    # An unfamiliar parser is tried when a cap depends on it. If it has no markers, loading fails.
    worth_trying = profile.caps_unasked and parser not in PARSERS_WITHOUT_MARKERS
    if worth_trying:
        return None
    return obstacle(f"no reasoning markers are known for the parser {parser}", _GIVE_MARKERS)


def to_our_kernel(flags: Flags, install: Install, environ: Mapping[str, str]) -> str | None:
    """Say why modelctl's kernel cannot run, if it cannot."""
    if environ.get(KERNEL_VARIABLE) == "vllm":
        return f"{KERNEL_VARIABLE} is set to vllm"
    if not abilities.has_v2_processors(install):
        return f"vLLM {install.version} has no V2 logits processors"
    if uses_ray(flags):
        return "Ray's workers may run where modelctl's plugin is not"
    if flags.get("return-sampling-mask"):
        return "--return-sampling-mask rules out logits processors"
    speculation = json_flag(flags, "speculative-config")
    needs_v1 = (
        environ.get(V2_VARIABLE) == "0"
        or speculation.get("method") in _SPECULATION_ON_THE_V1_RUNNER
        or speculation.get("parallel_drafting")
        or speculation.get("use_heterogeneous_vocab")
    )
    if needs_v1 and abilities.has_v1_runner(install):
        return f"with these settings vLLM {install.version} uses its V1 model runner"
    return None


def to_vllms_kernel(
    profile: Profile,
    setup: ReasoningSetup,
    install: Install,
    environ: Mapping[str, str],
    why_not_ours: str,
) -> Problem | None:
    """Find what would stop vLLM's kernel, which has only the budget that our parser writes."""
    vllm, speculation = f"vLLM {install.version}", json_flag(setup.flags, "speculative-config")
    engines_are_remote = setup.flags.get("data-parallel-backend") == "ray"
    if not setup.has_vllms_parser or (setup.parser == OWN_PARSER and engines_are_remote):
        return obstacle(why_not_ours, "Choose one of vLLM's own parsers with --reasoning-parser")
    if setup.model.model_type == "gpt_oss" and not abilities.PARSER_SEES_HARMONY.of(install):
        return obstacle(f"{vllm} shows gpt-oss's requests to no reasoning parser", _UPGRADE)
    if abilities.BUDGET_ON_V2.of(install):
        return None
    if speculation and not abilities.BUDGET_WITH_SPECULATION.of(install):
        why = f"{vllm} ignores budgets under speculative decoding"
        return obstacle(why, "Leave out --speculative-config")
    if setup.format is None:  # These releases may not ask a parser for its markers.
        return obstacle(f"no reasoning markers are known for {setup.parser}", _GIVE_MARKERS)
    on_v2 = f"{vllm} has no budgets on its V2 model runner"
    if speculation.get("method") == "dspark":
        return obstacle(f"{on_v2}, which DSpark needs", _UPGRADE)
    # For a cap the V1 runner is chosen. Without one, which runner is used stays vLLM's choice.
    left_on_v2 = abilities.V2_BY_DEFAULT.of(install) and not profile.caps_unasked
    if environ.get(V2_VARIABLE, "1" if left_on_v2 else "0") != "0":
        return obstacle(on_v2, f"Add --env {V2_VARIABLE}=0")
    return None


def to_guessed_parser(setup: ReasoningSetup, install: Install) -> Problem | None:
    """Find why the parser that modelctl would add would fail vLLM's start."""
    if setup.chosen_parser or (parser := setup.parser) is None or parser == OWN_PARSER:
        return None
    if install.lacks_parser(parser, "reasoning-parser", "reasoning/__init__.py"):
        return obstacle(f"vLLM {install.version} has no parser {parser}", _UPGRADE)
    if package := abilities.missing_package(install, parser):
        why = f"the parser {parser} needs the package {package}, which was not found"
        return obstacle(why, f"Install it beside vLLM and add --reasoning-parser {parser}")
    return None


def uses_ray(flags: Flags) -> bool:
    return "ray" in (flags.get("distributed-executor-backend"), flags.get("data-parallel-backend"))
