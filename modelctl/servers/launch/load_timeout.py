"""How long a load may take. One limit holds for modelctl and for the runtime's own timer."""

import math
from collections.abc import Mapping

from modelctl.errors import BadInput
from modelctl.runtimes import runtime_named
from modelctl.servers.definition.server import Server
from modelctl.wording import seconds_in

DEFAULT_SECONDS = 2 * 3600


def load_seconds(server: Server, env: Mapping[str, str]) -> int:
    """The server's `load_timeout`, or else what the runtime's own variable was given."""
    if server.load_timeout:
        return math.ceil(seconds_in(server.load_timeout, "load_timeout"))
    variable = runtime_named(server.runtime).load_timeout_variable
    try:
        given = math.ceil(float(env.get(variable) or 0))
    except (ValueError, OverflowError):
        raise BadInput(f"{variable} must be a number of seconds, not {env[variable]!r}.") from None
    return given if given > 0 else DEFAULT_SECONDS
