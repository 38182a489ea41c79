"""Putting a completed task's commit in the merge queue."""

from taskyard.errors import failed_precondition, invalid
from taskyard.v1 import pipeline_service_pb2 as api
from taskyard.v1.task_pb2 import Result
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_common.internal.v1.pipelines_pb2 import StepOutput
from taskyard_common.landing import changed_check_files, changed_checks_reason, default_branch
from taskyard_scheduler.core.features.landing import inherited_checks, previews, rebases, resolving
from taskyard_scheduler.core.features.landing.deliveries import (
    delivery_of,
    keep_to_machine,
    note_start,
    preview_of,
    require_place,
)
from taskyard_scheduler.core.features.review import merged
from taskyard_scheduler.core.model.record import COMPLETED, status_name
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared import reads
from taskyard_scheduler.core.shared.feature import WithTask
from taskyard_scheduler.core.shared.reads import Reading, StoreRead
from taskyard_scheduler.core.tasks import allowed_hosts, backlog, follow_ups, lines, spec_edits
from taskyard_scheduler.core.tasks.lifecycle import create_step


def merge(state: State, request: api.MergeTaskRequest, caller: Caller) -> Reading[WithTask]:
    """The node checks that request.commit_sha is the task's commit, so the scheduler does not."""
    yield StoreRead(after_commit=True)
    task = yield from reads.find_task(state, request.project, request.id)
    if task.status != COMPLETED:
        status = status_name(task.status)
        raise failed_precondition(f"Task {task.short_id} is {status}: only a completed task can be merged")
    made_by = (yield from spec_edits.load_specs([task]))[0]
    if not made_by.repo:
        raise failed_precondition(f"Task {task.short_id} has no repository, and so no commit to merge")
    if not (into := request.into or default_branch(made_by, task.noted.task.checkpoint)):
        raise invalid(f"Task {task.short_id} was not submitted from a branch: name one with --into")
    name = task.short_id
    remedy = f"open a pull request with `taskyard pr {name}`, or merge by hand after `taskyard fetch {name}`"
    require_place(state, task.project.name, made_by, remedy)
    result = Result.FromString((yield StoreRead(results=[task.seq])).results[task.seq] or b"")
    receipt = result.receipt
    changed_checks = changed_checks_reason(receipt)
    own = inherited_checks.commands(made_by, receipt)
    earlier = yield from inherited_checks.inherited(state, made_by, receipt)
    made_by.verify[:] = list(dict.fromkeys([*made_by.verify, *earlier.verify, *request.verify]))
    made_by.needs[:] = list(dict.fromkeys([*made_by.needs, *earlier.needs]))
    approval = request.approval or not caller.may_approve or bool(changed_checks)
    spec = delivery_of(made_by, request.commit_sha, into, approval, request.create)
    source = StepOutput(seq=task.seq, task_id=task.id, node_id=task.node_id, machine=result.evidence.machine)
    keep_to_machine(state, task.project.name, spec, source)
    note_start(spec, made_by, task.noted.task.checkpoint, result.line.start_sha)
    if changed_checks:
        spec.approval_reason += f". {changed_checks}"
    if receipt.checks:  # They may have come from taskyard.toml.
        spec.needs[:] = made_by.needs
    origin = None
    if request.dry_run:
        spec = preview_of(spec)
    elif request.resolve:
        origin, spec.step.resolve = (yield from rebases.origin_of(state, task, made_by)), True
        if made_by.verify:  # Naming any check turns off those of taskyard.toml.
            origin.spec.verify[:] = list(dict.fromkeys([*own, *made_by.verify]))
    newest, _ = yield from follow_ups.newest(state, task)
    work = yield from merged.unless_merged(state, task)
    backlog.require_room(state, task.project, 1 + spec.approval)
    delivery = create_step(state, task.project, spec, [source], caller.actor)
    if not request.dry_run:
        lines.carry_on(state, delivery, [task])
        if work:
            delivery.edit_notes().review.lands.CopyFrom(work)
    allowed_hosts.pass_on(state, task, delivery)
    if origin:
        resolving.allow(state, delivery, origin, into)
    if delivery.held:
        landing = delivery.edit_notes().task.checkpoint.landing
        landing.held, landing.check_files[:] = True, changed_check_files(receipt)
        previews.start(state, delivery, spec, source)
    return WithTask(api.MergeTaskResponse(newer_follow_up="" if newest is task else newest.id), delivery.seq)
