"""Carry out `import`, from a file to saved servers."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from modelctl.errors import BadInput
from modelctl.importing.conversion import Conversion
from modelctl.importing.llama_swap import SwappedModel
from modelctl.importing.mistakes import add_likely_causes
from modelctl.importing.search import Search
from modelctl.router import aliases
from modelctl.router.aliases import Alias
from modelctl.runtimes.vllm.arguments import adapter_name
from modelctl.servers import locks
from modelctl.servers.definition import store
from modelctl.servers.definition.server import NAME, Server, name_for


@dataclass(frozen=True)
class Imported:
    """The servers that were read, and what their owner needs to know to switch over."""

    servers: list[Server]
    """Only a llama-swap config gives several."""

    aliases: list[Alias]
    left_out: list[str]
    notes: list[str]
    warnings: list[str]
    commands: list[str]
    """Those that switch over from the old launch."""

    knows_how_to_stop: bool

    @property
    def server(self) -> Server:
        return self.servers[0]


def read_launch(
    file: str, name: str | None = None, label: str | None = None, arguments: Sequence[str] = ()
) -> Imported:
    if not file:
        raise BadInput("Name the file to import, or - for standard input.", code="usage")
    search = Search()
    try:
        search.read(file, arguments)
        return _converted(search, name, label)
    except BadInput as error:
        add_likely_causes(error, search.text, search.reading.warnings)
        raise


def require_new(imported: Imported) -> None:
    """Refuse a name that a server or an alias has, or that the import itself gives twice."""
    taken = dict.fromkeys([*store.names(), *store.remote_names()], "server")
    taken |= dict.fromkeys(aliases.load(), "alias")
    hint = "Give the imported one another --name."
    if imported.servers[1:] or imported.aliases:
        hint = "Remove that one, or rename the model in a copy of the config. Nothing was written."
    for name in [*(s.name for s in imported.servers), *(a.name for a in imported.aliases)]:
        if name in taken:
            raise BadInput(f"The {taken[name]} {name} already exists.", hint, code="name-taken")
        taken[name] = "imported name"


def save(imported: Imported) -> None:
    """Write every server and alias, or none."""
    names = [server.name for server in imported.servers]
    with locks.servers(names, 0, lambda _step: None), ExitStack() as undoing:
        require_new(imported)
        for server in imported.servers:
            undoing.callback(store.delete, server.name)
            store.save(server)
        if imported.aliases:
            with aliases.editing() as saved:
                saved |= {alias.name: alias for alias in imported.aliases}
        undoing.pop_all()


def _converted(search: Search, name: str | None, label: str | None) -> Imported:
    reading, calls, incomplete = search.reading, search.chosen(label), search.incomplete_values()
    if name and calls[1:]:
        hint = f"Leave it out, or import one model: --launch {calls[0].label}"
        raise BadInput(f"--name names one server, and it holds {len(calls)}.", hint, code="usage")
    left_out, warnings, servers = [*reading.left_out], [*reading.warnings], []
    names: list[Alias] = []
    notes: list[str] = []
    for call in calls:
        left_out += call.left_out
        conversion = Conversion(call, left_out, warnings, notes)
        if model := search.swapped.get(called := call.label or ""):
            own = name or (called if NAME.fullmatch(called) else name_for(called.replace("/", "-")))
            server = _on_demand(conversion.server(own, incomplete), model, warnings)
            names += _aliases([called, *model.aliases], own, warnings)
        else:
            conversion.describe_address(server := conversion.server(name, incomplete))
        servers.append(server)
    commands = [call.stop, f"modelctl start {server.name}"]
    commands += [f"modelctl enable {server.name}"] * call.at_boot
    if search.swapped:
        commands = ["modelctl router start"]
        notes.append(
            "Clients reach these through the router, so each listens on loopback, on a port that "
            "its first start picks. To keep their address, give the router llama-swap's --port."
        )
    return Imported(
        servers,
        names,
        left_out=list(dict.fromkeys(left_out)),
        notes=list(dict.fromkeys(notes)),
        warnings=list(dict.fromkeys(warnings)),
        commands=list(filter(None, commands)),
        knows_how_to_stop=bool(call.stop) and not search.swapped,
    )


def _aliases(names: list[str], server: str, warnings: list[str]) -> Iterator[Alias]:
    for name in (name for name in dict.fromkeys(names) if name != server):
        try:
            yield Alias(name, [server])
        except BadInput as error:
            warnings.append(f"{error.message} Its clients must ask for {server}.")


def _on_demand(server: Server, model: SwappedModel, warnings: list[str]) -> Server:
    if model.upstream_name in map(adapter_name, server.flags.get("lora-modules", [])):
        warnings.append(
            f"llama-swap sent the requests for {server.name} to the adapter {model.upstream_name}. "
            "The router sends them to its base model, so have clients ask for the adapter by name."
        )
    minutes, seconds = divmod(model.idle_seconds, 60)
    idle = f"{model.idle_seconds}s" if seconds else f"{minutes}m" if minutes else None
    flags = {flag: value for flag, value in server.flags.items() if flag != "host"}
    return replace(server, on_demand=True, idle_stop=idle, port=None, flags=flags)
