"""Turns on the node's metrics and traces, if they are wanted."""

from taskyard_common.service.telemetry import metrics_address, start_tracer
from taskyard_common.settings import ServiceHome
from taskyard_node.attempts.resources import NodeResources
from taskyard_node.daemon.node import Node


def observe(home: ServiceHome, resources: NodeResources, node: Node) -> None:
    if address := metrics_address(home, "node"):
        from taskyard_node.daemon.metrics import serve

        serve(address, home, resources)
    if tracer := start_tracer("node"):
        from taskyard_node.daemon.tracing import RunSpans

        node.listeners.append(RunSpans(tracer, resources).receive)
