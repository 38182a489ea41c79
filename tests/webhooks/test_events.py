import re
import time

from taskyard import TaskSpec
from taskyard.v1 import webhook_service_pb2 as api
from taskyard.v1.participant_service_pb2 import CompleteTaskRequest, CreateParticipantRequest
from taskyard.v1.task_pb2 import TASK_STATUS_COMPLETED
from tests.support.calls import echo
from tests.support.waiting import eventually
from tests.webhooks.helpers import NODE, handed_over


async def log_when(client, name, condition):
    async def read():
        found = (await client.call(api.ListDeliveriesRequest(name=name))).deliveries
        return condition(found) and found

    return await eventually(read, "the delivery log")


def all_delivered(found):
    return all(each.status == api.DELIVERY_STATUS_DELIVERED for each in found)


async def test_events_pass_a_dead_receiver_and_a_full_node(tenant, client, new_receiver):
    live, dead, stuck = new_receiver(), new_receiver(), new_receiver()
    dead.answering.clear()
    stuck.answering.clear()
    tenant.start_node(NODE)
    await client.call(api.CreateWebhookRequest(name="dead", url=dead.url, events=["all"]))
    secret = (await client.call(api.CreateWebhookRequest(name="live", url=live.url))).secret

    done = await client.submit(echo("Hello", labels={"team": "web"}))
    post = await live.next()
    body = post.body
    assert (
        post.is_signed_with(secret)
        and post.headers["X-Webhook-Event"] == body["event"] == "ai.task_completed"
    )
    assert abs(body["timestamp"] - time.time()) < 300 and post.headers["X-Webhook-Timestamp"] == str(
        body["timestamp"]
    )
    assert (body["task_id"], body["result"]["output"], body["labels"]) == (done.id, "Hello", {"team": "web"})

    bad, doomed = await client.submit_many(
        [
            TaskSpec(name="bad", executor="echo", prompt="Go", output_schema="{}", max_attempts=1),
            echo("Go", after=["bad"]),
        ]
    )
    failures = {(body := (await live.next()).body)["task_id"]: body["failure"]["code"] for _ in range(2)}
    assert failures == {bad.id: "invalid_output", doomed.id: "dependency_failed"}

    # A dispatch that is not answered holds the node's only slot.
    await client.call(CreateParticipantRequest(id="stuck", webhook_url=stuck.url))
    holder = await client.submit(TaskSpec(participant_id="stuck", prompt="Go"))
    await stuck.next()
    await client.call(api.PingWebhookRequest(name="live"))
    assert (await live.next()).body["event"] == "ping"
    assert "runs on node" in (await client.explain(holder.id)).summary
    counts = (await client.status()).tasks
    assert (counts.pending, counts.processing, counts.completed, counts.failed) == (0, 1, 1, 2)
    assert len(await log_when(client, "live", all_delivered)) == 4
    assert dead.posts and not any(
        each.status_code for one in await log_when(client, "dead", bool) for each in one.tries
    )


async def test_a_default_node_retries_and_redelivers(tenant, client, receiver):
    created = tenant.cli("webhook", "create", "chat", receiver.url)
    assert "No online node" in created.stderr
    receiver.status = 500
    await client.call(api.PingWebhookRequest(name="chat"))
    tenant.start_node(webhook_allow_hosts=f"127.0.0.1:{receiver.port}", env={"PATH": ""})
    first = await receiver.next()
    receiver.status = 204
    (delivery,) = await log_when(client, "chat", all_delivered)
    assert (delivery.tries[0].status_code, delivery.tries[-1].status_code) == (500, 204)
    assert delivery.tries[1].time.ToMilliseconds() - delivery.tries[0].time.ToMilliseconds() >= 1700

    rotated = (await client.call(api.UpdateWebhookRequest(name="chat", rotate_secret=True))).secret
    tenant.cli("webhook", "redeliver", "chat", 1)
    await log_when(client, "chat", all_delivered)
    assert first.is_signed_with(created.stdout.strip()) and receiver.posts[-1].is_signed_with(rotated)
    assert {post.body["event_id"] for post in receiver.posts} == {first.headers["X-Webhook-Id"]}
    assert re.search(r"2 .* ping +- +delivered +1 +204", tenant.cli("webhook", "deliveries", "chat").stdout)


async def test_crashes_lose_no_event_and_repeat_no_dispatch(new_yard, new_receiver):
    yard, agent, events = new_yard().start(), new_receiver(), new_receiver()
    node = yard.start_node(NODE)
    async with yard.client() as client:
        await client.call(CreateParticipantRequest(id="agent", webhook_url=agent.url))
        await client.call(api.CreateWebhookRequest(name="hook", url=events.url))
        outside = await client.submit(TaskSpec(participant_id="agent", prompt="Go"))
        await handed_over(client, outside.id)

        events.answering.clear()
        inside = await client.submit(echo("Hello"))
        await events.next()
        for service in (node, yard.scheduler):
            service.kill()
        events.answering.set()
        yard.scheduler.start()
        node.start()

        assert (await events.next()).body["task_id"] == inside.id
        task = (await client.call(CompleteTaskRequest(id=outside.id))).task
        assert (task.status, task.runs, len(agent.posts)) == (TASK_STATUS_COMPLETED, 1, 1)
        assert len(await log_when(client, "hook", all_delivered)) == 2
        assert events.posts[-1].body["ai_participant_id"] == "agent"
