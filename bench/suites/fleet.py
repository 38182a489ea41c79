"""Dispatch among 5,000 nodes and beside a flood of logs, and what idle services use."""

import asyncio
import itertools
import random
import time
from contextlib import AsyncExitStack

from bench.figures import Figure, cpu_seconds, memory_mb, percentile
from bench.peers.board import VARIABLE, new_board, payload
from taskyard import TaskSpec
from taskyard._support.times import seconds
from taskyard._transport.channels import bearer, open_channel
from taskyard.home import Home
from taskyard.v1.node_service_pb2 import ConnectRequest, ExecutorOffer, Heartbeat, NodeOffer, Register
from taskyard.v1.node_service_pb2_grpc import NodeServiceStub
from taskyard_node.context import current_task
from tests.support.waiting import eventually
from tests.support.yard import Yard, free_address

PROBE = '[executors.probe]\nkind = "python"\nfunction = "bench.peers.board:execute"'
TALKER = 'slots = {}\n[executors.talk]\nkind = "python"\nfunction = "bench.suites.fleet:talk"'
LINES_A_SECOND = 20
PROBES_A_SECOND = 20
NODES_ON_A_CHANNEL = 50


async def talk(spec):
    task, began = current_task(), time.monotonic()
    for number in range(int(spec.prompt)):
        task.log(f"{number:06d} compiling module number {number} of the project, with a line of usual length")
        await asyncio.sleep(began + (number + 1) / LINES_A_SECOND - time.monotonic())
    return "done"


async def dispatch_times(client, board):
    """Milliseconds from submission to start."""
    sent = []
    for number in range(len(board)):
        await asyncio.sleep(random.uniform(0, 2 / PROBES_A_SECOND))
        sent.append(time.monotonic())
        last = await client.submit(TaskSpec(executor="probe", prompt=payload(number)))
    await client.wait(last.id)
    return [1000 * (started - began) for started, began in zip(board, sent, strict=True)]


async def hold_a_lease(channel, token, number):
    """An idle node. It ends only if the scheduler takes it for lost."""
    call = NodeServiceStub(channel).Connect(metadata=bearer(token))
    offer = NodeOffer(id=f"node-{number}", slots=4, executors=[ExecutorOffer(name="agent")])
    await call.write(ConnectRequest(register=Register(protocol_version=1, offer=offer), claim=4))
    interval = seconds((await call.read()).registered.heartbeat_interval)
    await asyncio.sleep(random.uniform(0, interval))
    for beat in itertools.count(1):
        await call.write(ConnectRequest(heartbeat=Heartbeat(number=beat)))
        await call.read()
        await asyncio.sleep(interval)


async def many_nodes(yard, client, board, scale):
    count, second = 5000 // scale, free_address()
    yard.start_gateway(gateway_listen=second, http_listen="off")
    nodes = []
    async with AsyncExitStack() as stack:
        for first in range(0, count, NODES_ON_A_CHANNEL):
            address = (yard.address, second)[first // NODES_ON_A_CHANNEL % 2]
            channel = await stack.enter_async_context(open_channel(address, Home(yard.home)))
            for number in range(first, first + NODES_ON_A_CHANNEL):
                nodes.append(asyncio.create_task(hold_a_lease(channel, yard.node_token, number)))
                stack.callback(nodes[-1].cancel)
            await asyncio.sleep(0.05)

        async def all_online():
            return (await client.status()).nodes_online > count

        await eventually(all_online, "the nodes to register")
        times = await dispatch_times(client, board)
        yield Figure(f"Leases lost among {count:,} nodes", sum(node.done() for node in nodes), at_most=0)
        yield Figure("Dispatch among them, p99", percentile(times, 99), "ms", at_most=50)


async def log_flood(yard, client, board, scale):
    count, lines = 1000 // scale, LINES_A_SECOND * (len(board) // PROBES_A_SECOND + 3)
    yard.start_node(TALKER.format(count))
    tasks = await client.submit_many([TaskSpec(executor="talk", prompt=str(lines))] * count)
    times = await dispatch_times(client, board)
    lost = 0
    for task in tasks:
        text = "".join([entry.text async for entry in client.logs(task.id, follow=True)])
        lost += len(set(range(lines)) - {int(line[:6]) for line in text.splitlines()})
    yield Figure(
        f"Lines lost of {count:,} tasks at 20 a second", lost, at_most=0, note=f"of {count * lines:,}"
    )
    yield Figure("Dispatch beside them, p99", percentile(times, 99), "ms", at_most=50)


async def idle(yard, client, board, scale):
    await asyncio.sleep(6)  # The gateway loads its HTTP side a little after it starts.
    period, before = 20 / scale, [cpu_seconds(each.pid) for each in yard.services]
    await asyncio.sleep(period)
    for name, service, used in zip(("scheduler", "gateway", "node"), yard.services, before, strict=True):
        yield Figure(f"Idle {name}, CPU", 100 * (cpu_seconds(service.pid) - used) / period, "%", at_most=1)
        yield Figure(f"Idle {name}, memory", memory_mb(service.pid), "MB", at_most=120)


async def run(options):
    scale = 10 if options.quick else 1
    for scenario in (idle, many_nodes, log_flood):
        with Yard(options.folder / scenario.__name__) as yard:
            board = new_board(yard.folder / "board", 400 // scale)
            yard.start().start_node(PROBE, env={VARIABLE: str(yard.folder / "board")})
            async with yard.client() as client:
                async for figure in scenario(yard, client, board, scale):
                    yield figure
