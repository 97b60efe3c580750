"""Everything that modelctl adds to a launch of vLLM."""

import json
from dataclasses import replace

from modelctl.budget.families import OWN_PARSER
from modelctl.errors import BadInput
from modelctl.plugin import gate_files
from modelctl.runtimes.extras import LaunchContext, LaunchExtras
from modelctl.runtimes.reasoning import read_setup
from modelctl.runtimes.vllm import abilities
from modelctl.runtimes.vllm.budgeting import budgeting
from modelctl.runtimes.vllm.emulation import emulation
from modelctl.runtimes.vllm.middleware import (
    AUTHENTICATE,
    COUNT_USAGE,
    FOLLOW_RUNS,
    TAKE_TURNS,
    allowed_origins,
    uses_rust_front_end,
)
from modelctl.runtimes.vllm.tools import suggested_flags, tools

_NO_ORPHANS = {"modelctl_orphans": "modelctl.plugin.orphans:exit_with_parent"}
_OWN_SCHEDULING = ("scheduling-policy", "scheduler-cls", "cache-aware-admission-window")
"""vLLM ignores the last of these under priority scheduling."""
_UNLOGGED = "disable-access-log-for-endpoints"
_PROBED = ("/health", "/health_generate", "/is_sleeping", "/metrics", "/v1/models")


def launch_extras(context: LaunchContext) -> LaunchExtras:
    extras = _emulated(context) if context.emulate else LaunchExtras()
    if context.environ.get("VLLM_NO_USAGE_STATS") != "0":  # vLLM reports for any value but 1
        extras += LaunchExtras(env={"VLLM_NO_USAGE_STATS": "1"})
    flags = extras.applied_to(context.flags)
    if context.plain:
        return extras + _plain(context)
    extras += budgeting(
        context.profile,
        flags,
        context.checkpoint,
        context.install,
        context.environ,
        context.state_dir,
    )
    extras += LaunchExtras(entry_points={"vllm.general_plugins": _NO_ORPHANS})
    extras += _fair_turns(context)
    if flags.get("headless"):
        return extras  # No API process runs here; the first node has the gate and the record.
    extras += _own_name(context)
    if uses_rust_front_end(context.environ):
        _require_one_key(context, "vLLM's Rust front end", "unset VLLM_USE_RUST_FRONTEND")
        warning = "vLLM's Rust front end runs neither the gate nor the recorder."
        return extras + LaunchExtras(warnings=[warning])
    extras += tools(context, extras.applied_to(flags).get("reasoning-parser"))
    extras += _recording(context)
    # The last middleware is the outermost. So the gate counts a request until the others are done,
    # and a request with no key reaches neither the gate nor the user's own middleware.
    return extras + LaunchExtras(
        appended={
            "middleware": ["modelctl.plugin.gate.Gate", COUNT_USAGE, AUTHENTICATE, FOLLOW_RUNS]
        },
        env={
            gate_files.FOLDER_VARIABLE: str(context.gate_dir),
            gate_files.ORIGINS_VARIABLE: json.dumps(allowed_origins(flags)),
        },
    )


def _fair_turns(context: LaunchContext) -> LaunchExtras:
    """Schedule by priority, unless the owner chose otherwise or no middleware could set it."""
    is_chosen = any(context.flags.get(name) for name in _OWN_SCHEDULING)
    if is_chosen or uses_rust_front_end(context.environ):
        return LaunchExtras()
    policy = LaunchExtras(flags={"scheduling-policy": "priority"})
    if context.flags.get("headless"):  # a replica has a scheduler of its own
        return policy
    note = (
        "Callers take fair turns, by --scheduling-policy priority. No client can claim a priority."
    )
    return policy + LaunchExtras(appended={"middleware": [TAKE_TURNS]}, notes=[note])


def _own_name(context: LaunchContext) -> LaunchExtras:
    """Answer to the server's name too. It goes last, as replies and metrics carry the first."""
    if not context.served_names or context.name in context.served_names:
        return LaunchExtras()
    served = context.flags.get("served-model-name") or context.served_names[:1]
    return LaunchExtras(flags={"served-model-name": [*served, context.name]})


def _recording(context: LaunchContext) -> LaunchExtras:
    logger = {"modelctl_recorder": "modelctl.plugin.recorder_stats:RecordFinished"}
    return LaunchExtras(
        appended={"middleware": ["modelctl.plugin.recorder_middleware.RecordEndings"]},
        env={
            "MODELCTL_RECORD_DIR": str(context.state_dir),
            "MODELCTL_SETTINGS_ID": context.settings_id,
        },
        entry_points={"vllm.stat_logger_plugins": logger},
    )


def _emulated(context: LaunchContext) -> LaunchExtras:
    if not abilities.EMULATOR.of(context.install):
        needed, version = abilities.EMULATOR.release, context.install.version
        hint = f"Rehearse with an environment that has vLLM {needed}, named by --executable."
        message = f"--emulate needs vLLM {needed} or later, and this is {version}."
        raise BadInput(message, hint, code="no-emulator")
    return emulation(context.flags, context.own_env)


def _plain(context: LaunchContext) -> LaunchExtras:
    """Describe a plain launch, in which nothing goes into vLLM and no flag changes a reply."""
    if context.profile.caps_unasked:
        message = f"Profile {context.profile.name} could not be enforced in a plain launch."
        raise BadInput(message, "Use --profile open, or --no-plain.", code="unenforceable-profile")
    _require_one_key(context, "a plain launch", "use --no-plain")
    notes = [
        "A plain launch has no budgets of modelctl's, no record of responses and no gate. "
        "The guard goes by vLLM's gauges, so a request that arrives during a stop can be lost."
    ]
    setup = read_setup(context.checkpoint, context.flags)
    if setup.reasons and not setup.chosen_parser and setup.parser not in (None, OWN_PARSER):
        notes.append(f"To keep reasoning apart from answers, add --reasoning-parser {setup.parser}")
    notes += suggested_flags(context)
    reasoning = setup.format and replace(setup.format, parser=setup.chosen_parser)
    # Only modelctl's own commands read this variable.
    env = reasoning.as_environment() if reasoning else {}
    return LaunchExtras(env=env, notes=notes) + _unlogged_probes(context)


def _unlogged_probes(context: LaunchContext) -> LaunchExtras:
    """Keep the probed routes out of the access log, where no middleware can tell who asks."""
    known = context.install.flags
    if not known or _UNLOGGED not in known.by_name or uses_rust_front_end(context.environ):
        return LaunchExtras()
    routes = [*str(context.flags.get(_UNLOGGED, "")).split(","), *_PROBED]
    return LaunchExtras(flags={_UNLOGGED: ",".join(dict.fromkeys(filter(None, routes)))})


def _require_one_key(context: LaunchContext, launch: str, way_out: str) -> None:
    """Refuse several keys, which vLLM without our middleware takes only as arguments."""
    if len(context.flags.get("api-key", [])) > 1:
        message = f"Only one API key can be kept off the command line of {launch}."
        raise BadInput(message, f"Give one key, or {way_out}.")
