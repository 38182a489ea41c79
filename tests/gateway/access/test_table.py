import asyncio
import threading

import grpc
from google.protobuf.message_factory import GetMessageClass

from taskyard._transport.channels import bearer
from taskyard.errors import Code
from tests.gateway.access.cast import Cast
from tests.gateway.access.table import ROLES, TABLE, expected, public_rpcs, request_for

# What a call that got through may still meet. INVALID_ARGUMENT is not here: it would hide a later check.
ALLOWED = ("OK", "NOT_FOUND", "ALREADY_EXISTS", "FAILED_PRECONDITION")


def test_every_rpc_has_a_row():
    assert set(public_rpcs()) == set(TABLE), "say in tests/gateway/access/table.py who may call each new RPC"


def outcome(channel, method, request, secret):
    """On the wire every shape of call is a stream, so one way of calling serves all.

    It blocks, because grpc.aio says INTERNAL in place of the status when a write crosses the refusal.
    """
    answered = threading.Event()

    def requests():
        yield request
        if method.client_streaming and method.server_streaming:
            answered.wait()

    path, response_type = f"/{method.containing_service.full_name}/{method.name}", method.output_type
    parse = GetMessageClass(response_type).FromString
    call = channel.stream_stream(path, type(request).SerializeToString, parse)(
        requests(), metadata=bearer(secret)
    )
    try:
        response = next(call, None)
        refused = "refusal" in response_type.fields_by_name and response.HasField("refusal")
        return Code(response.refusal.code).name if refused else "OK"
    except grpc.RpcError as error:
        return error.code().name
    finally:
        call.cancel()
        answered.set()


async def test_every_rpc_against_every_role(shared_yard):
    cast, wrong = await Cast().assemble(shared_yard), []
    assert set(cast.secrets) == ROLES
    with grpc.insecure_channel(shared_yard.address, [("grpc.enable_http_proxy", 0)]) as channel:
        for name, method in public_rpcs().items():
            for role, secret in cast.secrets.items():
                code = await asyncio.to_thread(outcome, channel, method, request_for(method, cast), secret)
                if ("allowed" if code in ALLOWED else code) != expected(name, role):
                    wrong.append(f"{name} as {role}: {code}")
    assert not wrong, "\n".join(wrong)
