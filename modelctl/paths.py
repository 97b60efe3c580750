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


def remotes_dir() -> Path:
    return config_home() / "modelctl" / "remotes"


def aliases_file() -> Path:
    return config_home() / "modelctl" / "aliases.toml"


def secrets_dir() -> Path:
    return config_home() / "modelctl" / "secrets"


def secrets_gitignore() -> Path:
    return secrets_dir() / ".gitignore"


def profiles_dir() -> Path:
    return config_home() / "modelctl" / "profiles"


def bundles_dir() -> Path:
    return xdg("XDG_DATA_HOME", ".local/share") / "modelctl" / "bundles"


def installs_dir() -> Path:
    return bundles_dir().with_name("vllm")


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
    """This user's runtime folder. cron sets no variable, and `su` keeps the previous user's."""
    own = f"/run/user/{os.getuid()}"
    folder = xdg("XDG_RUNTIME_DIR", own)
    try:
        return folder if folder.stat().st_uid == os.getuid() else Path(own)
    except OSError as error:
        return Path(own) if isinstance(error, PermissionError) else folder


def gate_dir(name: str) -> Path:
    """The gate's locks. They are not in the runtime folder, which the last logout deletes."""
    return host_state_dir() / "gates" / name


def compile_cache_dir(name: str) -> Path:
    return xdg("XDG_CACHE_HOME", ".cache") / "modelctl" / os.uname().nodename / name


def flag_tables_dir() -> Path:
    return compile_cache_dir(".flags")


def image_copies_dir() -> Path:
    return compile_cache_dir(".images")


def shipped(folder: str) -> Path:
    """A folder such as `units` or `profiles`: inside a wheel's package, or beside a checkout's."""
    package = Path(__file__).parent
    installed = package / "shipped" / folder
    return installed if installed.is_dir() else package.parent / folder
