"""The identity of a server's settings, under which its responses are recorded."""

import hashlib
import json

from modelctl.budget.profiles import load_profile
from modelctl.runtimes import runtime_named
from modelctl.runtimes.install import Install
from modelctl.servers.definition.server import Server


def settings_id(server: Server, install: Install) -> str:
    """A digest of what shapes responses, which the address and the keys do not."""
    ignored = ("host", "uds", *runtime_named(server.runtime).secret_flags)
    flags = {name: value for name, value in server.flags.items() if name not in ignored}
    shaping = [server.model, flags, repr(load_profile(server.profile)), install.version]
    return hashlib.sha256(json.dumps(shaping, sort_keys=True).encode()).hexdigest()[:8]
