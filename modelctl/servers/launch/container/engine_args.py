"""The words that a server's file adds to the engine's `run`."""

from modelctl.errors import BadInput
from modelctl.runtimes.secrets import is_secret

_HOSTS_NETWORK = (
    "The container shares the host's network. Choose its address with --host and --port."
)
_SUPERVISED = "modelctl names, supervises and removes the container."
_REFUSED = {
    **dict.fromkeys(("-p", "-P", "--publish", "--publish-all", "--pod"), _HOSTS_NETWORK),
    **dict.fromkeys(("-d", "--detach", "--name", "--restart", "--rm"), _SUPERVISED),
    **dict.fromkeys(("-t", "-it", "--tty", "--sig-proxy"), _SUPERVISED),
    "--gpus": "Choose them with modelctl's own --gpus.",
}


def option(words: list[str], *names: str) -> str | None:
    """The last value of an option, written as one word or two."""
    values = _values(words, names)
    return values[-1] if values else None


def without(words: list[str], name: str) -> list[str]:
    pairs = zip(["", *words], words, strict=False)
    return [word for before, word in pairs if name not in (before, word.partition("=")[0])]


def check(words: list[str]) -> None:
    """Refuse what would take the container out of modelctl's sight, or show a secret."""
    for name in (word.partition("=")[0] for word in words):
        if name in _REFUSED:
            raise BadInput(f"engine_args cannot hold {name}.", _REFUSED[name])
    if (network := option(words, "--network", "--net")) not in (None, "host"):
        raise BadInput(f"engine_args cannot choose the network {network}.", _HOSTS_NETWORK)
    for variable, _, value in (pair.partition("=") for pair in _values(words, ("-e", "--env"))):
        if value and is_secret(variable, value):
            message = f"engine_args would put {variable} on a command line, for anyone to read."
            raise BadInput(message, f"Give it to modelctl instead: --env {variable}")


def _values(words: list[str], names: tuple[str, ...]) -> list[str]:
    found = []
    for word, following in zip(words, [*words[1:], ""], strict=False):
        name, equals, value = word.partition("=")
        if name in names:
            found.append(value if equals else following)
    return found
