"""Removing nodes, and the accounts that a project is told of."""

from taskyard.errors import Code
from taskyard.v1 import fleet_service_pb2 as api
from taskyard.v1.task_pb2 import FAILURE_CODE_QUOTA_EXCEEDED


async def test_of_two_nodes_with_one_name_the_offline_one_is_removed_and_its_task_moves(sim):
    gone = await sim.add_node("a")
    id = await sim.submit()
    twin = await sim.add_node("b")
    twin.offer.name = gone.offer.name
    await twin.connect(reconnected=True)
    assert "2 nodes" in (await sim.refusal(api.RemoveNodeRequest(node="a-name"))).message
    assert (await sim.refusal(api.RemoveNodeRequest(node="a"))).code is Code.FAILED_PRECONDITION

    await gone.disconnect()
    assert (await sim.call(api.RemoveNodeRequest(node="a-name"))).node.id == "a"
    await sim.pass_time(60)
    assert twin.tasks == [id]
    await sim.restart()
    assert [each.id for each in (await sim.call(api.ListNodesRequest())).nodes] == ["b"]


async def test_a_parked_account_is_shown_while_its_nodes_are_cordoned_and_only_to_their_projects(sim):
    await sim.add_project("other")
    node = await sim.add_node("a", projects=["default"])
    await sim.submit()
    await node.fail(FAILURE_CODE_QUOTA_EXCEEDED, retry_after=999)
    await sim.call(api.SetNodeModeRequest(node="a", mode=api.NODE_MODE_CORDONED))
    (account,) = (await sim.call(api.GetStatusRequest())).accounts
    assert account.name == "echo" and account.HasField("parked_until")
    assert not (await sim.call(api.GetStatusRequest(project="other"))).accounts
