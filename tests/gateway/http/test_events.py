"""/api/events."""

from tests.gateway.http.support import attempt, connect, event_stream, new_token, ok, submit


async def take(events, count):
    return [await anext(events) for _ in range(count)]


async def test_watchers_start_now_or_resume_and_see_only_their_project(tenant, api):
    earlier = [(await submit(api))["id"] for _ in range(2)]
    async with (
        event_stream(api, "/api/events") as live,
        connect(tenant.yard.http_address, tenant.yard.token) as admin,
    ):
        ready = await anext(live)
        assert (ready.event, ready.id) == ("ready", ready.data["sequence"])
        await submit(admin, executor="nowhere")
        later = (await submit(api))["id"]
        created = await anext(live)
        assert (created.data["task_id"], created.id) == (later, created.data["sequence"])

        async with event_stream(api, "/api/events?after_sequence=0") as all:
            _, *past = await take(all, 4)
        assert [each.data["task_id"] for each in past] == [*earlier, later]
        async with event_stream(
            api, "/api/events?after_sequence=0", headers={"last-event-id": past[0].id}
        ) as rest:
            ok(await api.post(f"/api/tasks/{later}/cancel"))
            assert (await take(rest, 4))[1:] == [*past[1:], await anext(live)]


async def test_a_revoked_token_ends_its_stream_and_no_other(tenant, api):
    made = await new_token(tenant, "read")
    async with (
        connect(tenant.yard.http_address, made["secret"]) as reader,
        event_stream(reader, "/api/events") as first,
        event_stream(api, "/api/events") as second,
    ):
        ok(await api.delete(f"/api/tokens/{made['token']['id']}"))
        _, last = [each async for each in first]
        assert (last.event, last.data["error"]["code"]) == ("error", "UNAUTHENTICATED")
        task = await submit(api)
        assert (await take(second, 2))[1].data["task_id"] == task["id"]


async def test_a_watcher_that_stops_reading_delays_nobody_and_misses_nothing(api, node):
    """The events come to 14 MB of JSON, which is more than the sockets and the gateway's buffer hold."""
    await submit(api)
    assignment, steps = await node.take(), [f"{n} " + "\x01" * 1000 for n in range(2400)]
    async with event_stream(api, "/api/events") as slow, event_stream(api, "/api/events") as quick:
        seen = await take(quick, 1)
        for first in range(0, len(steps), 200):
            updates = [
                {**attempt(assignment), "progress": {"step": step}} for step in steps[first : first + 200]
            ]
            await node.call("heartbeat", updates=updates)
            seen += await take(quick, 200)
        assert [each.data["progress"]["step"] for each in seen[1:]] == steps
        assert await take(slow, len(seen)) == seen
