"""Calls on many tasks, by their ids and by a filter."""

from taskyard import TaskSpec
from taskyard._support.limits import MAX_BULK_TASKS
from taskyard.v1.task_pb2 import TASK_PHASE_AWAITING_APPROVAL
from taskyard.v1.task_service_pb2 import TaskFilter
from tests.gateway.http.support import ok, refusal


async def held(client, count, **labels):
    spec = TaskSpec(executor="nowhere", prompt="Wait", approval=True, labels=labels)
    return [task.id for task in await client.submit_many([spec] * count)]


async def test_a_filter_chooses_among_the_tasks_that_the_call_applies_to(api, client):
    (first, *web), (other,) = await held(client, 3, team="web"), await held(client, 1, team="api")
    answer = ok(await api.post("/api/tasks/approve", json={"ids": [first, "ffffffff"]}))
    assert answer["task_ids"] == [first]
    assert [(each["id"], each["refusal"]["reason"]) for each in answer["refused"]] == [
        ("ffffffff", "NOT_FOUND")
    ]
    body = {"filter": {"labels": {"team": "web"}}}
    for verb, expected in (("reject", web), ("cancel", [first]), ("cancel", []), ("retry", [first, *web])):
        answer = ok(await api.post(f"/api/tasks/{verb}", json=body))
        assert (answer["task_ids"], answer["refused"], answer["next_page_token"]) == (expected, [], "")
    assert (await client.approve_many(TaskFilter(mine=True))).task_ids == [*web, other]


async def test_a_filter_may_match_more_than_one_call_takes(client):
    ids = await held(client, MAX_BULK_TASKS + 2)
    assert (await client.cancel_many(TaskFilter(executor="nowhere"))).task_ids == ids


async def test_a_request_that_could_mean_more_than_was_meant_is_refused(api, client):
    (id,) = await held(client, 1)
    for verb, body, told in (
        ("cancel", {"filter": {"executor": ""}}, "The filter is empty"),
        ("cancel", {"filter": {"mine": True}, "ids": [id]}, "both ids and a filter"),
        ("cancel", {"filter": {"statuses": ["TASK_STATUS_FAILED"]}}, "pending or processing"),
        ("cancel", {"filter": {"mine": True}, "page_token": "7"}, "not one that this call gave"),
        ("reject", {"ids": [id] * (MAX_BULK_TASKS + 1)}, "the limit is 10,000"),
        ("approve", {"ids": [id], "versions": [1, 1]}, "one for each"),
    ):
        assert told in refusal(await api.post(f"/api/tasks/{verb}", json=body), 400)["message"]
    assert (await client.get(id)).phase == TASK_PHASE_AWAITING_APPROVAL


async def test_a_page_that_is_read_in_parts_is_whole(api, client):
    newest_first = (await held(client, 700, size="large"))[::-1]
    query = {"label": "size=large", "page_size": 600}
    first = ok(await api.get("/api/tasks", params=query))
    last = ok(await api.get("/api/tasks", params=query | {"page_token": first["next_page_token"]}))
    assert [task["id"] for task in first["tasks"]] == newest_first[:600]
    assert ([task["id"] for task in last["tasks"]], last["next_page_token"]) == (newest_first[600:], "")
    assert len(ok(await api.get("/api/tasks"))["tasks"]) == 50
