"""Finding the tasks that pass a filter. Each query walks an index in order until its page is full."""

import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Select, and_, exists, false, func, not_, or_, select, true, union_all

from taskyard._support.times import seconds
from taskyard.v1.task_pb2 import FAILURE_CODE_DEPENDENCY_FAILED, FAILURE_CODE_NEEDS_INPUT
from taskyard.v1.task_service_pb2 import TaskFilter
from taskyard_common.internal.v1.stored_pb2 import SchedulingFields
from taskyard_common.landing import PREVIEW_EXECUTOR
from taskyard_common.pipelines import KIND_LABEL, PIPELINE_EXECUTOR, PIPELINE_LABEL
from taskyard_scheduler.core.model import phases
from taskyard_scheduler.core.model.record import COMPLETED, FAILED, PENDING, PROCESSING, Status
from taskyard_scheduler.core.tasks.briefs import searchable
from taskyard_scheduler.store.base import Store
from taskyard_scheduler.store.functions import Position
from taskyard_scheduler.store.schema import dependencies, labels, specs, tasks

_edge, _dependency = dependencies.alias("edge"), tasks.alias("dependency")
HAS_UNMET_DEPENDENCY = (
    exists()
    .where(_edge.c.task_seq == tasks.c.seq, _dependency.c.seq == _edge.c.dependency_seq)
    .where(_dependency.c.status + 0 != COMPLETED)
    .correlate(tasks)
)
_HAS_QUESTION = tasks.c.failure_code == FAILURE_CODE_NEEDS_INPUT


class _Group(NamedTuple):
    """Tasks with one status, and for pending ones perhaps only those in one phase."""

    status: Status
    conditions: Sequence[ColumnElement[bool]] = ()
    wait: phases.Wait | None = None

    @property
    def test(self) -> ColumnElement[bool]:
        # Adding zero keeps the planner off the status index.
        return and_(tasks.c.status + 0 == self.status, *self.conditions)


async def matching(
    store: Store,
    project: str,
    wanted: TaskFilter,
    nodes: Sequence[str],
    beyond: int | None,
    size: int,
    newest: bool,
    now: float | None = None,
    previews: bool = True,
) -> list[int]:
    """The next tasks that pass a filter, by sequence number. `nodes` are the ids that its node may mean."""
    groups = list(_groups(wanted, time.time() if now is None else now))
    if not groups:
        return []
    if wanted.labels or wanted.awaiting_approval:
        # The index of a label or of held tasks is nearly always the shorter way.
        walk = _with_labels(project, sorted(wanted.labels.items())) if wanted.labels else select(tasks.c.seq)
        walks = [walk.where(or_(false(), *(group.test for group in groups)))]
    else:
        # One walk of the status index for each status spares every write a second index.
        walks = [_walk(project, group) for group in groups]
    conditions, pages = _conditions(wanted, nodes), []
    if not previews:
        conditions.append(tasks.c.executor != PREVIEW_EXECUTOR)
    for walk in walks:
        seq = walk.selected_columns[0]
        page = walk.where(tasks.c.project == project, *conditions)
        if beyond is not None:
            page = page.where(seq < beyond if newest else seq > beyond)
        pages.append(select(page.order_by(seq.desc() if newest else seq).limit(size).subquery()))
    return sorted((row[0] for row in await store.rows(union_all(*pages))), reverse=newest)[:size]


def _groups(wanted: TaskFilter, now: float) -> Iterator[_Group]:
    for status, phase in phases.PHASE_OF_STATUS.items():
        if (wanted.statuses and status not in wanted.statuses) or (wanted.dead_letter and status != FAILED):
            continue
        if status == PENDING and wanted.phases:
            yield from _pending_groups(wanted.phases, now)
        elif status == PROCESSING and wanted.phases:
            parts = ((phases.QUESTION.phase, _HAS_QUESTION), (phase, not_(_HAS_QUESTION)))
            yield from (_Group(status, [test]) for part, test in parts if part in wanted.phases)
        elif not wanted.phases or phase in wanted.phases:
            yield _Group(status)


