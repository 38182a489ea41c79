"""What an autoscaler is told."""

from functools import partial

import pytest

from taskyard import TaskSpec
from taskyard.errors import TaskyardError
from taskyard.v1.demand_service_pb2 import GetDemandRequest
from tests.support.calls import until_running
from tests.support.tenant import Tenant

spec = partial(TaskSpec, executor="demanded", prompt="work")

NODE = """
slots = 1
isolation = "host"
[executors.demanded]
kind = "cmd"
argv = ["sleep", "600"]
"""


async def test_demand_is_what_a_pool_could_start_and_what_it_runs(tenant, client):
    async def demand(token=tenant.node_token, **pool):
        async with tenant.yard.client(token=token) as asking:
            answer = await asking.call(GetDemandRequest(**{"executors": ["demanded"], **pool}))
        assert answer.slots == answer.runnable + answer.running
        return answer.runnable, answer.running

    assert await demand() == (0, 0)
    first = await client.submit(spec())
    others = [
        spec(),
        spec(needs=["gpu"]),
        spec(repo="https://git.example.com/team/app.git"),
        spec(approval=True),
        spec(after=[first.id]),
        spec(executor="other"),
    ]
    await client.submit_many(others)
    assert await demand() == (3, 0)
    assert await demand(capabilities=["gpu"]) == (4, 0)
    assert await demand(repos=["https://git.example.com/others/*"]) == (2, 0)
    assert await demand(executors=[]) == (4, 0)

    async with Tenant(tenant.yard) as neighbour, neighbour.client() as theirs:
        await theirs.submit(spec())
    assert await demand() == (3, 0)
    assert await demand(tenant.yard.node_token) == await demand(tenant.yard.token) == (4, 0)

    tenant.start_node(NODE)
    await until_running(client, first.id)
    assert await demand() == (2, 1)

    with pytest.raises(TaskyardError, match="executors"):
        await demand(executors=[""])
