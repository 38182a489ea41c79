from collections import Counter

import pytest

from taskyard._support.times import timestamp
from taskyard.v1 import fleet_service_pb2 as fleet
from taskyard.v1 import task_pb2 as tasks
from taskyard.v1 import task_service_pb2 as api
from taskyard.v1.node_service_pb2 import Heartbeat
from tests.support.simulation import spec


async def test_higher_priority_goes_first_and_then_the_oldest_whatever_they_require(sim):
    old, low, high, new = await sim.submit_many(
        [spec(), spec(priority=-1), spec(priority=3), spec(needs=["gpu"])]
    )
    node = await sim.add_node("a", capabilities=["gpu"])
    assert [await node.finish() for _ in range(4)] == [high, old, new, low]


async def test_nodes_are_chosen_by_load_ratio_then_cost_then_completed_count(sim):
    dear = await sim.add_node("dear", slots=4, cost=2)
    cheap = await sim.add_node("cheap", slots=2, cost=1, capabilities=["other-pool"])
    first, second, third, fourth = await sim.submit_many([spec()] * 4)
    assert (cheap.tasks, dear.tasks) == ([first, fourth], [second, third])

    veteran, novice = [await sim.add_node(id, executors=["rare"]) for id in ("a", "b")]
    await sim.submit(executor="rare")
    await veteran.finish()
    assert [await sim.submit(executor="rare")] == novice.tasks


async def test_a_node_gets_no_more_than_its_slots_however_much_it_claims(sim):
    node = await sim.add_node("a", slots=2)
    await node.send(claim=50)
    ids = await sim.submit_many([spec()] * 5)
    assert node.tasks == ids[:2]
    assert "2 of the 2" in (await sim.blocker(ids[2])).message


async def test_explain_names_what_no_node_has(sim):
    lonely = await sim.submit()
    assert "No node is online" in (await sim.blocker(lonely)).message
    node = await sim.add_node("a", 9, ["codex"], capabilities=["linux"], repos=["/srv/*"], checks=["lint"])
    cases = [
        ({"executor": "codx"}, "Did you mean 'codex'?"),
        ({"needs": ["linux", "gpu"]}, "the capability 'gpu'"),
        ({"repo": "/etc/app"}, "the repository '/etc/app'"),
        ({"repo": "/srv/../etc"}, "the repository"),
        ({"verify": ["make test"]}, "the check 'make test'"),
        ({"node": "b"}, "Node 'b' is not online"),
    ]
    for fields, expected in cases:
        blocker = await sim.blocker(await sim.submit(**{"executor": "codex", **fields}))
        assert blocker.kind == tasks.BLOCKER_KIND_NO_NODE
        assert expected in blocker.message + blocker.remedy
    assert not node.tasks
    fitting = await sim.submit(executor="codex", needs=["linux"], repo="/srv/app", verify=["lint"])
    remote = await sim.submit(executor="codex", repo="/home/app", source=tasks.Source(origin="/srv/app.git"))
    assert node.tasks == [fitting, remote]


async def test_a_task_can_be_tied_to_a_node_at_submission_or_later(sim):
    idle, busy = await sim.add_node("idle"), await sim.add_node("busy")
    first, second = await sim.submit_many([spec(node="busy-name"), spec(node="busy")])
    assert (idle.tasks, busy.tasks) == ([], [first])
    moved = await sim.call(api.AssignTaskRequest(id=second, node="idle"))
    assert idle.tasks == [second]
    assert moved.task.spec.node == "idle"


@pytest.mark.both_stores
async def test_one_task_of_another_project_gets_the_next_slot_ahead_of_ten_thousand(sim):
    await sim.add_project("small")
    node = await sim.add_node("a")
    await sim.submit_many([spec(priority=9)] * 10_000)
    for _ in range(3):
        await node.finish()
    only = await sim.submit("small")
    await node.finish()
    assert node.tasks == [only]


async def test_projects_share_slots_and_starts_by_weight(sim):
    await sim.add_project("heavy", weight=3)
    heavy = set(await sim.submit_many([spec()] * 100, "heavy"))
    await sim.submit_many([spec()] * 100)
    wide = await sim.add_node("wide", slots=8)
    assert Counter(id in heavy for id in wide.tasks) == {True: 6, False: 2}

    await sim.call(fleet.SetNodeModeRequest(node="wide", mode=fleet.NODE_MODE_CORDONED))
    while wide.tasks:
        await wide.finish()
    narrow = await sim.add_node("narrow")
    assert 29 <= sum([await narrow.finish() in heavy for _ in range(40)]) <= 31


