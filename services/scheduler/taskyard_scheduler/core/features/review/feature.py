"""The calls and hooks of work that waits for review."""

from taskyard.v1.review_service_pb2 import DismissWorkRequest
from taskyard_scheduler.core.features.review import unmerged
from taskyard_scheduler.core.shared.feature import Feature

FEATURE = Feature(commands={DismissWorkRequest: unmerged.dismiss}, on_events=[unmerged.listen])
