"""Everything that modelctl adds to a launch of vLLM."""

from modelctl.errors import BadInput
from modelctl.plugin import gate_files
from modelctl.runtimes.additions import Additions, LaunchContext
from modelctl.runtimes.flags import Flags
from modelctl.runtimes.vllm.budgeting import budgeting
from modelctl.runtimes.vllm.emulation import emulation
from modelctl.runtimes.vllm.recording import FOLLOW_RUNS, recording

_NO_ORPHANS = {"modelctl_orphans": "modelctl.plugin.orphans:exit_with_parent"}


def features(context: LaunchContext) -> Additions:
    additions = emulation(context.flags) if context.emulate else Additions()
    flags = additions.applied_to(context.flags)
    additions += budgeting(
        context.profile,
        flags,
        context.checkpoint,
        context.install,
        context.environ,
        context.state_dir,
    )
    additions += Additions(entry_points={"vllm.general_plugins": _NO_ORPHANS})
    if flags.get("headless"):
        return additions  # No API process runs here; the first node has the gate and the record.
    if context.environ.get("VLLM_USE_RUST_FRONTEND", "0") != "0":
        return additions + _without_middleware(flags)
    additions += recording(context)
    if len(flags.get("api-key", [])) > 1:
        additions += Additions(appended={"middleware": ["modelctl.plugin.api_keys.OtherApiKeys"]})
    # The last middleware is the outermost, so the gate counts a request until the others are done.
    return additions + Additions(
        appended={"middleware": ["modelctl.plugin.gate.Gate", FOLLOW_RUNS]},
        env={gate_files.FOLDER_VARIABLE: str(context.gate_dir)},
    )


def _without_middleware(flags: Flags) -> Additions:
    if len(flags.get("api-key", [])) > 1:
        message = "Only one API key can be kept off the command line of vLLM's Rust front end."
        raise BadInput(message, "Give one key, or unset VLLM_USE_RUST_FRONTEND.")
    return Additions(warnings=["vLLM's Rust front end runs neither the gate nor the recorder."])
