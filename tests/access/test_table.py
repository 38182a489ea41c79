import asyncio
from contextlib import suppress

import grpc
from google.protobuf.message_factory import GetMessageClass

from taskyard.errors import Code
from taskyard.home import Home
from taskyard.transport import bearer, open_channel
from tests.access.cast import Cast
from tests.access.table import ROLES, TABLE, expected, public_rpcs, request_for

# What a call that got through may still meet. INVALID_ARGUMENT is not here: it would hide a later check.
ALLOWED = ("OK", "NOT_FOUND", "ALREADY_EXISTS", "FAILED_PRECONDITION")


def test_every_rpc_has_a_row():
    assert set(public_rpcs()) == set(TABLE), "say in tests/access/table.py who may call each new RPC"


async def outcome(channel, method, request, secret):
    """On the wire every shape of call is a stream, so one way of calling serves all."""
    path, response_type = f"/{method.containing_service.full_name}/{method.name}", method.output_type
    parse = GetMessageClass(response_type).FromString
    call = channel.stream_stream(path, type(request).SerializeToString, parse)(metadata=bearer(secret))
    try:
        with suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):
            await call.write(request)
            if not (method.client_streaming and method.server_streaming):
                await call.done_writing()
        response = await call.read()
        refused = "refusal" in response_type.fields_by_name and response.HasField("refusal")
        return Code(response.refusal.code).name if refused else "OK"
    except grpc.aio.AioRpcError as error:
        return error.code().name
    finally:
        call.cancel()


async def test_every_rpc_against_every_role(shared_yard):
    cast, wrong = await Cast().assemble(shared_yard), []
    assert set(cast.secrets) == ROLES
    async with open_channel(shared_yard.address, Home(shared_yard.home)) as channel:
        for name, method in public_rpcs().items():
            for role, secret in cast.secrets.items():
                for _ in range(5):
                    # gRPC says INTERNAL in place of the status when a write crosses the refusal.
                    if (
                        code := await outcome(channel, method, request_for(method, cast), secret)
                    ) != "INTERNAL":
                        break
                if ("allowed" if code in ALLOWED else code) != expected(name, role):
                    wrong.append(f"{name} as {role}: {code}")
    assert not wrong, "\n".join(wrong)
