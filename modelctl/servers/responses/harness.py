"""The addresses and keys that a harness is given, and where its graders are.

A harness reads one address and one key for each provider, and may use them both for the model under
test and for a grader. So it keeps the user's own keys, and its addresses lead to a relay that tells
the two apart. It never gets the key of a server or of the router.
"""

import os
import re
import secrets
import signal
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from difflib import get_close_matches
from typing import NamedTuple

from dotenv import dotenv_values, find_dotenv

from modelctl.errors import BadInput

URL_PLACEHOLDER = "{url}"
_CREDENTIAL_WORDS = ("KEY", "TOKEN", "SECRET")


class Provider(NamedTuple):
    """The variables that one provider's clients read."""

    url_variables: tuple[str, ...]
    """Clients that read a later one fall back on the first."""
    key_variables: tuple[str, ...]
    version: str
    """The part of each route that its clients expect at the end of the address."""
    default_url: str | None = None
    own_models: str = ""
    """How the names of the models at `default_url` begin."""


PROVIDERS = (
    Provider(
        ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
        ("OPENAI_API_KEY",),
        "/v1",
        "https://api.openai.com/v1",
        r"(chat)?gpt-(?!oss)|o\d|ft:|text-embedding-|omni-moderation-",
    ),
    Provider(
        ("ANTHROPIC_BASE_URL",),
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        "",
        "https://api.anthropic.com",
        "claude-",
    ),
    Provider(("VLLM_BASE_URL",), ("VLLM_API_KEY",), "/v1"),
)


class Grader(NamedTuple):
    """Where the clients that read one variable would have sent their requests without `exec`."""

    provider: Provider
    url: str

    def takes(self, model: str, served: Collection[str]) -> bool:
        """Whether this is a grader's model. One that looks like a served name may be a typo."""
        name, *others = (each.rpartition("/")[2].lower() for each in (model, *served))
        if get_close_matches(name, others, cutoff=0.8):
            return False
        is_default = self.url == self.provider.default_url
        return not is_default or bool(re.match(self.provider.own_models, model))

    def url_of(self, route: str) -> str:
        rest = route.removeprefix(f"{self.provider.version}/").lstrip("/")
        return f"{self.url.rstrip('/')}/{rest}"


class Harness:
    """A command to run, with the user's own variables and a key that is made for this run."""

    def __init__(self, command: list[str], lasting_keys: Collection[str]) -> None:
        self._command = command
        self.run_key = f"modelctl-run-{secrets.token_hex(16)}"
        found = {**_provider_variables_in_dotenv(), **os.environ}
        self._withheld = [
            name
            for name, value in found.items()
            if value in lasting_keys and any(word in name.upper() for word in _CREDENTIAL_WORDS)
        ]
        self._own = {name: value for name, value in found.items() if name not in self._withheld}
        self.keys = {self.run_key}
        """Those that the harness may present to the relay."""
        self.graders: dict[str, Grader] = {}
        """By the variable that leads to each."""
        for provider in PROVIDERS:
            self.keys.update(self._values(provider.key_variables))
            for variable in provider.url_variables:
                if url := self._usual_url(provider, variable):
                    self.graders[variable] = Grader(provider, url)

    def argv(self, run_url: str) -> list[str]:
        return [word.replace(URL_PLACEHOLDER, f"{run_url}/v1") for word in self._command]

    def environ(self, run_url: str) -> dict[str, str]:
        """Return the harness's environment. An address that may lead to a grader names it."""
        env = self._own | dict.fromkeys(self._withheld, self.run_key)
        has_the_url = any(URL_PLACEHOLDER in word for word in self._command)
        for provider in PROVIDERS:
            if not self._values(provider.key_variables):  # Clients refuse to start without one.
                env |= dict.fromkeys(provider.key_variables, self.run_key)
            if not (has_the_url and self._values(provider.url_variables)):
                for variable in provider.url_variables:
                    named = f"/{variable}" if variable in self.graders else ""
                    env[variable] = run_url + named + provider.version
        return env | without_proxy_for("127.0.0.1", env)

    def _usual_url(self, provider: Provider, variable: str) -> str | None:
        """Say where a variable's clients go without `exec`. None if that depends on the client."""
        keys = [name for name in provider.key_variables if self._own.get(name)]
        for name in (variable, provider.url_variables[0]):
            if url := self._own.get(name):
                # Only some harnesses read `.env`. The rest would send an exported key elsewhere.
                is_sure = name in os.environ or not any(key in os.environ for key in keys)
                return url if is_sure else None
        return provider.default_url if keys and not self._values(provider.url_variables) else None

    def _values(self, names: tuple[str, ...]) -> list[str]:
        return [self._own[name] for name in names if self._own.get(name)]


def _provider_variables_in_dotenv() -> dict[str, str]:
    """Read what Inspect would from the nearest `.env`, which a variable of ours would hide."""
    wanted = {name for each in PROVIDERS for name in (*each.url_variables, *each.key_variables)}
    with suppress(OSError, UnicodeError):
        saved = dotenv_values(find_dotenv(usecwd=True), encoding="utf-8-sig")
        return {name: value for name, value in saved.items() if name in wanted and value}
    return {}


def without_proxy_for(host: str, env: Mapping[str, str]) -> dict[str, str]:
    direct = env.get("no_proxy") or env.get("NO_PROXY")
    if direct != "*":
        direct = ",".join(filter(None, [direct, host]))
    return dict.fromkeys(("no_proxy", "NO_PROXY"), direct)


POLL_SECONDS = 0.25
_FROM_THE_KEYBOARD = {signal.SIGINT, signal.SIGQUIT}
_PASSED_ON = {*_FROM_THE_KEYBOARD, signal.SIGHUP, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


def run_harness(argv: list[str], env: dict[str, str], meanwhile: Callable[[], None]) -> int:
    """Run the harness, and return its exit status or 128 plus the signal that ended it."""
    awaited = {*_PASSED_ON, signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If ignored, it would take the status with it.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    try:
        try:
            pid = os.posix_spawnp(argv[0], argv, env, setsigmask=mask, setsigdef=_IGNORED_BY_PYTHON)
        except OSError as error:
            hint = "No shell is involved: give the program and each argument as its own word."
            raise BadInput(f"Cannot run {argv[0]!r}: {error.strerror}.", hint) from None
        while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
            got = signal.sigtimedwait(awaited, POLL_SECONDS)
            if got and got.si_signo in _PASSED_ON and not _typed(got):
                os.kill(pid, got.si_signo)
            meanwhile()
        while signal.sigtimedwait(awaited, 0):  # They were meant for the harness.
            pass
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    status = os.waitstatus_to_exitcode(ended[1])
    return status if status >= 0 else 128 - status


def _typed(got: signal.struct_siginfo) -> bool:
    """Whether the terminal sent it, and so to the harness too. A second Ctrl-C means more."""
    return got.si_signo in _FROM_THE_KEYBOARD and got.si_code > 0
