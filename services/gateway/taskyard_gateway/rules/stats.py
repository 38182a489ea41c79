"""StatsService."""

from taskyard.errors import invalid
from taskyard.v1 import stats_service_pb2 as api
from taskyard_gateway.access.grants import READ
from taskyard_gateway.rules.rule import Admission, Via, rule
from taskyard_gateway.validation import fields


def _stats(request: api.GetStatsRequest, admission: Admission) -> None:
    request.resolution = request.resolution or api.RESOLUTION_HOUR
    fields.between("range", request.range, 0, max(api.CalendarRange.values()))
    if request.range and (request.periods or request.resolution == api.RESOLUTION_MINUTE):
        raise invalid("A range comes in as many hours or days as it has: leave out periods and minutes")
    request.periods, request.time_zone = request.periods or 24, request.time_zone.strip()
    fields.line("time_zone", request.time_zone)
    fields.between("resolution", request.resolution, 1, max(api.Resolution.values()))
    fields.between("periods", request.periods, 1, 366)
    if (
        request.resolution == api.RESOLUTION_DAY
        and request.time_zone not in ("", "UTC")
        and request.periods > 30
    ):
        raise invalid("Only the latest 30 days can be read in a time zone: ask for fewer, or leave it out")


RULES = [
    rule(api.GetStatsRequest, READ, via=Via.LEADER, check=_stats),
]
