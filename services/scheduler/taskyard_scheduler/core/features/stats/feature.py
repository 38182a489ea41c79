"""The calls, deadlines and hooks of statistics."""

from taskyard.v1 import stats_service_pb2
from taskyard_scheduler.core.features.stats import counting
from taskyard_scheduler.core.shared.feature import Feature

FEATURE = Feature(
    commands={
        stats_service_pb2.GetStatsRequest: counting.get_stats,
    },
    on_restore=[counting.restore_usage],
    on_events=[counting.count_events],
)
