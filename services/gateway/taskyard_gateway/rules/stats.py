"""StatsService."""

from taskyard.v1 import stats_service_pb2 as api
from taskyard_gateway.access.grants import READ
from taskyard_gateway.rules.rule import Admission, Via, rule
from taskyard_gateway.validation import fields


def _stats(request: api.GetStatsRequest, admission: Admission) -> None:
    request.resolution = request.resolution or api.RESOLUTION_HOUR
    request.periods = request.periods or 24
    fields.between("resolution", request.resolution, 1, max(api.Resolution.values()))
    fields.between("periods", request.periods, 1, 366)


RULES = [
    rule(api.GetStatsRequest, READ, via=Via.LEADER, check=_stats),
]
