"""The `alias` verb: further names for servers, with request fields of their own, and pools."""

from dataclasses import asdict
from enum import StrEnum
from typing import Annotated

import typer

from modelctl.cli import dependents, layout, options, output
from modelctl.cli.alias_fields import parsed, typed
from modelctl.errors import BadInput
from modelctl.router import aliases, discovery
from modelctl.router.aliases import Alias
from modelctl.servers.definition import store
from modelctl.wording import did_you_mean

_EXAMPLE = "modelctl alias add NAME SERVER"


class AliasAction(StrEnum):
    add = "add"
    list = "list"
    remove = "remove"


def command(
    action: Annotated[
        AliasAction | None,
        typer.Argument(metavar="[ACTION]", help="add, list or remove. By default, list."),
    ] = None,
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[ALIAS] [SERVER]...",
            help="A name, or a quoted pattern such as 'claude-*'. Several servers make a pool.",
        ),
    ] = None,
    set_: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="FIELD=VALUE", help="Replace this field. Repeatable."),
    ] = None,
    default: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELD=VALUE", help="Give this field if the request does not."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Give the router another name for a server, or one name for a pool of them.

    A VALUE is JSON, or else text, and a dot in FIELD reaches into an object. `add` replaces an
    alias of the same name. The router follows at once.
    """
    match action or AliasAction.list, words or []:
        case AliasAction.add, [name, first, *others]:
            alias = Alias(name, [first, *others], parsed(set_), parsed(default))
            _add(alias, as_json=as_json)
        case AliasAction.remove, [name] if not (set_ or default):
            _remove(name, as_json=as_json)
        case AliasAction.list, [] if not (set_ or default):
            _list(as_json=as_json)
        case _:
            hint = f"{_EXAMPLE}... [--set FIELD=VALUE], alias remove NAME, or alias list"
            raise BadInput("Those arguments do not go with that action.", hint, code="usage")


def _add(alias: Alias, *, as_json: bool) -> None:
    with aliases.editing() as saved:
        if alias.name in _servers():
            message = f"{alias.name} is a server's name, which no alias can take."
            raise BadInput(message, "Choose another name.", code="name-taken")
        for server in alias.servers:
            if server in saved and server not in _servers():
                hint = f"Name its servers instead: {' '.join(saved[server].servers)}"
                raise BadInput(f"{server} is an alias, and an alias stands for servers.", hint)
            store.resolve_name(server, or_remote=True)
        before, saved[alias.name] = saved.get(alias.name), alias
    changed = repr(before) != repr(alias)
    pool = "a pool of " if len(alias.servers) > 1 else ""
    lines = [f"{alias.name} stands for {pool}{_described(alias)}."]
    if before and changed:
        lines.append(f"Before, it stood for {_described(before)}.")
    if followers := dependents.followers(alias.name):
        lines.append(followers)
    if not discovery.running():
        lines.append("Aliases work through the router. Start it: modelctl router start")
    result = asdict(alias) | {"changed": changed}
    output.report(result, lambda: output.say("\n".join(lines)), as_json=as_json)


def _remove(name: str, *, as_json: bool) -> None:
    with aliases.editing() as saved:
        if (alias := saved.pop(name, None)) is None:
            hint = did_you_mean(name, saved) or "See them: modelctl alias list"
            raise BadInput(f"There is no alias named {name!r}.", hint, code="unknown-alias")
    said = f"Removed the alias {name}, which stood for {_described(alias)}."
    warnings = dependents.forget_alias(name)
    result = asdict(alias) | {"changed": True, "warnings": warnings}
    output.report(result, lambda: output.say(said), as_json=as_json)
    for warning in warnings:
        output.warn(warning)


def _list(*, as_json: bool) -> None:
    saved, servers = list(aliases.load().values()), _servers()
    warnings = [
        *(f"The server {each.name} hides its alias." for each in saved if each.name in servers),
        *(
            f"The alias {each.name} names {server}, and there is no such server."
            for each in saved
            for server in each.servers
            if server not in servers
        ),
    ]

    def render() -> None:
        described = layout.rows((each.name, _described(each)) for each in saved)
        output.say(described if saved else f"There are no aliases. Add one: {_EXAMPLE}")
        for warning in warnings:
            output.warn(warning)

    result = {"aliases": [*map(asdict, saved)], "warnings": warnings}
    output.report(result, render, as_json=as_json)


def _servers() -> list[str]:
    return [*store.names(), *store.remote_names()]


def _described(alias: Alias) -> str:
    presets = {"setting": alias.set, "by default": alias.default}
    given = [f"{how} {' '.join(typed(fields))}" for how, fields in presets.items() if fields]
    return ", ".join([*alias.servers, *given])
