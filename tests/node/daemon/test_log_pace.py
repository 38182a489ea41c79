import asyncio
import time
from types import SimpleNamespace

from taskyard.v1.log_pb2 import LogEntry
from taskyard.v1.node_service_pb2 import AppendLogsResponse, Assignment
from taskyard_node.connection.logs import LogShipper


async def test_output_that_comes_line_by_line_shares_its_commits():
    batches = []

    async def append(batch, **_):
        batches.append([entry.text for chunk in batch.chunks for entry in chunk.entries])
        return AppendLogsResponse()

    gateway = SimpleNamespace(nodes=SimpleNamespace(AppendLogs=append), metadata=())
    shipper, lines = LogShipper(SimpleNamespace(call=lambda rpc: rpc(gateway))), [*map(str, range(300))]
    shipping, began = asyncio.create_task(shipper.run()), time.monotonic()
    for index, line in enumerate(lines):
        last = shipper.add(Assignment(), index, LogEntry(text=line), 100)
        await asyncio.sleep(0.001)
    await shipper.shipped(last)
    shipping.cancel()
    assert [line for batch in batches for line in batch] == lines
    assert len(batches) <= 25 + 20 * (time.monotonic() - began)
