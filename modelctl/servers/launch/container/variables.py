"""Which variables enter a container. The engine copies each by name from its client's own."""

from collections.abc import Mapping
from pathlib import Path

from modelctl.errors import BadInput
from modelctl.runtimes.secrets import is_secret
from modelctl.supervisors.engine import is_client_variable

CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")

_OF_THE_HOST = ("LANG", "CUDA_VERSION", "CC", "CXX", "PYTHONPATH", "PATH")
_STEER_THE_CLIENT = ("HOME", "PATH", "TMPDIR", "USER")


def portable(shell_env: Mapping[str, str]) -> dict[str, str]:
    """What of a shell's environment means the same inside. Its paths and libraries do not."""
    return {
        name: value
        for name, value in shell_env.items()
        if (name in CERTIFICATES and Path(value).exists())
        or not (value.startswith("/") or _is_of_the_host(name) or is_client_variable(name))
    }


def steers_the_client(name: str) -> bool:
    """Whether the client needs the host's value, so that the container's must be spelled out."""
    return name in _STEER_THE_CLIENT or name.startswith(("XDG_", "LD_")) or is_client_variable(name)


def env_options(inside: Mapping[str, str]) -> list[str]:
    options = []
    for name, value in sorted(inside.items()):
        if steers_the_client(name) and is_secret(name, value):
            raise BadInput(
                f"{name} could reach the container only on a command line.", "Rename it."
            )
        options.append(f"--env={name}={value}" if steers_the_client(name) else f"--env={name}")
    return options


def _is_of_the_host(name: str) -> bool:
    return name in _OF_THE_HOST or name.startswith(("LC_", "LD_", "NVIDIA_"))
