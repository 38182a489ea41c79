"""The calls, deadlines and hooks of leases, and what says why tasks wait."""

from taskyard.v1 import demand_service_pb2, fleet_service_pb2, task_service_pb2
from taskyard_scheduler.core.dispatch import demand, explain, leases, status
from taskyard_scheduler.core.shared.feature import Feature

FEATURE = Feature(
    commands={
        demand_service_pb2.GetDemandRequest: demand.get_demand,
        task_service_pb2.ExplainTaskRequest: explain.explain,
        fleet_service_pb2.GetStatusRequest: status.status,
        fleet_service_pb2.RemoveNodeRequest: leases.remove,
    },
    deadlines={
        "lease": leases.expire,
        "forget": leases.forget,
    },
)
