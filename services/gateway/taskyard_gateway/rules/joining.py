"""JoinService. The scheduler keeps the invitations, and the gateway adds all that has to do with TLS."""

from urllib.parse import urlsplit

from taskyard._support.times import seconds
from taskyard._transport.channels import split_address
from taskyard.errors import failed_precondition, invalid
from taskyard.v1 import join_service_pb2 as api
from taskyard.v1.access_service_pb2 import PERMISSION_JOIN
from taskyard_common.security.invitations import to_code
from taskyard_common.settings import Settings
from taskyard_gateway.access.grants import ADMIN, NODE
from taskyard_gateway.rules.rule import Admission, Forward, Via, rule
from taskyard_gateway.validation import fields

_USUAL_SECONDS = 900
_DAY = 86_400
_OPEN_IT = "start it with `taskyard up --host NAME`"


def _invitation(request: api.InviteNodeRequest, _: Admission) -> None:
    if not request.HasField("life"):
        request.life.seconds = _USUAL_SECONDS
    fields.between("life, in seconds,", seconds(request.life), 1, _DAY)
    if request.address:
        fields.line("address", request.address)
        split_address(request.address)


async def _invite(
    settings: Settings, request: api.InviteNodeRequest, _: Admission, forward: Forward
) -> bytes:
    from taskyard_common.security.authority import DER  # Slow to import, and most gateways need none of it.
    from taskyard_gateway.access.certificates import authority_of, own_issuer

    if not (settings.tls_cert or settings.http_url.startswith("https:")):  # A proxy may end TLS.
        raise failed_precondition(f"The installation is not open to other machines: {_OPEN_IT}")
    invitation = api.Invitation(address=request.address or _own_address(settings))
    if issuer := own_issuer(settings):
        invitation.authority = issuer.public_bytes(DER)
    if settings.tls_client_auth:
        if (authority := authority_of(settings)) is None:
            raise failed_precondition(
                "The gateway requires certificates, and has no ca.key beside tls_ca to issue one: "
                "give the node a token, and a folder from `taskyard certs issue`"
            )
        invitation.certificate, invitation.key = authority.guest_pass(seconds(request.life) / _DAY)
    response = api.InviteNodeResponse.FromString(await forward())
    invitation.secret = response.code
    response.code = to_code(invitation)
    return response.SerializeToString()


def _own_address(settings: Settings) -> str:
    if not (host := urlsplit(settings.http_url).hostname):
        raise failed_precondition(
            f"The gateway does not know its own name: give the address that the node dials, or {_OPEN_IT}"
        )
    return f"{f'[{host}]' if ':' in host else host}:{split_address(settings.gateway_listen)[1]}"


def _newcomer(request: api.JoinNodeRequest, _: Admission) -> None:
    fields.line("name", request.name)
    if not request.name:
        raise invalid("Give the machine's name")


async def _certify(
    settings: Settings, request: api.IssueNodeCertificateRequest, admission: Admission, _: Forward
) -> bytes:
    from taskyard_gateway.access.certificates import DAYS, authority_of

    fields.text("public_key", request.public_key)
    response = api.IssueNodeCertificateResponse()
    if settings.tls_ca and (authority := authority_of(settings)):
        response.certificate = authority.certify(f"node {admission.grant.token.id}", request.public_key, DAYS)
        response.authorities = settings.tls_ca.read_text()
    return response.SerializeToString()


RULES = [
    rule(api.InviteNodeRequest, ADMIN, via=Via.LEADER, check=_invitation, serve=_invite),
    rule(api.JoinNodeRequest, PERMISSION_JOIN, via=Via.LEADER, check=_newcomer),
    rule(api.IssueNodeCertificateRequest, NODE, via=Via.GATEWAY, serve=_certify),
]
