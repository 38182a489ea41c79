"""Every RPC has a route, and every route obeys the table of roles that gRPC does."""

import asyncio
from uuid import uuid4

from google.protobuf.json_format import MessageToDict

from taskyard_gateway.http.plumbing.route_spec import WHOLE
from taskyard_gateway.http.routes.table import ROUTES
from tests.gateway.access.cast import Cast
from tests.gateway.access.table import TABLE, expected, public_rpcs, request_for
from tests.gateway.http.support import connect

GUARDED = [route for route in ROUTES if route.request]
OUTCOMES = {401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED"} | dict.fromkeys((200, 201, 404, 409), "allowed")


def test_every_rpc_has_a_route_and_few_routes_are_open():
    # Over HTTP, a batch is the way to submit many tasks.
    assert {route.rpc.name for route in GUARDED} == set(public_rpcs()) - {"StreamSubmissions"}
    open_to_all = {route.line for route in ROUTES if not route.request}
    assert open_to_all == {
        "POST /api/session",
        "DELETE /api/session",
        "GET /api/session/methods",
        "POST /api/session/login",
        "GET /healthz",
        "GET /api/openapi.json",
    }


def own_body(route, fields):
    """For a route whose body is not its RPC's."""
    return {
        "Assignee": {"task_id": fields.get("id")},
        "NewAiTask": {"ai_participant_id": "agent", "task_type": "issue_assigned"},
        "NodeCall": {"offer": {"id": uuid4().hex}, "held": [], "wait": "0s"},
    }.get(route.takes.__name__, {})


def as_http(route, cast):
    fields = MessageToDict(request_for(route.rpc, cast), preserving_proto_field_name=True)
    in_path = {name: fields.pop(route.field_of(name), "1") for name in route.path_parameters}
    url = route.path.replace(":path}", "}").format_map(
        {name: "".join(value) for name, value in in_path.items()}
    )
    params = {name: fields.pop(name) for name in route.parameters if name in fields}
    if not route.has_body or route.takes is bytes:
        return {"url": url, "params": params}
    body = (
        own_body(route, fields) if route.takes else fields if route.body == WHOLE else fields.get(route.body)
    )
    return {"url": url, "params": params, "json": body}


async def test_every_route_against_every_role(shared_yard):
    cast, wrong = await Cast().assemble(shared_yard), []

    async def play(role, secret):
        async with connect(shared_yard.http_address, secret) as http:
            # tests/gateway/access/test_table.py fails for an RPC that has no row.
            for route in (each for each in GUARDED if each.rpc.name in TABLE):
                request = as_http(route, cast)
                async with http.stream(route.method, **request) as response:
                    if response.headers["content-type"] == "application/json":
                        await response.aread()
                if OUTCOMES.get(response.status_code) != expected(route.rpc.name, role):
                    wrong.append(f"{route.line} as {role}: {response.status_code}")

    await asyncio.gather(*(play(role, secret) for role, secret in cast.secrets.items()))
    assert not wrong, "\n".join(sorted(wrong))
