"""Finding a server's last launch: in its record, or in the copy that its processes hold open."""

import os
from contextlib import suppress

from modelctl.files import open_in_memory
from modelctl.servers.definition.launch import (
    BadRecord,
    Launch,
    NewerRecord,
    read_record,
    record_path,
)
from modelctl.supervisors import proc, processes
from modelctl.supervisors.processes import ProcessGroup

_COPY_PREFIX = "modelctl-launch-"


def read(name: str) -> Launch | None:
    """Read a server's last launch. If the file is lost or damaged, use the running one's copy."""
    group = processes.group_of(name)
    if group and group.leader != processes.remembered(name) and (launch := _copy_in(group)):
        return launch  # any file here is of an earlier launch
    try:
        return read_record(record_path(name))
    except (FileNotFoundError, NotADirectoryError):
        return _copy_in(group)
    except BadRecord:
        if launch := _copy_in(group):
            return launch
        raise


def read_if_sound(name: str) -> Launch | None:
    with suppress(BadRecord):
        return read(name)
    return None


def is_on_disk(name: str) -> bool:
    """Whether a restart after a crash would find a launch to repeat."""
    with suppress(BadRecord, OSError):
        return bool(read_record(record_path(name)))
    return False


def mend(name: str) -> None:
    """Before a stop: write a lost record back from the server's copy, or drop a damaged one."""
    with suppress(OSError):
        try:
            if not is_on_disk(name) and (launch := read(name)):
                launch.save()
        except BadRecord as error:
            if not isinstance(error, NewerRecord):
                record_path(name).unlink()


def hold_copy(launch: Launch) -> None:
    """Leave a copy open in this process, for the runtime to inherit. It has no name to delete."""
    with suppress(OSError):
        os.set_inheritable(open_in_memory(launch.as_text(), _COPY_PREFIX), True)


def _copy_in(group: ProcessGroup | None) -> Launch | None:
    with suppress(BadRecord, OSError):
        if group and (copy := proc.open_file(group.pids(), _COPY_PREFIX)):
            return read_record(copy)
    return None