def _pending_groups(wanted: Sequence[phases.Phase], now: float) -> Iterator[_Group]:
    facts = phases.Facts(
        held=tasks.c.held == true(),
        is_pipeline=tasks.c.executor == PIPELINE_EXECUTOR,
        has_unmet_dependency=HAS_UNMET_DEPENDENCY,
        is_early=tasks.c.wake_at > now,
        runs=tasks.c.runs,
        has_question=_HAS_QUESTION,
        executor=tasks.c.executor,
    )
    none_before: list[ColumnElement[bool]] = []
    for wait in phases.WAITS:
        if wait.phase in wanted:
            yield _Group(PENDING, [wait.applies(facts), *none_before], wait)
        none_before.append(not_(wait.applies(facts)))
    if phases.PHASE_OF_STATUS[PENDING] in wanted:
        yield _Group(PENDING, none_before)


def _walk(project: str, group: _Group) -> Select[Any]:
    """Where another index finds a phase's tasks, it spares a walk through the whole queue."""
    match group.wait:
        case phases.APPROVAL:
            return select(tasks.c.seq).where(group.test)
        case phases.STEPS:
            walk = _with_labels(project, [(KIND_LABEL, "pipeline")])
        case phases.DEPENDENCY:
            owner = dependencies.c.task_seq
            walk = select(owner).join(tasks, tasks.c.seq == owner).where(dependencies.c.place == 0)
        case _:
            return select(tasks.c.seq).where(tasks.c.status == group.status, *group.conditions)
    # Those indexes also hold finished tasks, most of which are older than any that is pending.
    pending = tasks.alias()
    oldest = select(func.min(pending.c.seq)).where(pending.c.status == PENDING, pending.c.project == project)
    return walk.where(walk.selected_columns[0] >= oldest.scalar_subquery(), group.test)


def _with_labels(project: str, pairs: Sequence[tuple[str, str]]) -> Select[Any]:
    walk = select(labels.c.task_seq).join(tasks, tasks.c.seq == labels.c.task_seq)
    walk = walk.where(*_labelled(labels, project, *pairs[0]))
    for pair in pairs[1:]:
        other = labels.alias()
        walk = walk.where(exists().where(other.c.task_seq == tasks.c.seq, *_labelled(other, project, *pair)))
    return walk


def _labelled(table: Any, project: Any, key: str, value: Any) -> list[ColumnElement[bool]]:
    return [table.c.project == project, table.c.key == key, table.c.value == value]


def _ran(table: Any, wanted: TaskFilter, nodes: Sequence[str]) -> ColumnElement[bool]:
    return and_(
        table.c.executor == wanted.executor if wanted.executor else true(),
        table.c.node_id.in_(nodes) if wanted.node else true(),
    )


def _had_step(table: Any, wanted: TaskFilter, nodes: Sequence[str]) -> ColumnElement[bool]:
    """A pipeline's own task runs nowhere, so it matches by its steps. It has their label too."""
    label, step = labels.alias(), tasks.alias()
    member = _labelled(label, table.c.project, PIPELINE_LABEL, table.c.id)
    return exists().where(*member, step.c.seq == label.c.task_seq, _ran(step, wanted, nodes)).correlate(table)


def _conditions(wanted: TaskFilter, nodes: Sequence[str]) -> list[ColumnElement[bool]]:
    conditions = []
    ran = _ran if wanted.labels.get(KIND_LABEL) != "pipeline" else _had_step
    if wanted.executor or wanted.node:
        conditions.append(ran(tasks, wanted, nodes))
    if wanted.participant:  # The encoded field, with its tag and length, is no valid text of another.
        field = SchedulingFields(participant_id=wanted.participant).SerializeToString()
        conditions.append(Position(tasks.c.terms, field) > 0)
    if wanted.created_by:
        conditions.append(tasks.c.created_by == wanted.created_by)
    if wanted.HasField("created_after"):
        conditions.append(tasks.c.created_at >= seconds(wanted.created_after))
    if wanted.HasField("created_before"):
        conditions.append(tasks.c.created_at < seconds(wanted.created_before))
    if wanted.awaiting_approval:
        conditions.append(tasks.c.held == true())
    if wanted.dead_letter:
        conditions.append(tasks.c.failure_code != FAILURE_CODE_DEPENDENCY_FAILED)
    if text := searchable(wanted.search):
        titled = exists().where(specs.c.seq == tasks.c.seq, specs.c.title.contains(text, autoescape=True))
        conditions.append(or_(tasks.c.id.startswith(text, autoescape=True), titled))
    return conditions
