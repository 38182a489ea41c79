"""What a gateway does with its CA, if the key lies beside tls_ca, as `taskyard certs init` leaves it."""

import asyncio
from datetime import UTC, datetime, timedelta
from typing import NoReturn

import structlog
from cryptography import x509

from taskyard.errors import TaskyardError
from taskyard_common.security.authority import (
    CA_CERT,
    CA_KEY,
    CERT,
    Authority,
    is_issued_by,
    read_certificate,
    read_certificates,
)
from taskyard_common.settings import Settings

log = structlog.get_logger()

DAYS = 90
_CHECK_SECONDS = 3600


def authority_of(settings: Settings) -> Authority | None:
    file = settings.tls_ca
    return (
        Authority(file.parent) if file and file.name == CA_CERT and file.with_name(CA_KEY).exists() else None
    )


def own_issuer(settings: Settings) -> x509.Certificate | None:
    """The CA in tls_ca that vouches for this gateway. With none, a public one does."""
    if not (settings.tls_ca and settings.tls_cert):
        return None
    issuer = read_certificates(settings.tls_cert)[-1]
    for each in read_certificates(settings.tls_ca):
        if is_issued_by(issuer, each):
            return each
    return None


async def renew_own(settings: Settings) -> NoReturn:
    while True:
        try:
            _renew_if_due(settings)
        except (TaskyardError, OSError) as error:
            log.warning("cannot renew the certificate", cause=str(error))
        await asyncio.sleep(_CHECK_SECONDS)


def _renew_if_due(settings: Settings) -> None:
    file = settings.tls_cert
    if not (file and settings.tls_ca and file == settings.tls_ca.with_name(CERT)):
        return
    certificate = read_certificate(file)
    life = certificate.not_valid_after_utc - certificate.not_valid_before_utc
    if certificate.not_valid_after_utc - datetime.now(UTC) < life / 3 and (
        authority := authority_of(settings)
    ):
        renewed = authority.renew(file.parent, max(life // timedelta(days=1), 1))
        log.info("certificate renewed", until=f"{renewed.not_valid_after_utc:%F}")
