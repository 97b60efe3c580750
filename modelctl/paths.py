"""Where modelctl keeps things. What belongs to a process is kept per host: homes are shared."""

import os
from pathlib import Path


def xdg(variable: str, default: str) -> Path:
    value = os.environ.get(variable, "")
    # The XDG specification says to ignore a relative path.
    return Path(value) if value.startswith("/") else Path.home() / default


def config_home() -> Path:
    return xdg("XDG_CONFIG_HOME", ".config")


def servers_dir() -> Path:
    return config_home() / "modelctl" / "servers"


def secrets_dir() -> Path:
    return config_home() / "modelctl" / "secrets"


def profiles_dir() -> Path:
    return config_home() / "modelctl" / "profiles"


def bundles_dir() -> Path:
    return xdg("XDG_DATA_HOME", ".local/share") / "modelctl" / "bundles"


def state_home() -> Path:
    return xdg("XDG_STATE_HOME", ".local/state")


def host_state_dir() -> Path:
    return state_home() / "modelctl" / os.uname().nodename


def state_dir(name: str) -> Path:
    """A server's launch record, log and length records."""
    return host_state_dir() / "servers" / name


def log_file(name: str) -> Path:
    return state_dir(name) / "server.log"


def xdg_runtime_dir() -> Path:
    """The default is where logind puts it: cron and `su` do not set the variable."""
    return xdg("XDG_RUNTIME_DIR", f"/run/user/{os.getuid()}")


def gate_dir(name: str) -> Path:
    """Every request locks a file here, so a local folder is preferred to the home."""
    runtime = xdg_runtime_dir()
    return runtime / "modelctl" / name if os.access(runtime, os.W_OK) else state_dir(name) / "gate"


def compile_cache_dir(name: str) -> Path:
    return xdg("XDG_CACHE_HOME", ".cache") / "modelctl" / os.uname().nodename / name


def shipped(folder: str) -> Path:
    """`units`, `profiles` or `completions`: inside a wheel's package, or beside a checkout's."""
    package = Path(__file__).parent
    installed = package / "shipped" / folder
    return installed if installed.is_dir() else package.parent / folder
