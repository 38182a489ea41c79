"""What takes hours, on the core's own clock."""

import pytest

from taskyard.v1 import webhook_service_pb2 as api
from taskyard.v1.node_service_pb2 import ExecutorOffer
from taskyard_scheduler.core.features.webhooks import outboxes
from tests.support.simulation import spec


@pytest.fixture
async def sender(sim):
    """A node that collects its orders."""
    node = await sim.add_node("sender", executors=[ExecutorOffer(name="hooks", kind="webhook")])
    node.orders, read = [], node.read
    node.read = lambda outbound: (node.orders.extend(outbound.message.deliveries), read(outbound))
    await sim.call(
        api.CreateWebhookRequest(name="hook", url="https://receiver.test/", events=["ai.task_created"])
    )
    return node


async def answer(sender, status):
    orders, sender.orders[:] = list(sender.orders), []
    reports = [{"token": each.token, "outcome": {"status_code": status}} for each in orders]
    await sender.simulation.call(api.ReportDeliveriesRequest(reports=reports * 2))
    return [each.task.id for each in orders]


async def log(sender):
    return (await sender.simulation.call(api.ListDeliveriesRequest(name="hook"))).deliveries


async def test_a_delivery_backs_off_for_a_day_then_fails_and_can_be_sent_again(sender):
    simulation = sender.simulation
    id = await simulation.submit()
    await simulation.pass_time(60)  # A try that is never reported is made again, and is not counted.
    assert len(sender.orders) == 2
    for wait in outboxes.WAITS:
        assert set(await answer(sender, 503)) == {id}
        await simulation.pass_time(wait * 0.8)
        assert not sender.orders
        await simulation.pass_time(wait * 0.2 + 1)
    await answer(sender, 503)
    (failed,) = await log(sender)
    assert (failed.status, len(failed.tries)) == (api.DELIVERY_STATUS_FAILED, 9)

    await simulation.call(api.RedeliverRequest(name="hook", number=1))
    assert await answer(sender, 200) == [id]
    assert [each.status for each in await log(sender)] == [api.DELIVERY_STATUS_DELIVERED, failed.status]


async def test_a_backlog_waits_in_the_store_and_drains_in_order_across_a_restart(sender, monkeypatch):
    monkeypatch.setattr(outboxes, "MOST_IN_MEMORY", 10)
    simulation = sender.simulation
    await simulation.call(api.UpdateWebhookRequest(name="hook", paused=True))
    ids = await simulation.submit_many([spec() for _ in range(45)])
    assert not sender.orders and len(simulation.state.documents(outboxes.DELIVERIES)) == 10
    assert (await simulation.call(api.UpdateWebhookRequest(name="hook", paused=False))).webhook.pending == 45

    sent = await answer(sender, 200)
    sender.orders.clear()
    await simulation.restart()
    await sender.connect()
    ids.append(await simulation.submit())
    await simulation.pass_time(2)
    while sender.orders:
        assert len(sender.orders) <= outboxes.MOST_IN_FLIGHT
        sent += await answer(sender, 200)
    assert sent == ids

    await simulation.submit()
    await simulation.call(api.DeleteWebhookRequest(name="hook"))
    await answer(sender, 200)
    await simulation.restart()
    assert not simulation.state.documents(outboxes.DELIVERIES)
