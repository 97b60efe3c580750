"""The names that the CLI and the middleware agree on. Running servers keep them across upgrades."""

import signal

FOLDER_VARIABLE = "MODELCTL_GATE"

OTHER_KEYS_VARIABLE = "MODELCTL_OTHER_API_KEYS"
"""The keys after the first, in JSON, since vLLM's variable holds only one."""

ORIGINS_VARIABLE = "MODELCTL_ALLOWED_ORIGINS"

ADMISSION = "admission"
"""Locked: closed. Locked and not empty: draining, so requests are turned away, not held."""

IN_FLIGHT = "in-flight"
HUNG, RERUN = 1, 2
"""Sizes of `IN_FLIGHT`, by which the watchdog says to fail every request, then to start anew."""

RERUN_VARIABLE = "MODELCTL_RERUN"
"""In the foreground: a file that says how the server's process becomes `modelctl run` again."""

STACKS_SIGNAL = signal.SIGURG
"""Makes a process write its stacks to the log. One that has no handler ignores it."""

TOKEN = "token"

OWNER_KEY = "owner-key"
"""Once it holds a key, the server asks for one. Only emptying it, not its loss, undoes that."""

TURN = "turn"
"""Where service stands. It exists only once the plugin has begun to rank the server's callers."""

TURNED_AWAY = "The server is finishing its requests before it restarts or stops. Try again."
"""The message of the gate's 503, by which the router knows that a request was not admitted."""

TOKEN_HEADER = "X-Modelctl-Token"
PING_PATH = "/modelctl/ping"
PONG = "the engine answers"
WAITING_PATH = "/modelctl/waiting"
ASLEEP = "the engine sleeps"
RESET_PREFIXES_PATH = "/modelctl/reset-prefix-cache"