async def test_caps_on_projects_and_accounts_hold_tasks_back_and_say_so(sim):
    await sim.add_project("capped", max_running=1)
    await sim.call(fleet.UpdateAccountRequest(name="agent", max_running=1))
    node = await sim.add_node("a", 9, ["echo", "agent"])
    by_project = await sim.submit_many([spec()] * 2, "capped")
    by_account = await sim.submit_many([spec(executor="agent")] * 2)
    assert node.tasks == [by_project[0], by_account[0]]
    assert (await sim.blocker(by_project[1], "capped")).kind == tasks.BLOCKER_KIND_PROJECT_CAP
    assert (await sim.blocker(by_account[1])).kind == tasks.BLOCKER_KIND_ACCOUNT_CAP
    await node.finish(by_project[0])
    await node.finish(by_account[0])
    assert node.tasks == [by_project[1], by_account[1]]


async def test_a_concurrency_key_runs_one_at_a_time_and_an_unrunnable_task_does_not_hold_it(sim):
    node = await sim.add_node("a", slots=5)
    keyed = [spec(concurrency_key="main", needs=needs) for needs in ([], ["absent"], [], [])]
    first, _, third, fourth, free = await sim.submit_many([*keyed, spec()])
    assert node.tasks == [first, free]
    assert (await sim.blocker(third)).task_ids == [first]
    await node.finish(first)
    await sim.call(api.CancelTaskRequest(id=third))
    assert node.tasks == [free, fourth]


async def test_a_delayed_task_starts_at_its_time_across_a_restart(sim):
    node = await sim.add_node("a")
    id = await sim.submit(start_at=timestamp(sim.now + 100))
    assert (await sim.blocker(id)).kind == tasks.BLOCKER_KIND_DELAY
    await sim.restart()
    await node.connect()
    await sim.pass_time(99)
    assert not node.tasks
    await sim.pass_time(1)
    assert node.tasks == [id]


async def test_a_drained_node_is_told_to_hand_back_and_stays_out_across_restarts(sim):
    node = await sim.add_node("a")
    id = await sim.submit()
    await sim.call(fleet.SetNodeModeRequest(node="a-name", mode=fleet.NODE_MODE_DRAINED))
    assert node.told_to_hand_back
    await node.fail(tasks.FAILURE_CODE_HANDED_BACK)
    await sim.restart()
    await node.connect()
    assert not node.tasks
    assert "cordoned, drained" in (await sim.blocker(id)).message
    await sim.call(fleet.SetNodeModeRequest(node="a", mode=fleet.NODE_MODE_ACTIVE))
    assert node.tasks == [id]
    assert (await sim.get(id)).attempts == 1


async def test_another_projects_node_cannot_shadow_a_name_with_its_id(sim):
    await sim.add_project("other")
    ours = await sim.add_node("a", projects=["default"])
    await sim.add_node("a-name", projects=["other"])
    assert [await sim.submit(node="a-name")] == ours.tasks


async def test_among_equal_nodes_one_with_the_repository_prepared_is_chosen(sim):
    cold, warm = [await sim.add_node(id, slots=2, repos=["/srv/*"]) for id in ("a", "b")]
    await warm.send(heartbeat=Heartbeat(number=1, warm=[{"project": "default", "repo": "/srv/app"}]))
    first, second = await sim.submit_many([spec(repo="/srv/app")] * 2)
    assert (warm.tasks, cold.tasks) == ([first], [second]), "load still counts for more"

    await warm.finish()
    await cold.finish()
    await cold.beat()
    assert [await sim.submit(repo="/srv/app")] == warm.tasks, "a result counts until the next heartbeat"
    await warm.finish()
    await warm.beat()
    assert [await sim.submit(repo="/srv/app")] == cold.tasks


async def test_a_task_names_the_offline_node_that_could_run_it(sim):
    await sim.add_node("other")
    await (await sim.add_node("laptop", repos=["/repo"])).disconnect()
    await sim.pass_time(60)
    assert "able to run it: laptop" in (await sim.blocker(await sim.submit(repo="/repo"))).message
    assert "Offline" not in (await sim.blocker(await sim.submit(repo="/another"))).message
