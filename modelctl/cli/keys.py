"""The `keys` verb, which gives people keys to the router, lists them and takes them back."""

import re
import time
from collections.abc import Iterator
from datetime import date, datetime, timedelta
from enum import StrEnum
from typing import Annotated, Any

import typer

from modelctl.cli import options, output
from modelctl.cli.layout import table
from modelctl.errors import BadInput, ModelctlError
from modelctl.router import aliases, discovery
from modelctl.servers.definition import personal_keys, store
from modelctl.servers.definition.keys import new_key
from modelctl.servers.definition.personal_keys import PersonalKey
from modelctl.servers.definition.server import NAME
from modelctl.servers.live import ports
from modelctl.wording import did_you_mean, midnight, parse_duration, utc_time

_LAST_MOMENT = 2**37
"""A time in the year 6325, which every date function can still show."""


class KeyAction(StrEnum):
    add = "add"
    list = "list"
    revoke = "revoke"
    reset = "reset"


def command(
    action: Annotated[
        KeyAction | None,
        typer.Argument(metavar="[ACTION]", help="One of those above. By default, list."),
    ] = None,
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="Whose key it is, or what it is for.")
    ] = None,
    servers: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMES", help="Open only these, or these aliases' servers: a,b"),
    ] = None,
    max_concurrent: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="The most requests at once.")
    ] = None,
    tokens_per_day: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="The most prompt and output tokens a day."),
    ] = None,
    expires: Annotated[
        str | None, typer.Option(metavar="TIME", help="Its last day, or a span: 2027-06-30, 30d.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Personal keys for the router. Once anyone has one, everyone needs one.

    `add` makes a key and shows it once. `list` shows names and limits. `revoke` takes a key back,
    and opens nothing even if it was the last. `reset` goes back to asking for no key, once all are
    revoked. Changes act at once.
    """
    action = action or KeyAction.list
    limits = (servers or None, max_concurrent, tokens_per_day, expires)
    if action is not KeyAction.add and any(limit is not None for limit in limits):
        hint = "To change a key's limits, revoke it and add it again."
        raise BadInput("Limits go with: modelctl keys add", hint, code="usage")
    match action, name:
        case KeyAction.add, str(name):
            secret, now = new_key(), time.time()
            key = PersonalKey(
                name=_checked(name),
                sha256=personal_keys.digest(secret),
                created=now,
                servers=_servers_in(servers) if servers else None,
                max_concurrent=max_concurrent,
                tokens_per_day=tokens_per_day,
                expires=None if expires is None else _expiry(expires, now),
            )
            _add(key, secret, as_json=as_json)
        case KeyAction.revoke, str(name):
            _revoke(name, as_json=as_json)
        case KeyAction.list, None:
            _list(as_json=as_json)
        case KeyAction.reset, None:
            _reset(as_json=as_json)
        case _:
            needs = "needs a name" if name is None else "takes no name"
            raise BadInput(f"`keys {action}` {needs}.", "See `modelctl keys --help`.", code="usage")


def _add(key: PersonalKey, secret: str, *, as_json: bool) -> None:
    is_first = not personal_keys.in_force()
    with personal_keys.editing() as keys:
        if key.name in keys:
            hint = f"To replace it, first: modelctl keys revoke {key.name}"
            raise BadInput(f"There is already a key named {key.name}.", hint, code="key-exists")
        keys[key.name] = key
    router = discovery.running()
    where = f" for {router.endpoint.url}/v1" if router else ""
    lines = [f"The key of {key.name}{where}, which is shown only now:", f"  {secret}"]
    if is_first:
        lines.append(f"Everyone now needs a key. Your own is in {personal_keys.owner_key_path()}")
    if not as_json:
        output.say("\n".join(lines))  # before any restart, which may be interrupted
        for name in ports.answering_anyone() if output.can_ask() else ():
            _offer_to_close(name)
    warnings = [*_router_warnings(router), *map(str, ports.left_open())]
    _report(_described(key) | {"key": secret}, None, warnings, as_json=as_json)


def _offer_to_close(name: str) -> None:
    """Repeat a launch, which then takes the owner's key. With no gate it could lose a request."""
    question = (
        f"{name} cannot take up a key while it runs, so its own port is still open.\n"
        "Restart it, once its requests have finished?"
    )
    if not output.agrees(question):
        return
    from modelctl.cli.narration import Narrator
    from modelctl.servers.operations.clearing import clear_all
    from modelctl.servers.operations.guard import DrainOptions

    try:
        with Narrator(as_json=False).narrating() as narrator:
            clear_all(name, DrainOptions(wait=True), narrator, compiled=False)
    except ModelctlError as error:
        output.warn(str(error.problem))
    else:
        output.say(f"Restarted {name}.")


def _router_warnings(router: discovery.RouterProcess | None) -> Iterator[str]:
    if router is None:
        yield "Keys work only at the router, which is not running. Start it: modelctl router start"
    elif router.code != discovery.code_id():
        yield "The router runs an earlier modelctl, which may ignore keys: modelctl router restart"


def _revoke(name: str, *, as_json: bool) -> None:
    with personal_keys.editing() as keys:
        if keys.pop(name, None) is None:
            hint = did_you_mean(name, keys) or "See them: modelctl keys list"
            raise BadInput(f"There is no key named {name!r}.", hint, code="unknown-key")
    last = " It was the last, and a key is still needed. To ask for none: modelctl keys reset"
    text = f"Revoked the key of {name}.{'' if keys else last}"
    _report({"name": name}, text, [], as_json=as_json)


def _list(*, as_json: bool) -> None:
    keys = personal_keys.load()
    text = "There are no personal keys. Make one: modelctl keys add NAME"
    if keys:
        headings = ["NAME", "AT ONCE", "TOKENS A DAY", "CREATED", "EXPIRES", "SERVERS"]
        text = table(headings, [_row(key) for key in sorted(keys, key=lambda key: key.name)])
    owners = None
    if keys is not None:
        personal_keys.key_for_servers()  # a lost one is made anew
        owners = str(personal_keys.owner_key_path())
        text += f"\nEveryone needs a key. Your own is in {owners}"
    result = {"keys": [*map(_described, keys or ())], "owner_key_file": owners}
    _report(result, text, [], as_json=as_json)


def _reset(*, as_json: bool) -> None:
    if names := [key.name for key in personal_keys.load() or ()]:
        message = f"{names[0]} still has a key, so everyone needs one."
        raise BadInput(message, f"modelctl keys revoke {names[0]}", code="key-exists")
    personal_keys.reset()
    warnings = [
        f"{name} was launched with your key, and asks for it until: modelctl restart {name}"
        for name in ports.launched_closed()
    ]
    _report({}, "No personal key is needed any more.", warnings, as_json=as_json)


def _report(
    result: dict[str, Any], text: str | None, warnings: list[str], *, as_json: bool
) -> None:
    def render() -> None:
        if text:
            output.say(text)

    output.report(result | {"warnings": warnings}, render, as_json=as_json)
    for warning in warnings:
        output.warn(warning)


def _described(key: PersonalKey) -> dict[str, Any]:
    def written(when: float | None) -> str | None:
        return None if when is None else utc_time(when)

    shown = {field: value for field, value in key._asdict().items() if field != "sha256"}
    times = {"created": written(key.created), "expires": written(key.expires)}
    return shown | times | {"expired": key.has_expired(time.time())}


def _row(key: PersonalKey) -> list[str]:
    ends = time.strftime("%Y-%m-%d %H:%M", time.localtime(key.expires)) if key.expires else "-"
    return [
        key.name,
        *(f"{limit:,}" if limit else "-" for limit in (key.max_concurrent, key.tokens_per_day)),
        time.strftime("%Y-%m-%d", time.localtime(key.created)),
        "expired" if key.has_expired(time.time()) else ends,
        "all" if key.servers is None else ", ".join(key.servers),
    ]


def _checked(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.@+-]{0,63}", name):
        hint = "Use up to 64 letters, digits and . _ - + @, beginning with a letter or a digit."
        raise BadInput(f"{name[:80]!r} cannot be a key's name.", hint, code="bad-name")
    return name


def _servers_in(given: list[str]) -> list[str]:
    names = [name.strip() for each in given for name in each.split(",")]
    if not all(map(NAME.fullmatch, names)):
        hint = "Give servers' names, such as: --servers qwen,llama"
        raise BadInput(f"--servers cannot be {','.join(given)[:200]!r}.", hint, code="usage")
    known, aliased = {*store.names(), *store.remote_names()}, aliases.load()
    servers = []
    for name in names:
        if name in known:
            servers.append(name)
        else:
            servers += aliased[name].servers if name in aliased else [store.resolve_name(name)]
    return list(dict.fromkeys(servers))


def _expiry(word: str, now: float) -> float:
    """Read --expires as seconds since the epoch. A bare date lasts to its end, in local time."""
    phrase = word.strip()
    try:
        if (span := parse_duration(phrase)) is not None:
            when = now + span
        elif len(phrase) <= len("2027-06-30"):
            when = midnight(date.fromisoformat(phrase) + timedelta(days=1)) - 1
        else:
            when = datetime.fromisoformat(phrase.upper()).timestamp()
    except (ValueError, OverflowError):
        hint = "Use a span such as 12h or 30d, or a time such as 2027-06-30 or '2027-06-30 18:00'."
        raise BadInput(f"--expires cannot read {word!r} as a time.", hint, code="usage") from None
    if not now < when < _LAST_MOMENT:
        why = "has passed" if when <= now else "is too far away"
        raise BadInput(f"--expires {word} {why}.", "Leave it out for no end.", code="usage")
    return when
