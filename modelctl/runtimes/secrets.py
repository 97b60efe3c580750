"""Recognising secrets, to keep them out of server files and out of everything that is shown."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

MASK = "********"

_SECRET_VARIABLE = re.compile(
    r"SECRET|PASSWORD|PASSWD|CREDENTIAL"
    r"|((?<!TIK)TOKEN|KEYS?|(^|_)(PASS|PAT|AUTH|HEADERS))\d*(_|$)",
    re.I,
)
# What only says where a secret is, or counts or switches something, as NAME=VALUE.
_PLAIN_VARIABLE = re.compile(
    r"\w*(PATH|FILE|DIR|APPLICATION_CREDENTIALS)=(~|\.{0,2})/[\w./-]*"
    r"|(\w+_)?(DISABLE|ENABLE|USE|MAX|MIN|NUM|PER)_\w+=(\d{1,7}|true|false)",
    re.I,
)
# Stricter, since settings speak of a model's tokens all the time: eos_token_id, max-tokens.
_SECRET_SETTING = re.compile(
    r"secret|passw(or)?d|passphrase|credential|authorization|cookie|(api|access|private).?key"
    r"|(?<![be]os_)(?<!pad_)(?<!per.)token$|(?<!allowed.)headers$"
    r"|(key|signature|(^|[\W_])(pass|pwd|auth|sig))$",
    re.I,
)
_BARE_LOGIN = re.compile(r"^[^/@:\s]+:[^/@\s]+(?=@)")
_INSIDE_TEXT = re.compile(
    r"""(?<=://)(?:[^/\s"':@]*:[^\s"']*|[^/\s"']+)(?=@)"""  # a URL's login
    r"|(?<=Bearer )[\w.~+/=-]{8,}|\b(?:hf|gh[pos])_[A-Za-z0-9]{30,}"
    r"|(?<![\w/.-])(?:sk|nvapi)-[\w-]{32,}(?![\w/.-])"
)
_QUERY_PAIR = re.compile(r"""(?<=[?&;])(?P<name>[\w.-]+)=(?P<value>[^&;\s"']+)""")
_QUOTED_PAIR = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]+)\\?["']?\s*[:=]\s*\\?["'](?P<value>(?:[^"'\\]|\\[^"'])+)"""
)
_LISTED_PAIR = re.compile(r"(?<![^,\s])(?P<name>[\w.-]+)=(?P<value>[^,]+)")


def is_secret(variable: str, value: str) -> bool:
    if _PLAIN_VARIABLE.fullmatch(f"{variable}={value}"):
        return False
    return bool(_SECRET_VARIABLE.search(variable)) or masked_value(variable, value) != value


def holds_secret(flag: str, value: Any) -> bool:
    return bool(masked_value(flag, value) != value)


def secrets_in(name: str, value: Any, *, all_secret: bool = False) -> Iterator[str]:
    """The very texts that `masked_value` hides, to be looked for where nothing else marks them."""
    all_secret |= bool(_SECRET_SETTING.search(name))
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, dict):
        for key, child in value.items():
            yield from secrets_in(str(key), child, all_secret=all_secret)
    elif isinstance(value, list):
        for child in value:
            yield from secrets_in(name, child, all_secret=all_secret)
    elif value is not None and not isinstance(value, bool):
        yield from _secrets_in_text(str(value))
        if all_secret:
            yield str(value)


def masked(env: Mapping[str, str]) -> dict[str, str]:
    return {key: MASK if is_secret(key, value) else value for key, value in env.items()}


def masked_value(name: str, value: Any) -> Any:
    """A flag's value as it may be shown: without the secrets in its URLs and its JSON."""
    if value is None or isinstance(value, bool):
        return value
    if _SECRET_SETTING.search(name):
        return MASK
    if isinstance(value, dict):
        return {key: masked_value(str(key), child) for key, child in value.items()}
    if isinstance(value, list):
        return [masked_value(name, child) for child in value]
    return _masked_word(value) if isinstance(value, str) else value


def masked_command(argv: Sequence[str]) -> list[str]:
    shown, flag = [], ""
    for word in argv:
        if word.startswith("--"):
            flag, equals, value = word.partition("=")
            shown.append(f"{flag}={masked_value(flag, value)}" if equals else word)
        else:
            shown.append(masked_value(flag, word))
    return shown


def masked_text(text: str) -> str:
    """A message without the secrets of any URL or JSON that it quotes."""
    for pair in (_QUERY_PAIR, _QUOTED_PAIR):
        text = pair.sub(_masked_pair, text)
    return _INSIDE_TEXT.sub(MASK, text)


def _secrets_in_text(text: str) -> Iterator[str]:
    for pattern in (_QUERY_PAIR, _QUOTED_PAIR, _LISTED_PAIR):
        pairs = pattern.finditer(text)
        yield from (pair["value"] for pair in pairs if _SECRET_SETTING.search(pair["name"]))
    for found in (*_INSIDE_TEXT.findall(text), *_BARE_LOGIN.findall(text)):
        password = found.partition(":")[2] or found
        yield from (password, unquote(password))


def _masked_word(word: str) -> str:
    if word.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            value = json.loads(word)
            shown = masked_value("", value)
            return word if json.dumps(shown) == json.dumps(value) else json.dumps(shown)
    return _BARE_LOGIN.sub(MASK, masked_text(_LISTED_PAIR.sub(_masked_pair, word)))


def _masked_pair(pair: re.Match[str]) -> str:
    if not _SECRET_SETTING.search(pair["name"]):
        return pair[0]
    return pair[0].removesuffix(pair["value"]) + MASK
