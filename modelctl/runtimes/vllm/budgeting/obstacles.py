"""What can keep a budget from being enforced. Features are looked for in vLLM's own source."""

from collections.abc import Mapping
from typing import NamedTuple

from modelctl.budget.families import BUDGETED, PARSERS_WITHOUT_MARKERS
from modelctl.budget.policy import Profile
from modelctl.budget.report import KERNEL_VARIABLE
from modelctl.runtimes.flags import Flags
from modelctl.runtimes.install import Install
from modelctl.runtimes.reasoning import Setup, json_flag

_SPECULATION_ON_THE_V1_RUNNER = ("suffix", "medusa", "mlp_speculator", "custom_class")
_GIVE_MARKERS = (
    "Give the model's own, as in --reasoning-config "
    """'{"reasoning_start_str": "<think>", "reasoning_end_str": "</think>"}'"""
)


class Obstacle(NamedTuple):
    why: str
    fix: str


def to_any_budget(
    profile: Profile, setup: Setup, install: Install, environ: Mapping[str, str]
) -> Obstacle | None:
    if not source_mentions(install, "sampling_params.py", "thinking_token_budget"):
        return Obstacle(f"vLLM {install.version} has no thinking budget", "Install vLLM 0.35")
    if environ.get("VLLM_USE_RUST_FRONTEND", "0") != "0":
        return Obstacle("the Rust front end runs no Python hooks", "Unset VLLM_USE_RUST_FRONTEND")
    if setup.has_own_markers or (setup.parser and setup.format):
        return None
    if setup.parser is None:
        why = "it has no reasoning parser" if setup.was_read else "its files could not be read"
        if error := setup.model.reading.error:
            why = f"its chat template {error}"
        fix = "Name its parser with --reasoning-parser"
        return Obstacle(f"the model's reasoning cannot be found, as {why}", fix)
    parser = setup.parser.removesuffix(BUDGETED)
    # An unfamiliar parser is tried when a cap depends on it. If it has no markers, loading fails.
    worth_trying = profile.caps_unasked and parser not in PARSERS_WITHOUT_MARKERS
    if worth_trying:
        return None
    return Obstacle(f"no reasoning markers are known for the parser {parser}", _GIVE_MARKERS)


def to_our_kernel(flags: Flags, install: Install, environ: Mapping[str, str]) -> str | None:
    if environ.get(KERNEL_VARIABLE) == "vllm":
        return f"{KERNEL_VARIABLE} is set to vllm"
    worker = install.package_dir / "v1" / "worker"
    if not (worker / "gpu" / "sample" / "logits_processor" / "interface.py").exists():
        return f"vLLM {install.version} has no V2 logits processors"
    if flags.get("return-sampling-mask"):
        return "--return-sampling-mask rules out logits processors"
    speculation = json_flag(flags, "speculative-config")
    needs_v1 = (
        environ.get("VLLM_USE_V2_MODEL_RUNNER") == "0"
        or speculation.get("method") in _SPECULATION_ON_THE_V1_RUNNER
        or speculation.get("parallel_drafting")
    )
    if needs_v1 and (worker / "gpu_model_runner.py").exists():
        return f"with these settings vLLM {install.version} uses its V1 model runner"
    return None


def source_mentions(install: Install, file: str, word: str) -> bool:
    source = install.package_dir / file
    return source.exists() and word.encode() in source.read_bytes()
