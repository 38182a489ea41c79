"""Moving finished work onto a branch as it is now."""

from taskyard.errors import failed_precondition, invalid, quoted
from taskyard.v1 import pipeline_service_pb2 as api
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_common.landing import default_onto, is_rebase
from taskyard_common.models import hand_to
from taskyard_scheduler.core.features.landing import rebases
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared import reads
from taskyard_scheduler.core.shared.feature import WithTask
from taskyard_scheduler.core.shared.reads import Reading, StoreRead
from taskyard_scheduler.core.tasks import backlog, follow_ups, lines, readiness, spec_edits

_WITHOUT_WORKDIR = {"echo", "openai", "python", "webhook"}


def rebase(state: State, request: api.RebaseTaskRequest, caller: Caller) -> Reading[WithTask]:
    yield StoreRead(after_commit=True)
    task = yield from reads.find_task(state, request.project, request.id)
    made_by = (yield from spec_edits.load_specs([task]))[0]
    if not made_by.repo:
        raise failed_precondition(f"Task {task.short_id} has no repository, and so no commit to rebase")
    holder, spec, conversation = yield from rebases.origin_of(state, task, made_by)
    if not (onto := request.onto or request.commit_sha or default_onto(made_by, task.noted.task.checkpoint)):
        raise invalid(f"Task {task.short_id} was not submitted from a branch: name one with --onto")
    newest, _ = yield from follow_ups.newest(state, task)
    latest = (yield from spec_edits.load_specs([newest]))[0]
    is_behind = newest is not task and not (is_rebase(latest) and latest.rebase.task_id == task.id)
    _require_workdir(state, request.executor)
    backlog.require_room(state, task.project, 1)
    rebases.aim(spec, onto, request.commit_sha or onto)
    if request.commit_sha:
        spec.source.CopyFrom(request.source)
    if request.HasField("git"):
        if spec.git.author.name:
            request.git.author.CopyFrom(spec.git.author)
        spec.git.CopyFrom(request.git)
    elif request.onto:  # Only a clone can tell whether that is a branch.
        spec.git.ClearField("branch")
    if request.executor:
        hand_to(spec, request.executor, spec)
        del spec.fallback_executors[:]
    spec.approval = readiness.needs_approval(task) and not caller.may_approve
    made = rebases.create(state, task.project, spec, (holder.seq, holder.id), conversation, caller.actor)
    lines.carry_on(state, made, [task])
    # So that an amendment, or a pipeline's pull request, goes on from the rebased work.
    if (spec.follows or task.noted.task.HasField("pull_request")) and not is_behind:
        follow_ups.inherit(state, made, task)
        made.edit_notes().task.checkpoint.CopyFrom(conversation)
    return WithTask(api.RebaseTaskResponse(newer_follow_up=newest.id if is_behind else ""), made.seq)


def _require_workdir(state: State, executor: str) -> None:
    offers = (each for node in state.nodes.values() for each in node.stored.node.offer.executors)
    if (kinds := {each.kind for each in offers if each.name == executor}) and kinds <= _WITHOUT_WORKDIR:
        raise invalid(f"The executor {quoted(executor)} has no workdir: name a coding agent")
