"""The last two different launches of a server that served, which is where `rollback` can go."""

from contextlib import suppress
from pathlib import Path

from modelctl import paths
from modelctl.files import write_atomically
from modelctl.servers.definition import keys
from modelctl.servers.definition.launch import BadRecord, Launch, read_record
from modelctl.servers.definition.server import Server, pending_changes


def launches(name: str) -> list[Launch]:
    """Read them, the latest first. Their bundles and installs are still needed."""
    found = []
    for path in _files(name):
        with suppress(BadRecord, OSError):
            found.append(read_record(path))
    return found


def remember(launch: Launch) -> None:
    """Note that a launch serves. A plain restart does not displace the one before it."""
    latest, previous = _files(launch.name)
    with suppress(OSError):  # a full disk must not fail a start or a stop
        with suppress(BadRecord, FileNotFoundError):
            if not _is_repeat(launch, read_record(latest)):
                latest.replace(previous)
        write_atomically(latest, launch.as_text())


def before(last: Launch, wanted: Server | None) -> Launch | None:
    """Find the latest that is not both the `last` launch and the definition that is `wanted`."""
    for launch in launches(last.name):
        if not (wanted and _is_repeat(launch, last) and is_alike(launch.server, wanted)):
            return launch
    return None


def is_alike(one: Server, other: Server) -> bool:
    """Compare all but the keys, which a rollback does not take back."""
    return not pending_changes(keys.cleared(one), keys.cleared(other))


def _is_repeat(one: Launch, other: Launch) -> bool:
    runs_the_same = (one.settings_id, one.image_id) == (other.settings_id, other.image_id)
    has_moved = one.commit and other.commit and one.commit != other.commit
    return runs_the_same and not has_moved and is_alike(one.server, other.server)


def _files(name: str) -> tuple[Path, Path]:
    return paths.state_dir(name) / "served.json", paths.state_dir(name) / "previous.json"
