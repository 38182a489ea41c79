"""The calls, deadlines and hooks of nodes and accounts."""

from taskyard.v1 import fleet_service_pb2
from taskyard_scheduler.core.fleet import commands, quotas, repositories
from taskyard_scheduler.core.shared.feature import Feature

FEATURE = Feature(
    commands={
        fleet_service_pb2.ListNodesRequest: commands.list_nodes,
        fleet_service_pb2.ListRepositoriesRequest: repositories.list_repositories,
        fleet_service_pb2.SetNodeModeRequest: commands.set_node_mode,
        fleet_service_pb2.UpdateAccountRequest: commands.update_account,
    },
    deadlines={
        "login": quotas.unpark_logins,
    },
    on_restore=[quotas.restore_parking],
)
