"""Everything that modelctl adds to the launch that the user described."""

import hashlib
import json
from collections.abc import Mapping

from modelctl import paths
from modelctl.budget.profiles import load_profile
from modelctl.checkpoint import Checkpoint
from modelctl.errors import BadInput
from modelctl.runtimes import runtime_named
from modelctl.runtimes.install import Install
from modelctl.servers.definition.server import Server
from modelctl.servers.gate import gating
from modelctl.servers.launch.additions import Additions
from modelctl.servers.launch.budgeting import budgeting
from modelctl.servers.launch.emulation import emulation
from modelctl.servers.launch.strict_thinking import strict_thinking
from modelctl.servers.responses.recording import recording

_NO_ORPHANS = {"modelctl_orphans": "modelctl.plugin.orphans:exit_with_parent"}


def features(
    server: Server, checkpoint: Checkpoint | None, install: Install, environ: Mapping[str, str]
) -> Additions:
    if server.runtime == "sglang":
        return _for_sglang(server, checkpoint)
    return _for_vllm(server, checkpoint, install, environ)


def settings_id(server: Server, install: Install) -> str:
    """A digest of what shapes responses, which the address and the keys do not."""
    ignored = ("host", "uds", *runtime_named(server.runtime).secret_flags)
    flags = {name: value for name, value in server.flags.items() if name not in ignored}
    shaping = [server.model, flags, repr(load_profile(server.profile)), install.version]
    return hashlib.sha256(json.dumps(shaping, sort_keys=True).encode()).hexdigest()[:8]


def _for_sglang(server: Server, checkpoint: Checkpoint | None) -> Additions:
    """The plugin is vLLM's, so all of this is done with SGLang's own settings."""
    observable = Additions(
        flags={"enable-metrics": True},
        # Otherwise each look at /health generates a token, and takes a second.
        env={"SGLANG_ENABLE_HEALTH_ENDPOINT_GENERATION": "0"},
    )
    return observable + strict_thinking(load_profile(server.profile), server.flags, checkpoint)


def _for_vllm(
    server: Server, checkpoint: Checkpoint | None, install: Install, environ: Mapping[str, str]
) -> Additions:
    additions = emulation(server.flags) if server.emulate else Additions()
    flags = additions.applied_to(server.flags)
    additions += budgeting(load_profile(server.profile), flags, checkpoint, install, environ)
    additions += Additions(entry_points={"vllm.general_plugins": _NO_ORPHANS})
    if flags.get("headless"):
        return additions
    if environ.get("VLLM_USE_RUST_FRONTEND", "0") != "0":
        return additions + _without_middleware(server)
    additions += recording(server.name, settings_id(server, install), flags)
    if len(flags.get("api-key", [])) > 1:
        additions += Additions(appended={"middleware": ["modelctl.plugin.api_keys.OtherApiKeys"]})
    # The last middleware is the outermost, so the gate counts a request until the others are done.
    return additions + gating(paths.gate_dir(server.name))


def _without_middleware(server: Server) -> Additions:
    if len(server.flags.get("api-key", [])) > 1:
        message = "Only one API key can be kept off the command line of vLLM's Rust front end."
        raise BadInput(message, "Give one key, or unset VLLM_USE_RUST_FRONTEND.")
    return Additions(warnings=["vLLM's Rust front end runs neither the gate nor the recorder."])
