"""The server's half of TLS."""

from taskyard._transport.tls import Certificates
from taskyard.errors import invalid
from taskyard_common.settings import ServiceHome


def server_certificates(home: ServiceHome) -> Certificates | None:
    """None if the server is to speak plain text."""
    settings = home.settings
    if not (settings.tls_cert or settings.tls_key):
        if settings.tls_client_auth:
            raise invalid("tls_client_auth is on but TLS is not: run `taskyard certs init --mutual`")
        return None
    if settings.tls_client_auth and not settings.tls_ca:
        raise invalid("tls_client_auth needs tls_ca: set it to the CA that signs clients' certificates")
    return Certificates(home)
