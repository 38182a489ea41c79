"""Every public gRPC method, built from its descriptor and its rule."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from typing import Any

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message_factory import GetMessageClass
from grpc_reflection.v1alpha import reflection

from taskyard._transport.uploading import refusing_in_order
from taskyard.errors import TaskyardError
from taskyard.v1.node_service_pb2 import ConnectRequest
from taskyard.v1.task_service_pb2 import StreamSubmissionsRequest, WaitTaskRequest
from taskyard_common.service.grpc_server import Context, abort, bearer_token
from taskyard_gateway.grpc.submissions import serve_submissions
from taskyard_gateway.handlers.base import HEADERS, Handlers, decode
from taskyard_gateway.handlers.nodes import serve_node
from taskyard_gateway.lifecycle import Lifecycle
from taskyard_gateway.rules.table import RULES

import grpc  # isort: skip  # After transport, which sets its environment.

_FLUSH_SECONDS = 1
# At a shutdown, how long the leader has to end a node's stream itself.
_RELEASE_SECONDS = 3
_BIDIRECTIONAL = {ConnectRequest: serve_node, StreamSubmissionsRequest: serve_submissions}


def services() -> Iterator[Any]:
    for file in {
        request_type.DESCRIPTOR.file.name: request_type.DESCRIPTOR.file for request_type in RULES
    }.values():
        yield from file.services_by_name.values()


def add_services(server: grpc.aio.Server, handlers: Handlers, lifecycle: Lifecycle) -> None:
    for service in services():
        methods = {
            each.name: _method(each, handlers, lifecycle)
            for each in service.methods
            if _request_type(each) in RULES
        }
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service.full_name, methods)])
    names = [service.full_name for service in services()]
    reflection.enable_server_reflection([*names, "grpc.health.v1.Health", reflection.SERVICE_NAME], server)


async def stop_when_idle(server: grpc.aio.Server, lifecycle: Lifecycle, grace: float) -> None:
    """Take no more calls and let ours finish. gRPC alone would also wait for health watches."""
    stopped = asyncio.ensure_future(server.stop(grace))
    while lifecycle.open_calls and not stopped.done():
        await asyncio.sleep(0.01)
    await asyncio.gather(stopped, server.stop(_FLUSH_SECONDS))


def _request_type(method: MethodDescriptor) -> Any:
    return GetMessageClass(method.input_type)


def _method(
    method: MethodDescriptor, handlers: Handlers, lifecycle: Lifecycle
) -> "grpc.RpcMethodHandler[Any, Any]":
    request_type = _request_type(method)

    endless = method.server_streaming or request_type is WaitTaskRequest
    linger = _RELEASE_SECONDS if request_type is ConnectRequest else 0

    async def answer(request: Any, context: Context) -> bytes | None:
        secret = bearer_token(context)
        HEADERS.set(context.invocation_metadata())
        grant = await handlers.authorise(request_type, secret)
        if not method.client_streaming and not method.server_streaming:
            return await handlers.call(decode(request_type, request), grant, secret)
        if not method.server_streaming:
            return await handlers.upload(_decode_upload(request, request_type, context), grant, secret)
        if method.client_streaming:
            await _BIDIRECTIONAL[request_type](handlers, secret, request, context.write)
        else:
            await handlers.stream(decode(request_type, request), grant, secret, context.write)
        return None

    async def serve(request: Any, context: Context) -> bytes | None:
        lifecycle.open_calls += 1
        try:
            if method.client_streaming and not method.server_streaming:
                async with refusing_in_order(request, context):
                    return await answer(request, context)
            if not endless:
                return await answer(request, context)
            return await lifecycle.unless_closing(answer(request, context), linger=linger)
        except TaskyardError as error:
            await abort(context, error)
        finally:
            lifecycle.open_calls -= 1

    shape = "_".join(
        "stream" if streams else "unary" for streams in (method.client_streaming, method.server_streaming)
    )
    handler: grpc.RpcMethodHandler[Any, Any] = getattr(grpc, f"{shape}_rpc_method_handler")(serve)
    return handler


async def _decode_upload(
    requests: AsyncIterator[bytes], request_type: Any, context: Context
) -> AsyncIterator[Any]:
    async for encoded in requests:
        yield decode(request_type, encoded)
    # A stream that was cut off ends like a finished one, but nothing can be sent on it.
    await context.send_initial_metadata(())
