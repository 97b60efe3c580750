"""What a model's name means to a caller: a server, or an alias of one or of a pool."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from modelctl.router import aliases as alias_file
from modelctl.router import presets
from modelctl.router.aliases import Alias
from modelctl.router.api import Body, Refusal
from modelctl.router.callers import Caller
from modelctl.router.catalog import Entry


class Route(NamedTuple):
    """Where a request may go, and what it asks for there."""

    servers: list[str]
    """Those that the caller may use. Several are a pool."""
    model: str | None
    alias: Alias | None = None

    def with_presets(self, body: Body, path: str) -> Body:
        if not (self.alias and (self.alias.set or self.alias.default)):
            return body
        return body.edited(
            presets.fields_read(self.alias), partial(presets.applied, self.alias, path)
        )

    def addressed_to(self, serving: Entry, body: Body) -> Body:
        """Name the model as a server does. An alias, or its name, is whatever it serves by now."""
        model = serving.models[0]
        is_its_own = self.alias or serving.remote or self.model == serving.name
        return body.naming(model) if is_its_own and model != body.model else body


def route_to(
    model: str | None, caller: Caller, entries: Mapping[str, Entry], aliases: Mapping[str, Alias]
) -> Route:
    if model:
        found, alias = _named(model, entries, aliases)
    else:
        found, alias = caller.visible(entries.values()), None
    usable = [entry.name for entry in found if caller.may_use(entry)]
    if usable and (alias or len(found) == 1):
        return Route(usable, model, alias)
    visible = caller.visible(entries.values())
    if caller.is_confined:  # to it, the others and their aliases are not there
        own = {entry.name: entry for entry in visible}
        leading = {name: a for name, a in aliases.items() if own.keys() & a.servers}
        if len(own) < len(entries) or len(leading) < len(aliases):
            return route_to(model, caller, own, leading)
    if found and not usable:
        raise caller.refusal("that model")
    if alias:
        message = f"The servers that the alias {alias.name} stands for are not there."
        raise Refusal(404, "model_not_found", f"{message} See: modelctl alias list")
    if found and model:
        sharers = ", ".join(entry.name for entry in found if entry in visible)
        message = f"Several servers serve {model[:200]}. Name one of them: {sharers}."
        raise Refusal(404, "model_not_found", message)
    known = ", ".join(names_of(visible, aliases)) or "none yet"
    if model:
        message = f"There is no model named {model[:200]!r}. Models: {known}."
        raise Refusal(404, "model_not_found", message)
    raise Refusal(400, "bad-request", f"The request names no model. Models: {known}.")


def names_of(visible: list[Entry], aliases: Mapping[str, Alias]) -> dict[str, Route]:
    """List these servers, and then the aliases that lead to any of them."""
    servers = {entry.name: Route([entry.name], entry.name) for entry in visible}
    return servers | {
        name: Route(members, name, alias)
        for name, alias in aliases.items()
        if name not in servers and (members := [each for each in alias.servers if each in servers])
    }


def _named(
    model: str, entries: Mapping[str, Entry], aliases: Mapping[str, Alias]
) -> tuple[list[Entry], Alias | None]:
    """Try a server's name, an alias, a name served here, one served elsewhere, and a pattern."""
    if model in entries:
        return [entries[model]], None
    if model not in aliases and (serving := [e for e in entries.values() if model in e.models]):
        return [entry for entry in serving if not entry.remote] or serving, None
    alias = aliases.get(model) or alias_file.matching(model, aliases)
    return [entries[name] for name in alias.servers if name in entries] if alias else [], alias
