"""The node's metrics. All are read at a scrape, so an attempt pays nothing for them."""

import asyncio
import shutil
from collections import Counter
from functools import partial

from prometheus_client.core import Metric

from taskyard.home import Home
from taskyard_common.service.metrics import counter, gauge, serve_metrics
from taskyard_node.attempts.resources import NodeResources


def serve(address: str, home: Home, resources: NodeResources) -> None:
    serve_metrics(address, "node", home, partial(_measure, resources))


async def _measure(resources: NodeResources) -> list[Metric]:
    disk = await asyncio.to_thread(shutil.disk_usage, resources.state.path)
    reports = resources.reports
    # The config bounds this label.
    running = Counter(dict.fromkeys(resources.config.executors, 0))
    running.update(attempt.assignment.executor for attempt in resources.attempts.values())
    return [
        gauge("node_connected", "1 while the node has a stream to the leader.", reports.outbox is not None),
        gauge(
            "node_paused", "1 while it has no lease, and its attempts stand still.", resources.clock.paused
        ),
        gauge("node_slots", "The most attempts that it runs at once.", resources.config.slots),
        gauge("node_running_attempts", "Attempts that take up a slot.", running, "executor"),
        gauge("node_unacknowledged_results", "Results not yet stored.", len(reports.unacknowledged)),
        counter("node_completed_total", "Attempts that it reported as successful.", reports.completed),
        gauge("node_disk_free_bytes", "Free space for its state folder.", disk.free),
        gauge("node_disk_size_bytes", "The size of that file system.", disk.total),
    ]
