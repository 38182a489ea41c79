"""What nodes offer a submitter."""

from collections.abc import Iterable

from taskyard.v1.fleet_service_pb2 import Node
from taskyard_common.pipelines import OWN_PREFIX

MAX_REPOSITORIES = 50
MAX_PREFETCH = 2048
MAX_BRANCHES = 100


def executors_of(node: Node) -> list[str]:
    return [each.name for each in node.offer.executors if not each.name.startswith(OWN_PREFIX)]


def online_executors(nodes: Iterable[Node]) -> list[str]:
    return sorted({name for node in nodes if node.online for name in executors_of(node)})
