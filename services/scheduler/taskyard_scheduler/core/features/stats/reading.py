"""Answering GetStats, in the caller's time zone."""

from datetime import datetime, time, timedelta

from taskyard._support.times import timestamp
from taskyard.v1 import stats_service_pb2 as api
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.features.stats import payoffs
from taskyard_scheduler.core.features.stats.payoffs import PAYOFFS
from taskyard_scheduler.core.features.stats.periods import PERIODS
from taskyard_scheduler.core.features.stats.series import HOUR, MINUTE
from taskyard_scheduler.core.model.project import DAY
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared.reads import Reading
from taskyard_scheduler.core.shared.zones import zone_named

_LENGTHS = {api.RESOLUTION_MINUTE: MINUTE, api.RESOLUTION_HOUR: HOUR, api.RESOLUTION_DAY: DAY}


def _starts(request: api.GetStatsRequest, now: int) -> list[int]:
    length, local = _LENGTHS[request.resolution], datetime.fromtimestamp(now, zone_named(request.time_zone))

    def midnight(days_ago: int) -> int:
        return int(datetime.combine(local.date() - timedelta(days_ago), time(), local.tzinfo).timestamp())

    days = {api.CALENDAR_RANGE_TODAY: 1, api.CALENDAR_RANGE_THIS_WEEK: local.isoweekday()}.get(request.range)
    if length == DAY:
        return [midnight(ago) for ago in reversed(range(days or request.periods))]
    if days:
        return list(range(midnight(days - 1), now + 1, length))
    last = now - (local.minute * MINUTE + local.second) % length
    return [last - ago * length for ago in reversed(range(request.periods))]


def get_stats(state: State, request: api.GetStatsRequest, caller: Caller) -> Reading[api.GetStatsResponse]:
    project, starts = state.project(request.project).name, _starts(request, int(state.now))
    response = api.GetStatsResponse(total=api.Period(start=timestamp(starts[0])))
    response.period_length.seconds = _LENGTHS[request.resolution]
    found = yield from PERIODS.read(state, project, starts)
    for start, parts in zip(starts, found, strict=True):
        period = response.periods.add(start=timestamp(start))
        for part in parts:
            PERIODS.add(period, part)
        PERIODS.add(response.total, period)
    (whole,) = yield from PAYOFFS.read(state, project, starts[:1])
    response.payoffs.CopyFrom(payoffs.summarise(whole, starts[0]))
    return response
