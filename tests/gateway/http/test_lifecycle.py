"""Starting, stopping, failing over and TLS, on installations of the tests' own."""

import asyncio
import signal
import socket
import ssl

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from taskyard._transport.channels import bearer, open_channel, split_address
from taskyard.home import Home
from taskyard.v1.task_service_pb2 import WatchEventsRequest
from taskyard.v1.task_service_pb2_grpc import TaskServiceStub
from tests.gateway.http.support import PollingNode, connect, event_stream, ok, refusal, submit
from tests.support.waiting import PATIENCE, eventually
from tests.support.yard import free_address, free_port

SERVING, NOT_SERVING = health_pb2.HealthCheckResponse.SERVING, health_pb2.HealthCheckResponse.NOT_SERVING


async def test_a_gateways_life_beside_another(new_yard):
    yard, other_address = new_yard(), free_address()
    gateway = yard.start_gateway(wait=False)
    other = yard.start_gateway(
        wait=False, gateway_listen=free_address(), http_listen=other_address, rate_limit=20
    )
    gateway.wait_for("listening")
    async with (
        open_channel(yard.address, Home(yard.home)) as channel,
        connect(yard.http_address, yard.token) as api,
        connect(other_address, yard.token) as other_api,
    ):
        health = health_pb2_grpc.HealthStub(channel)
        readiness = health.Watch(health_pb2.HealthCheckRequest(service="readiness"))
        assert (await health.Check(health_pb2.HealthCheckRequest())).status == SERVING
        assert (await readiness.read()).status == NOT_SERVING
        assert ok(await api.get("/healthz"), 503) == {"status": "NOT_SERVING"}
        scheduler = yard.start_scheduler()
        assert (await readiness.read()).status == SERVING
        other.wait_ready()

        # A node whose every call lands on the other gateway, and a scheduler that dies under a watcher.
        node = PollingNode(api, yard.node_token, "wanderer")
        async with event_stream(api, "/api/events") as events:
            task = await submit(api)
            assignment = await node.take()
            node.http = other_api
            assert (await node.call("heartbeat"))["cancels"] == []
            scheduler.kill()
            scheduler.start()
            node.http = api
            assert (await node.call("heartbeat"))["cancels"] == []
            node.http = other_api
            assert (await node.finish(assignment))["accepted"] == [assignment["attempt_token"]]
            seen = [(await anext(events)).data.get("type") for _ in range(4)]
            assert seen == [None, "EVENT_TYPE_CREATED", "EVENT_TYPE_PICKED_UP", "EVENT_TYPE_COMPLETED"]
            assert ok(await api.get(f"/api/tasks/{task['id']}"))["runs"] == 1

            # SIGTERM while a request is half sent and streams are open.
            watch = TaskServiceStub(channel).WatchEvents(WatchEventsRequest(), metadata=bearer(yard.token))
            await watch.read()
            reader, writer = await asyncio.open_connection(*split_address(yard.http_address))
            body = b'{"executor": "echo", "prompt": "last"}'
            head = f"Authorization: Bearer {yard.token}\r\nContent-Type: application/json"
            head += f"\r\nContent-Length: {len(body)}"
            writer.write(f"POST /api/tasks HTTP/1.1\r\nExpect: 100-continue\r\n{head}\r\n\r\n".encode())
            await reader.readuntil(b"Continue\r\n\r\n")
            gateway.signal(signal.SIGTERM)
            assert (await readiness.read()).status == NOT_SERVING
            (last,) = [each async for each in events]
        assert (last.event, last.data["error"]["reason"]) == ("error", "SHUTTING_DOWN")
        with pytest.raises(grpc.aio.AioRpcError, match="shutting down") as ended:
            await watch.read()
        assert ended.value.code() is grpc.StatusCode.UNAVAILABLE
        writer.write(body)
        assert b"201 Created" in await reader.read()
        writer.close()
        assert await asyncio.to_thread(gateway.process.wait, PATIENCE) == 0
        assert "Traceback" not in gateway.output()

        async def limited():
            answers = await asyncio.gather(*(other_api.get("/api/identity") for _ in range(50)))
            return next((each for each in answers if each.status_code != 200), None)

        flooded = await eventually(limited)
        assert refusal(flooded, 429)["reason"] == "RATE_LIMITED" and flooded.headers["retry-after"] == "1"


def test_a_port_that_will_not_do_is_one_line(new_yard):
    yard = new_yard()
    with socket.create_server(split_address(yard.http_address)):
        taken = yard.start_gateway(wait=False)
        exposed = yard.start_gateway(
            wait=False, gateway_listen=free_address(), http_listen=f"0.0.0.0:{free_port()}"
        )
        for gateway, words in ((taken, f"Cannot listen on {yard.http_address}"), (exposed, "TLS is off")):
            assert gateway.process.wait(PATIENCE) == 78
            (line,) = gateway.output().splitlines()
            assert words in line


async def test_tls_with_renewal_a_secure_cookie_and_named_hosts(new_yard):
    yard = new_yard(http_hosts=["*.yard.test"])
    yard.cli("certs", "init")
    yard.start()
    context = ssl.create_default_context(cafile=yard.home / "tls/ca.crt")

    async def certificate():
        _, writer = await asyncio.open_connection(*split_address(yard.http_address), ssl=context)
        serial = writer.get_extra_info("peercert")["serialNumber"]
        writer.transport.abort()
        return serial

    async with connect("", base_url=f"https://{yard.http_address}", verify=context) as browser:
        signed_in = await browser.post("/api/session", json={"token": yard.token})
        assert "Secure" in signed_in.headers["set-cookie"]
        ok(await browser.get("/api/status", headers={"host": "Console.Yard.test:443"}))
        refusal(await browser.get("/api/status", headers={"host": "notyard.test"}), 421)
    before = await certificate()
    yard.cli("certs", "renew", "--days", 200)

    async def renewed():
        return await certificate() != before

    await eventually(renewed)
