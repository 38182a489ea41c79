"""Proving that a node holds an attempt, and what it may read with that."""

import hmac
from typing import Any

from taskyard.errors import failed_precondition
from taskyard.v1 import node_service_pb2 as api
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.model.record import CANCELLED, PROCESSING
from taskyard_scheduler.core.shared.paging import cursor
from taskyard_scheduler.replica import Replica
from taskyard_scheduler.store.tasks import read_dependencies, summaries


def is_latest(summary: Any, token: str, caller: Caller) -> bool:
    """Whether the token is that of the task's latest run, and the caller serves its project."""
    if summary is None or not token or (caller.projects and summary.project not in caller.projects):
        return False
    return hmac.compare_digest(summary.token.encode(), token.encode())


async def running_attempt(
    replica: Replica, task_id: str, token: str, caller: Caller, *, or_cancelled: bool = False
) -> Any:
    summary = (await summaries(replica.store, [task_id])).get(task_id)
    statuses = (PROCESSING, CANCELLED) if or_cancelled else (PROCESSING,)
    if summary is None or summary.status not in statuses or not is_latest(summary, token, caller):
        raise failed_precondition("That attempt has ended or been superseded: stop it")
    return summary


async def list_dependencies(
    replica: Replica, request: api.ListDependenciesRequest, caller: Caller
) -> api.ListDependenciesResponse:
    summary = await running_attempt(replica, request.task_id, request.attempt_token, caller)
    first = min(cursor(request.page_token) or 0, 2**30)
    return (await read_dependencies(replica.store, [summary.seq], first))[summary.seq]
