"""Proving that a node holds an attempt, and what it may read with that."""

import hmac
from typing import Any

from taskyard.errors import failed_precondition
from taskyard.v1 import node_service_pb2 as api
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.model.record import PROCESSING
from taskyard_scheduler.core.shared.paging import cursor
from taskyard_scheduler.replica import Replica
from taskyard_scheduler.store.tasks import read_dependencies, summaries


def is_latest(summary: Any, token: str, caller: Caller) -> bool:
    """Whether the token is that of the task's latest run, and the caller serves its project."""
    if summary is None or not token or (caller.projects and summary.project not in caller.projects):
        return False
    return hmac.compare_digest(summary.token.encode(), token.encode())


def _is_parting(replica: Replica, token: str) -> bool:
    """Whether the attempt was cancelled, and is saving its work. Only the leader knows."""
    return replica.state is not None and any(token in node.parting for node in replica.state.nodes.values())


async def running_attempt(
    replica: Replica, task_id: str, token: str, caller: Caller, *, or_parting: bool = False
) -> Any:
    summary = (await summaries(replica.store, [task_id])).get(task_id)
    if (
        summary is None
        or not is_latest(summary, token, caller)
        or not (summary.status == PROCESSING or (or_parting and _is_parting(replica, token)))
    ):
        raise failed_precondition("That attempt has ended or been superseded: stop it")
    return summary


async def list_dependencies(
    replica: Replica, request: api.ListDependenciesRequest, caller: Caller
) -> api.ListDependenciesResponse:
    summary = await running_attempt(replica, request.task_id, request.attempt_token, caller)
    first = min(cursor(request.page_token) or 0, 2**30)
    return (await read_dependencies(replica.store, [summary.seq], first))[summary.seq]
