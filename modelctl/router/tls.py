"""The router's own certificate: loading and checking it, and the hosts that it names."""

import ssl
from contextlib import suppress
from pathlib import Path

from modelctl.errors import BadInput
from modelctl.router.settings import Settings

_OUT_OF_DATE = (9, 10)
"""OpenSSL's codes for a certificate that is not valid yet, and one that has expired."""


def context_of(settings: Settings) -> ssl.SSLContext | None:
    return _loaded(settings.tls_cert, settings.tls_key) if settings.tls_cert else None


def _loaded(certificate: str, key: str | None) -> ssl.SSLContext:
    """Load a certificate and its key, which may share its file. Raises BadInput with the cause."""

    def no_passphrase() -> str:  # or OpenSSL would ask on a terminal that the router lacks
        hint = f"Decrypt it: openssl pkey -in {key or certificate} -out plain-key.pem"
        raise BadInput(f"The key in {key or certificate} needs a passphrase.", hint, code="bad-tls")

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        for file in filter(None, (certificate, key)):
            Path(file).open("rb").close()  # OpenSSL's own error names neither
        context.load_cert_chain(certificate, key, no_passphrase)
    except ssl.SSLError as error:
        if error.reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            message = f"The key in {key or certificate} does not match the certificate."
        else:
            keyed = f"and {key} its key" if key else "and also its key"
            message = f"{certificate} must hold a PEM certificate, {keyed}."
        raise BadInput(message, "Give --tls-cert and --tls-key.", code="bad-tls") from None
    except OSError as error:
        raise BadInput(f"Cannot read {error.filename}: {error.strerror}.", code="bad-tls") from None
    return context


def require_usable(settings: Settings) -> None:
    """Refuse files that a router could not load, or a certificate that no client would take."""
    if context_of(settings) and settings.tls_cert:
        try:
            _hosts_named(settings.tls_cert, settings.tls_key)
        except ssl.SSLError as error:
            if getattr(error, "verify_code", None) in _OUT_OF_DATE:
                message = f"{settings.tls_cert} has expired, or is not valid yet."
                raise BadInput(message, "Give another with --tls-cert.", code="bad-tls") from None


def certified_host(certificate: str, key: str | None, preferred: str) -> str:
    """Find a host that the certificate names, which is `preferred` if it can be."""
    with suppress(ssl.SSLError):
        hosts = _hosts_named(certificate, key)
        choices = [preferred, "localhost", *(host for host in hosts if "*" not in host)]
        return next((host for host in choices if host in hosts), preferred)
    return preferred


def _hosts_named(certificate: str, key: str | None) -> list[str]:
    """Hold a handshake in memory, since only then does Python read a certificate."""
    serving, trusting = _loaded(certificate, key), ssl.create_default_context(cafile=certificate)
    trusting.check_hostname, trusting.verify_flags = False, ssl.VERIFY_X509_PARTIAL_CHAIN
    there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
    client, server = trusting.wrap_bio(back, there), serving.wrap_bio(there, back, server_side=True)
    for side in (client, server, client, server, client):
        with suppress(ssl.SSLWantReadError):
            side.do_handshake()
    names = (client.getpeercert() or {}).get("subjectAltName", ())
    return [str(name[1]) for name in names if name[0] in ("DNS", "IP Address")]
