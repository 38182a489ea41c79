"""Inviting a node where the gateway itself has no certificate. tests/cli/test_joining.py has the rest."""

from taskyard.v1.join_service_pb2 import InviteNodeRequest
from taskyard_common.security.invitations import from_code


async def test_a_proxy_may_end_tls(new_yard):
    async with new_yard(http_url="https://yard.test").start().client() as client:
        invitation = from_code((await client.call(InviteNodeRequest(address="grpc.yard.test:443"))).code)
    assert (invitation.address, invitation.authority) == ("grpc.yard.test:443", b"")
