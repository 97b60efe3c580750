"""Carry out `import`, from a file to a saved server."""

from dataclasses import dataclass

from modelctl.errors import BadInput
from modelctl.importing.conversion import Conversion
from modelctl.importing.search import Search
from modelctl.servers import locks
from modelctl.servers.definition import store
from modelctl.servers.definition.server import Server


@dataclass(frozen=True)
class Imported:
    """The server that was read, and what its owner needs to know to switch over."""

    server: Server
    left_out: list[str]
    notes: list[str]
    warnings: list[str]
    commands: list[str]
    """Those that switch over from the old launch."""

    knows_how_to_stop: bool


def import_launch(file: str, name: str | None, label: str | None, *, dry_run: bool) -> Imported:
    imported = read_launch(file, name, label)
    _require_new(imported.server.name)
    if not dry_run:
        with locks.server(imported.server.name, 0, lambda _step: None):
            _require_new(imported.server.name)
            store.save(imported.server)
    return imported


def read_launch(file: str, name: str | None = None, label: str | None = None) -> Imported:
    if not file:
        raise BadInput("Name the file to import, or - for standard input.", code="usage")
    search = Search()
    reading = search.reading
    try:
        search.read(file)
        call = search.chosen(label)
        conversion = Conversion(call, [*reading.left_out, *call.left_out], reading.warnings, [])
        server = conversion.server(name, search.incomplete_values())
    except BadInput as error:
        # An empty variable is the likely cause of a flag with no value.
        error.message = " ".join([error.message, *dict.fromkeys(reading.warnings)])
        raise
    commands = [call.stop, f"modelctl start {server.name}"]
    commands += [f"modelctl enable {server.name}"] * call.at_boot
    return Imported(
        server,
        left_out=list(dict.fromkeys(conversion.left_out)),
        notes=conversion.notes,
        warnings=list(dict.fromkeys(conversion.warnings)),
        commands=list(filter(None, commands)),
        knows_how_to_stop=bool(call.stop),
    )


def _require_new(name: str) -> None:
    if name in store.names():
        hint = "Give the imported one another --name."
        raise BadInput(f"The server {name} already exists.", hint, code="name-taken")
