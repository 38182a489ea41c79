"""DemandService."""

from taskyard._support.limits import KIB
from taskyard.v1.demand_service_pb2 import GetDemandRequest
from taskyard_gateway.access.grants import NODE, READ
from taskyard_gateway.rules.rule import Admission, Via, rule
from taskyard_gateway.validation import fields

_MOST = 256


def _pool(request: GetDemandRequest, admission: Admission) -> None:
    fields.names("executors", request.executors, _MOST)
    fields.names("capabilities", request.capabilities, _MOST)
    fields.names("repos", request.repos, _MOST, KIB)


RULES = [
    rule(GetDemandRequest, READ, NODE, via=Via.LEADER, check=_pool),
]
