"""The calls, deadlines and hooks of pull requests."""

from taskyard.v1 import pull_request_service_pb2 as api
from taskyard_scheduler.core.features.pull_requests import leases, opening, records, updates
from taskyard_scheduler.core.shared.feature import Feature

FEATURE = Feature(
    commands={
        api.OpenPullRequestRequest: opening.open_pull_request,
        api.LeaseBridgeRequest: leases.lease,
        api.ListPullRequestsRequest: updates.list_pull_requests,
        api.UpdatePullRequestRequest: updates.update,
    },
    deadlines={"bridge-lease": leases.expire},
    on_restore=[leases.restore, records.restore],
    check_batch=[records.check_batch],
    on_events=[records.listen],
)
