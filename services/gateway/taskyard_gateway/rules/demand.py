"""DemandService."""

from taskyard._support.limits import KIB
from taskyard.v1.demand_service_pb2 import GetDemandRequest
from taskyard_gateway import fields
from taskyard_gateway.grants import NODE, READ
from taskyard_gateway.rule import Admission, Via, rule

_MOST = 256


def _pool(request: GetDemandRequest, admission: Admission) -> None:
    fields.names("executors", request.executors, _MOST)
    fields.names("capabilities", request.capabilities, _MOST)
    fields.names("repos", request.repos, _MOST, KIB)


rule(GetDemandRequest, READ, NODE, via=Via.LEADER, check=_pool)
