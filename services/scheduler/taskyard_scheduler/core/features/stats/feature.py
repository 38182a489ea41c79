"""The calls, deadlines and hooks of statistics."""

from taskyard.v1 import stats_service_pb2
from taskyard_scheduler.core.features.stats import counting, parts, payoffs, reading
from taskyard_scheduler.core.shared.feature import Feature

FEATURE = Feature(
    commands={
        stats_service_pb2.GetStatsRequest: reading.get_stats,
    },
    deadlines={
        "counted_parts": parts.forget,
    },
    on_restore=[counting.restore_usage],
    on_events=[counting.count_events],
    on_merged=[payoffs.count_merge],
)
