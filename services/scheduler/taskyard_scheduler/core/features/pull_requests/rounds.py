"""The tasks with which a bridge answers what happens on a pull request."""

from copy import copy

from taskyard.errors import invalid
from taskyard.v1.pull_request_service_pb2 import PullRequestFollowUp
from taskyard.v1.task_pb2 import Checkpoint, TaskSpec
from taskyard_common.internal.v1.pull_requests_pb2 import StoredPullRequest
from taskyard_common.models import hand_to
from taskyard_scheduler.core.features.landing import rebases
from taskyard_scheduler.core.features.landing.deliveries import as_of_now
from taskyard_scheduler.core.model.record import TaskRecord
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared import reads
from taskyard_scheduler.core.shared.reads import Reading
from taskyard_scheduler.core.tasks import backlog, follow_ups, lifecycle, readiness, spec_edits


def start(
    state: State, stored: StoredPullRequest, asked: PullRequestFollowUp, actor: str
) -> Reading[TaskRecord]:
    if all(each.id != asked.task_id for each in stored.record.tasks):
        raise invalid("The follow-up's task is not one of the pull request's: name one of those")
    followed = yield from reads.find_task(state, stored.project, asked.task_id)
    made_by = (yield from spec_edits.load_specs([followed]))[0]
    holder, spec, conversation = yield from rebases.origin_of(state, followed, made_by)
    backlog.require_room(state, followed.project, 1)
    uncapped = copy(spec.budget)
    _fit(spec, stored, asked)
    if asked.prompt:
        _aim(spec, followed, asked)
        task = lifecycle.create(state, followed.project, spec, actor)
        # It starts from the branch as it is, with whatever people have pushed there.
        conversation.MergeFrom(
            Checkpoint(
                commit_sha=asked.head_sha,
                start_sha=asked.base_sha,
                bundle_artifact_id=asked.bundle_artifact_id,
            )
        )
    else:
        rebases.aim(spec, asked.onto, asked.onto_sha)
        _take_source(spec, asked)
        task = rebases.create(state, followed.project, spec, (holder.seq, holder.id), conversation, actor)
    follow_ups.inherit(state, task, followed)
    task.edit_notes().task.checkpoint.CopyFrom(conversation)
    task.edit_notes().uncapped_budget.CopyFrom(uncapped)
    readiness.admit(state, task)
    return task


def _fit(spec: TaskSpec, stored: StoredPullRequest, asked: PullRequestFollowUp) -> None:
    spec.approval = stored.needs_approval or bool(asked.approval_reason)
    spec.approval_reason = asked.approval_reason
    spec.git.branch = stored.record.pull_request.into
    spec.uncommitted = False
    spec.budget.cost_usd = min(filter(None, (spec.budget.cost_usd, asked.max_cost_usd)), default=0)
    if asked.executor and asked.executor != spec.executor:
        hand_to(spec, asked.executor, spec)
        del spec.fallback_executors[:]


def _aim(spec: TaskSpec, followed: TaskRecord, asked: PullRequestFollowUp) -> None:
    spec.ClearField("rebase")
    spec.prompt, spec.follows, spec.automatic = asked.prompt, followed.id, True
    spec.ref = asked.onto_sha or asked.head_sha
    spec.git.CopyFrom(as_of_now(spec.git))
    if asked.onto_sha:
        spec.git.joins = followed.id
    _take_source(spec, asked)


def _take_source(spec: TaskSpec, asked: PullRequestFollowUp) -> None:
    if asked.bundle_artifact_id or spec.HasField("source"):
        spec.source.bundle_artifact_id = asked.bundle_artifact_id
