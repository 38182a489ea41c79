"""Making a pipeline's tasks. Of a model's plan they take only words, and an executor and needs on offer."""

import json
from collections.abc import Sequence

from taskyard._support.times import duration
from taskyard.v1.task_pb2 import STAGE_MERGE, STAGE_PLAN, STAGE_REVIEW, STAGE_WORK, Stage, Step, TaskSpec
from taskyard_common.internal.v1.pipelines_pb2 import Answer, StoredSubtask, Strand
from taskyard_common.pipelines import DEFAULT_STALL_SECONDS, PIPELINE_LABEL
from taskyard_scheduler.core import lifecycle, previews, readiness
from taskyard_scheduler.core.pipelines import catalog, plans, prompts
from taskyard_scheduler.core.pipelines.delivery import delivery_of
from taskyard_scheduler.core.pipelines.live import Live
from taskyard_scheduler.core.project import Project
from taskyard_scheduler.core.record import TaskRecord
from taskyard_scheduler.core.schemas import strict_object
from taskyard_scheduler.core.state import State

APPROVE, REQUEST_CHANGES = "approve", "request_changes"
# The comments come first, so that a model reasons before it decides.
_VERDICT_SCHEMA = json.dumps(
    strict_object(comments={"type": "string"}, verdict={"type": "string", "enum": [APPROVE, REQUEST_CHANGES]})
)


def plan(pipeline: Live) -> None:
    strand, workers = pipeline.stored.strand, catalog.workers(pipeline)
    spec = _spec(pipeline, STAGE_PLAN, strand, pipeline.spec.planner, prompts.plan(pipeline, workers))
    spec.output_schema = plans.schema(pipeline, workers)
    # Its node checks the branch before anything is spent.
    spec.step.into, spec.step.create = pipeline.spec.into, pipeline.spec.create
    _launch(pipeline, strand, spec, (), resume=True)


def work(pipeline: Live, stored: StoredSubtask) -> None:
    subtask = stored.subtask
    spec = _spec(pipeline, STAGE_WORK, stored.strand, subtask.executor, prompts.work(pipeline, stored))
    spec.name = spec.step.subtask = subtask.name
    spec.needs.extend(each for each in subtask.needs if each not in pipeline.spec.needs)
    spec.verify.extend(pipeline.spec.verify)
    parents = [pipeline.subtask(name).strand.answer for name in subtask.after]
    _launch(pipeline, stored.strand, spec, parents, resume=True)


def review(pipeline: Live, stored: StoredSubtask) -> None:
    prompt = prompts.review(pipeline, stored)
    _review(pipeline, stored.strand, prompt, stored.subtask.name, stored.strand.answer.base_sha)


def _review(pipeline: Live, strand: Strand, prompt: str, subtask: str, base: str) -> None:
    reviewer, *fallbacks = catalog.reviewers(pipeline, strand.answer.executor)
    spec = _spec(pipeline, STAGE_REVIEW, strand, reviewer, prompt)
    spec.output_schema = _VERDICT_SCHEMA
    spec.fallback_executors.extend(fallbacks)
    spec.step.subtask, spec.step.base_sha = subtask, base
    _launch(pipeline, strand, spec, [strand.answer])


def merge(pipeline: Live) -> None:
    """The merge, or the review of what its merger changed."""
    stored, strand = pipeline.stored, pipeline.stored.strand
    if stored.HasField("merge_review"):
        _review(pipeline, strand, prompts.merge_review(pipeline), "", stored.merge_review.base_sha)
        return
    spec = _spec(pipeline, STAGE_MERGE, strand, pipeline.spec.merger, prompts.merge(pipeline))
    spec.step.base_sha = stored.base_sha
    spec.verify.extend(pipeline.spec.verify)
    _launch(pipeline, strand, spec, [each.strand.answer for each in pipeline.subtasks()], resume=True)


def deliver(pipeline: Live) -> None:
    strand, asked = pipeline.stored.strand, pipeline.spec
    merged = _spec(pipeline, STAGE_MERGE, strand, "", "")
    merged.verify.extend(asked.verify)
    spec = delivery_of(merged, strand.answer.commit_sha, asked.into, asked.approve_delivery, asked.create)
    _launch(pipeline, strand, spec, [strand.answer])
    if (delivery := pipeline.state.tasks[strand.step]).held:
        previews.start(pipeline.state, delivery, spec, strand.answer)


def _spec(pipeline: Live, stage: Stage.ValueType, strand: Strand, executor: str, prompt: str) -> TaskSpec:
    asked = pipeline.spec
    patience = asked.stall_timeout if asked.HasField("stall_timeout") else duration(DEFAULT_STALL_SECONDS)
    return TaskSpec(
        prompt=prompt,
        executor=executor or asked.executor,
        repo=asked.repo,
        ref=pipeline.stored.base_sha or asked.ref,
        source=asked.source if asked.HasField("source") else None,
        git=asked.git if asked.HasField("git") else None,
        needs=asked.needs,
        priority=asked.priority,
        max_attempts=asked.max_attempts,
        timeout=asked.timeout if asked.HasField("timeout") else None,
        automatic=asked.automatic,
        trace_parent=asked.trace_parent,
        step=Step(stage=stage, round=strand.rounds + 1, stall_timeout=patience),
    )


def _launch(
    pipeline: Live, strand: Strand, spec: TaskSpec, after: Sequence[Answer], resume: bool = False
) -> None:
    head, earlier = pipeline.head, strand.answer
    spec.labels[PIPELINE_LABEL] = head.id
    if resume:
        spec.follows = earlier.task_id
    task = create_step(pipeline.state, head.project, spec, after, f"pipeline {head.short_id}")
    notes = task.edit_notes()
    notes.pipeline = head.seq
    if resume and earlier.HasField("checkpoint"):
        notes.task.checkpoint.CopyFrom(earlier.checkpoint)
        notes.task.checkpoint.amendments_seen = 0
    # A person has read the goal that each prompt repeats, so the guard need not hold them all again.
    if head.noted.task.decision.approved and not spec.approval:
        notes.task.decision.CopyFrom(head.noted.task.decision)
    strand.step = task.seq
    pipeline.stored.active += 1


def create_step(
    state: State, project: Project, spec: TaskSpec, after: Sequence[Answer], actor: str
) -> TaskRecord:
    """Its dependencies have completed, so they need not be in memory."""
    spec.after.extend(each.task_id for each in after)
    task = lifecycle.create(state, project, spec, actor)
    notes = task.edit_notes()
    notes.step.stage, notes.step.subtask = spec.step.stage, spec.step.subtask
    notes.has_dependencies = bool(after)
    state.changes.dependencies += [(task.seq, place, each.seq) for place, each in enumerate(after)]
    readiness.enqueue_if_ready(state, task)
    return task
