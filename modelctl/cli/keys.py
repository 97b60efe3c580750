"""The `keys` verb, which gives people keys to the router, lists them and takes them back."""

import re
import shlex
import time
from collections.abc import Iterator, Sequence
from datetime import date, datetime, timedelta
from enum import StrEnum
from typing import Annotated, Any

import typer

from modelctl.cli import dependents, options, output
from modelctl.cli.layout import table
from modelctl.errors import BadInput, ModelctlError
from modelctl.router import aliases, discovery
from modelctl.servers.definition import personal_keys, store
from modelctl.servers.definition.keys import new_key
from modelctl.servers.definition.personal_keys import PersonalKey
from modelctl.servers.definition.server import NAME
from modelctl.servers.live import ports
from modelctl.wording import did_you_mean, midnight, parse_duration, utc_time

_HELP = "See `modelctl keys --help`."
_LAST_MOMENT = 2**37
"""A time in the year 6325, which every date function can still show."""


class KeyAction(StrEnum):
    add = "add"
    list = "list"
    set = "set"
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
        typer.Option(metavar="NAMES", help="Open only these servers or aliases: a,b"),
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

    `add` makes a key and shows it once. `list` shows names and limits, and `set` changes those
    given. `revoke` takes a key back, and opens nothing even if it was the last. `reset` goes back
    to asking for no key, once all are revoked. Changes act at once.
    """
    action = action or KeyAction.list
    given = (servers or None, max_concurrent, tokens_per_day, expires)
    if action not in (KeyAction.add, KeyAction.set) and any(each is not None for each in given):
        raise BadInput("Limits go with `keys add` and `keys set`.", _HELP, code="usage")
    now = time.time()
    limits: dict[str, Any] = {
        **(_reach(servers) if servers else {}),
        **({"max_concurrent": max_concurrent} if max_concurrent else {}),
        **({"tokens_per_day": tokens_per_day} if tokens_per_day else {}),
        **({} if expires is None else {"expires": _expiry(expires, now)}),
    }
    match action, name:
        case KeyAction.add, str(name):
            secret = new_key()
            key = PersonalKey(_checked(name), personal_keys.digest(secret), now, **limits)
            _add(key, secret, as_json=as_json)
        case KeyAction.set, str(name):
            _set(name, limits, as_json=as_json)
        case KeyAction.revoke, str(name):
            _revoke(name, as_json=as_json)
        case KeyAction.list, None:
            _list(as_json=as_json)
        case KeyAction.reset, None:
            _reset(as_json=as_json)
        case _:
            needs = "needs a name" if name is None else "takes no name"
            raise BadInput(f"`keys {action}` {needs}.", _HELP, code="usage")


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
    if key.aliases:
        lines.append(f"It opens {_opened(key, dependents.members())}.")
    if is_first:
        lines.append(f"Everyone now needs a key. Your own is in {personal_keys.owner_key_path()}")
    if not as_json:
        output.say("\n".join(lines))  # before any restart, which may be interrupted
        for name in ports.answering_anyone() if output.can_ask() else ():
            _offer_to_close(name)
    warnings = [*_router_warnings(router), *map(str, ports.left_open())]
    _report(_described(key) | {"key": secret}, warnings=warnings, as_json=as_json)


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


def _set(name: str, limits: dict[str, Any], *, as_json: bool) -> None:
    with personal_keys.editing() as keys:
        key = keys[name] = _named(name, keys)._replace(**limits)
        if not limits:
            hint = f"As in: modelctl keys set {name} --servers NAMES"
            raise BadInput("`keys set` needs a limit to change.", hint, code="usage")
    _report(_described(key), f"Changed the key of {name}.", _table([key]), as_json=as_json)


def _named(name: str, keys: dict[str, PersonalKey]) -> PersonalKey:
    if name not in keys:
        hint = did_you_mean(name, keys) or "See them: modelctl keys list"
        raise BadInput(f"There is no key named {name!r}.", hint, code="unknown-key")
    return keys[name]


def _revoke(name: str, *, as_json: bool) -> None:
    with personal_keys.editing() as keys:
        del keys[_named(name, keys).name]
    last = " It was the last, and a key is still needed. To ask for none: modelctl keys reset"
    text = f"Revoked the key of {name}.{'' if keys else last}"
    _report({"name": name}, text, as_json=as_json)


def _list(*, as_json: bool) -> None:
    keys = personal_keys.load()
    text = _table(keys) if keys else "There are no personal keys. Make one: modelctl keys add NAME"
    owners = None
    if keys is not None:
        personal_keys.key_for_servers()  # a lost one is made anew
        owners = str(personal_keys.owner_key_path())
        text += f"\nEveryone needs a key. Your own is in {owners}"
    result = {"keys": [*map(_described, keys or ())], "owner_key_file": owners}
    warnings = []
    if any(key.aliases for key in keys or ()):
        try:
            aliases.load()
        except BadInput as error:
            warnings.append(f"No key follows an alias until this is mended. {error.message}")
    _report(result, text, warnings=warnings, as_json=as_json)


def _reset(*, as_json: bool) -> None:
    if names := [key.name for key in personal_keys.load() or ()]:
        message = f"{names[0]} still has a key, so everyone needs one."
        raise BadInput(message, f"modelctl keys revoke {names[0]}", code="key-exists")
    personal_keys.reset()
    warnings = [
        f"{name} was launched with your key, and asks for it until: modelctl restart {name}"
        for name in ports.launched_closed()
    ]
    _report({}, "No personal key is needed any more.", warnings=warnings, as_json=as_json)


def _report(
    result: dict[str, Any], *lines: str, warnings: Sequence[str] = (), as_json: bool
) -> None:
    def render() -> None:
        for line in lines:
            output.say(line)

    output.report(result | {"warnings": warnings}, render, as_json=as_json)
    for warning in warnings:
        output.warn(warning)


def _described(key: PersonalKey) -> dict[str, Any]:
    def written(when: float | None) -> str | None:
        return None if when is None else utc_time(when)

    shown = {field: value for field, value in key._asdict().items() if field != "sha256"}
    times = {"created": written(key.created), "expires": written(key.expires)}
    return shown | times | {"expired": key.has_expired(time.time())}


def _table(keys: list[PersonalKey]) -> str:
    headings = ["NAME", "AT ONCE", "TOKENS A DAY", "CREATED", "EXPIRES", "SERVERS"]
    members = dependents.members()
    return table(headings, [_row(key, members) for key in sorted(keys, key=lambda key: key.name)])


def _row(key: PersonalKey, members: dict[str, list[str]]) -> list[str]:
    ends = time.strftime("%Y-%m-%d %H:%M", time.localtime(key.expires)) if key.expires else "-"
    return [
        key.name,
        *(f"{limit:,}" if limit else "-" for limit in (key.max_concurrent, key.tokens_per_day)),
        time.strftime("%Y-%m-%d", time.localtime(key.created)),
        "expired" if key.has_expired(time.time()) else ends,
        _opened(key, members),
    ]


def _opened(key: PersonalKey, members: dict[str, list[str]]) -> str:
    if key.servers is None:
        return "all"
    followed = [
        f"{alias} (now {', '.join(members.get(alias, ['none']))})" for alias in key.aliases or ()
    ]
    return ", ".join([*key.servers, *followed]) or "none"


def _checked(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.@+-]{0,63}", name):
        hint = "Use up to 64 letters, digits and . _ - + @, beginning with a letter or a digit."
        raise BadInput(f"{name[:80]!r} cannot be a key's name.", hint, code="bad-name")
    return name


def _reach(given: list[str]) -> dict[str, list[str]]:
    """Sort --servers into servers and aliases. A pattern counts only as its own spelling."""
    known, aliased = {*store.names(), *store.remote_names()}, dependents.members()
    parts = (part for each in given for part in ([each] if each in aliased else each.split(",")))
    names = list(dict.fromkeys(map(str.strip, parts)))
    others = [name for name in names if name not in known]
    for name in (name for name in others if name not in aliased):
        if fitting := aliases.matching(name, aliases.load()):  # which raises for a broken file
            whole = f"To follow the alias that it fits: --servers {shlex.quote(fitting.name)}"
            hint = did_you_mean(name, [*known, *aliased]) or whole
            raise BadInput(f"No server or alias is named {name!r}.", hint, code="unknown-server")
        if not NAME.fullmatch(name):
            hint = "Give the names of servers or aliases, such as: --servers qwen,llama"
            raise BadInput(f"--servers cannot be {','.join(given)[:200]!r}.", hint, code="usage")
        store.resolve_name(name)
    return {"servers": [name for name in names if name in known], "aliases": others}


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
