"""Listing what needs the caller."""

from collections.abc import Iterable

from sqlalchemy import select

from taskyard._support.limits import MAX_PAGE_SIZE, MAX_RESPONSE_BYTES
from taskyard.v1 import review_service_pb2 as api
from taskyard.v1.access_service_pb2 import PRINCIPAL_KIND_PERSON, Principal
from taskyard.v1.project_service_pb2 import Project
from taskyard.v1.task_pb2 import CHECK_VERDICT_CHECKS_CHANGED, Task
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.features.access.principals import PRINCIPALS
from taskyard_scheduler.core.model.state import PROJECTS
from taskyard_scheduler.core.shared.paging import count_within, cursor, page_size
from taskyard_scheduler.queries.tasks import explained
from taskyard_scheduler.replica import Replica
from taskyard_scheduler.store import inbox
from taskyard_scheduler.store import tasks as stored
from taskyard_scheduler.store.base import Store
from taskyard_scheduler.store.schema import documents

# A page token is a sequence number, or zero for the newest, and then one digit for the part.
_ASKING, _HELD, _UNMERGED = range(3)
# The makers of tasks whose questions are shown on the task that they serve.
_SHOWN_ELSEWHERE = ("pipeline ", "delivery ", "best-of ")


async def list_inbox(
    replica: Replica, request: api.ListInboxRequest, caller: Caller
) -> api.ListInboxResponse:
    size = page_size(request, 50)
    start, first_part = divmod(cursor(request.page_token) or 0, 10)
    found: list[tuple[int, api.InboxItem]] = []  # Each with the token of what comes after it.
    resume = 0
    for part in range(first_part, _UNMERGED + 1):
        before = start or None if part == first_part else None
        owners, has_more = await _owners(replica.store, request, caller, part, before, size + 1 - len(found))
        rows = await stored.read_briefs(replica.store, list(owners)) if owners else []
        tasks = dict(zip((row.seq for row in rows), explained(replica, rows, brief=True), strict=True))
        items = await _items(replica.store, request, caller, part, tasks, owners)
        found += [(seq * 10 + part, item) for seq, item in items.items()]
        if rows and (has_more or len(rows) < len(owners)):
            resume = rows[-1].seq * 10 + part
        if resume or len(found) > size:
            break
    count = count_within((item.ByteSize() for _, item in found[:size]), MAX_RESPONSE_BYTES)
    if count < len(found):
        resume = found[count - 1][0]
    return api.ListInboxResponse(
        items=[item for _, item in found[:count]], next_page_token=str(resume) if resume else ""
    )


async def _owners(
    store: Store, request: api.ListInboxRequest, caller: Caller, part: int, before: int | None, size: int
) -> tuple[dict[int, str], bool]:
    """The next tasks of a part, with the owners that its index knows; and whether it may have more."""
    if part == _ASKING:  # Whose they are shows only once they are read.
        size = max(size, MAX_PAGE_SIZE // 4)
        owners = dict.fromkeys(await inbox.asking(store, request.project, before, size), "")
    elif part == _HELD:
        wanted = request.everyone or caller.may_approve
        owners = dict.fromkeys(await inbox.held(store, request.project, before, size) if wanted else (), "")
    else:
        shared = [True, False] if request.everyone else [True] if caller.may_approve else []
        owners = await inbox.unmerged_work(store, request.project, caller.actor, shared, before, size)
    return owners, len(owners) == size


async def _items(
    store: Store,
    request: api.ListInboxRequest,
    caller: Caller,
    part: int,
    tasks: dict[int, Task],
    owners: dict[int, str],
) -> dict[int, api.InboxItem]:
    if part == _ASKING:
        return await _asked(store, request, caller, tasks)
    return {
        seq: api.InboxItem(reason=_reason(part, task), task=task, owner=owners[seq] or task.created_by)
        for seq, task in tasks.items()
    }


def _reason(part: int, task: Task) -> api.InboxReason.ValueType:
    if part == _HELD:
        return api.INBOX_REASON_APPROVAL
    is_changed = task.result.receipt.verdict == CHECK_VERDICT_CHECKS_CHANGED
    return api.INBOX_REASON_CHECKS_CHANGED if is_changed else api.INBOX_REASON_UNMERGED


async def _asked(
    store: Store, request: api.ListInboxRequest, caller: Caller, tasks: dict[int, Task]
) -> dict[int, api.InboxItem]:
    tasks = {seq: task for seq, task in tasks.items() if not task.created_by.startswith(_SHOWN_ELSEWHERE)}
    if not tasks:
        return {}
    people = await _people(store, request.project, {task.created_by for task in tasks.values()})
    items = {}
    for seq, task in tasks.items():
        owner, asks = task.created_by, task.HasField("question")
        needs_approver = asks and (task.question.needs_approver or task.decision.approved)
        if caller.may_approve:
            is_wanted = owner == caller.actor or owner not in people or needs_approver
        else:
            is_wanted = owner == caller.actor and not needs_approver
        if is_wanted or request.everyone:
            reason = api.INBOX_REASON_QUESTION if asks else api.INBOX_REASON_PICK
            items[seq] = api.InboxItem(reason=reason, task=task, owner=owner)
    return items


async def _people(store: Store, project: str, names: Iterable[str]) -> set[str]:
    """From the store, since a standby has no state."""
    bodies = select(documents.c.body)
    body = await store.value(bodies.where(documents.c.kind == PROJECTS.name, documents.c.key == project))
    keys = [f"{Project.FromString(body).workspace}/{name}" for name in names]
    rows = await store.rows(bodies.where(documents.c.kind == PRINCIPALS.name, documents.c.key.in_(keys)))
    found = (Principal.FromString(row.body) for row in rows)
    return {each.name for each in found if each.kind == PRINCIPAL_KIND_PERSON}
