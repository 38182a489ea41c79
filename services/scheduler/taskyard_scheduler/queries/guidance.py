"""A project's instructions and skills, for the node that runs one of its tasks."""

from taskyard.v1 import guidance_service_pb2 as api
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.features.guidance import GUIDANCE
from taskyard_scheduler.core.shared.reads import StoreRead
from taskyard_scheduler.queries.attempts import running_attempt
from taskyard_scheduler.replica import Replica
from taskyard_scheduler.store.loading import answer


async def fetch_guidance(
    replica: Replica, request: api.FetchGuidanceRequest, caller: Caller
) -> api.FetchGuidanceResponse:
    summary = await running_attempt(replica, request.task_id, request.attempt_token, caller)
    key = GUIDANCE.name, summary.project
    found = await answer(replica.store, StoreRead(documents=[key]))
    return api.FetchGuidanceResponse(guidance=api.Guidance.FromString(found.documents.get(key, b"")))
