"""Keeps the certificate of a node that joined by a code current. New connections pick the files up."""

import asyncio
from pathlib import Path
from typing import NoReturn

import structlog

from taskyard._support.durable import write_private
from taskyard.errors import TaskyardError
from taskyard.v1.join_service_pb2 import IssueNodeCertificateRequest, IssueNodeCertificateResponse
from taskyard.v1.join_service_pb2_grpc import JoinServiceStub
from taskyard_common.settings import Settings
from taskyard_node.connection.gateways import CALL_SECONDS, Gateway, GatewayPool

log = structlog.get_logger()

# Far more often than it needs, so that a node which is mostly off, or a change of CA, is no trouble.
_RENEWAL_SECONDS = 3600


async def keep_renewed(settings: Settings, gateways: GatewayPool) -> NoReturn:
    while True:
        if settings.node_renews_certificate and settings.tls_key and settings.tls_cert:
            try:
                await _renew(gateways, settings.tls_key, settings.tls_cert, settings.tls_ca)
            except (TaskyardError, OSError) as error:
                log.warning("cannot renew the certificate", cause=str(error))
        await asyncio.sleep(_RENEWAL_SECONDS)


async def _renew(gateways: GatewayPool, key: Path, certificate: Path, authorities: Path | None) -> None:
    from taskyard_common.security.authority import (
        public_key_of,  # Slow to import, and most nodes need none of it.
    )

    request = IssueNodeCertificateRequest(public_key=public_key_of(key))

    async def ask(gateway: Gateway) -> IssueNodeCertificateResponse:
        stub = JoinServiceStub(gateway.channel)
        answer: IssueNodeCertificateResponse = await stub.IssueNodeCertificate(
            request, metadata=gateway.metadata, timeout=CALL_SECONDS
        )
        return answer

    answer = await gateways.call(ask)
    if not answer.certificate:
        log.warning("cannot renew the certificate", cause="The gateway no longer has its CA's key")
        return
    write_private(certificate, answer.certificate)
    if authorities:
        write_private(authorities, answer.authorities)
    log.debug("certificate renewed")
