"""The names that the gate's two halves agree on. Running servers keep them across upgrades."""

FOLDER_VARIABLE = "MODELCTL_GATE"

ADMISSION = "admission"
"""Locked: closed. Locked and not empty: draining, so requests are turned away, not held."""

IN_FLIGHT = "in-flight"
TOKEN = "token"

TURNED_AWAY = "The server is finishing its requests before it restarts or stops. Try again."
"""The message of the gate's 503, by which the router knows that a request was not admitted."""

TOKEN_HEADER = "X-Modelctl-Token"
PING_PATH = "/modelctl/ping"
PONG = "the engine answers"
RESET_PREFIXES_PATH = "/modelctl/reset-prefix-cache"
