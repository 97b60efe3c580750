"""Which environment variables must stay out of server files and output."""

import re
from collections.abc import Mapping

MASK = "********"

_SECRET_NAME = re.compile(
    r"SECRET|PASSWORD|PASSWD|CREDENTIAL|(TOKEN|KEYS?|(^|_)(PASS|AUTH|HEADERS))\d*(_|$)", re.I
)
_URL_WITH_LOGIN = re.compile(r"(://|^[^/@:\s]+:)[^/@\s]+@")


def is_secret(variable: str, value: str) -> bool:
    return bool(_SECRET_NAME.search(variable) or _URL_WITH_LOGIN.search(value))


def masked(env: Mapping[str, str]) -> dict[str, str]:
    return {key: MASK if is_secret(key, value) else value for key, value in env.items()}
