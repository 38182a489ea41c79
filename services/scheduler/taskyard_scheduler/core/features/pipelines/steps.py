"""Making a pipeline's tasks. Of a model's plan they take only words, and an executor and needs on offer."""

import json
from collections.abc import Sequence

from taskyard._support.times import duration
from taskyard.v1.task_pb2 import (
    STAGE_DELIVER,
    STAGE_MERGE,
    STAGE_PLAN,
    STAGE_REVIEW,
    STAGE_WORK,
    Stage,
    Step,
    TaskSpec,
)
from taskyard_common.internal.v1.pipelines_pb2 import StepChain, StepOutput, StoredSubtask
from taskyard_common.pipelines import DEFAULT_STALL_SECONDS, PIPELINE_LABEL
from taskyard_scheduler.core.features.landing import previews
from taskyard_scheduler.core.features.landing.deliveries import delivery_of, keep_to_machine, note_start
from taskyard_scheduler.core.features.pipelines import catalog, models, plans, prompts
from taskyard_scheduler.core.features.pipelines.running import RunningPipeline
from taskyard_scheduler.core.shared.schemas import strict_object
from taskyard_scheduler.core.tasks import allowed_hosts, lifecycle, readiness

APPROVE, REQUEST_CHANGES = "approve", "request_changes"
# The comments come first, so that a model reasons before it decides.
_VERDICT_SCHEMA = json.dumps(
    strict_object(comments={"type": "string"}, verdict={"type": "string", "enum": [APPROVE, REQUEST_CHANGES]})
)


def plan(pipeline: RunningPipeline) -> None:
    chain, workers = pipeline.stored.chain, catalog.workers(pipeline)
    spec = _spec(pipeline, STAGE_PLAN, chain, pipeline.spec.planner, prompts.plan(pipeline, workers))
    spec.output_schema = plans.schema(pipeline, workers)
    # Its node checks the branch before anything is spent.
    spec.step.into, spec.step.create = pipeline.spec.into, pipeline.spec.create
    _launch(pipeline, chain, spec, (), resume=True)


def work(pipeline: RunningPipeline, stored: StoredSubtask) -> None:
    subtask = stored.subtask
    spec = _spec(pipeline, STAGE_WORK, stored.chain, subtask.executor, prompts.work(pipeline, stored))
    spec.name = spec.step.subtask = subtask.name
    spec.needs.extend(each for each in subtask.needs if each not in pipeline.spec.needs)
    spec.verify.extend(pipeline.spec.verify)
    parents = [pipeline.subtask(name).chain.output for name in subtask.after]
    _launch(pipeline, stored.chain, spec, parents, resume=True)


def review(pipeline: RunningPipeline, stored: StoredSubtask) -> None:
    prompt = prompts.review(pipeline, stored)
    _review(pipeline, stored.chain, prompt, stored.subtask.name, stored.chain.output.base_sha)


def _review(pipeline: RunningPipeline, chain: StepChain, prompt: str, subtask: str, base: str) -> None:
    reviewer, *fallbacks = catalog.reviewers(pipeline, chain.output.executor)
    spec = _spec(pipeline, STAGE_REVIEW, chain, reviewer, prompt)
    spec.output_schema = _VERDICT_SCHEMA
    spec.fallback_executors.extend(fallbacks)
    spec.step.subtask, spec.step.base_sha = subtask, base
    _launch(pipeline, chain, spec, [chain.output])


def merge(pipeline: RunningPipeline) -> None:
    """The merge, or the review of what its merger changed."""
    stored, chain = pipeline.stored, pipeline.stored.chain
    if stored.HasField("merge_review"):
        _review(pipeline, chain, prompts.merge_review(pipeline), "", stored.merge_review.base_sha)
        return
    spec = _spec(pipeline, STAGE_MERGE, chain, pipeline.spec.merger, prompts.merge(pipeline))
    spec.step.base_sha = stored.base_sha
    spec.verify.extend(pipeline.spec.verify)
    _launch(pipeline, chain, spec, [each.chain.output for each in pipeline.subtasks()], resume=True)


def deliver(pipeline: RunningPipeline) -> None:
    chain, asked = pipeline.stored.chain, pipeline.spec
    merged = _spec(pipeline, STAGE_MERGE, chain, "", "")
    merged.verify.extend(asked.verify)
    spec = delivery_of(merged, chain.output.commit_sha, asked.into, asked.approve_delivery, asked.create)
    keep_to_machine(pipeline.state, pipeline.parent.project.name, spec, chain.output)
    submitted = TaskSpec(ref=asked.ref, git=asked.git)
    note_start(spec, submitted, pipeline.parent.noted.task.checkpoint, pipeline.stored.base_sha)
    _launch(pipeline, chain, spec, [chain.output])
    if (delivery := pipeline.state.tasks[chain.step]).held:
        previews.start(pipeline.state, delivery, spec, chain.output)


def _spec(
    pipeline: RunningPipeline, stage: Stage.ValueType, chain: StepChain, executor: str, prompt: str
) -> TaskSpec:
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
        network=asked.network,
        no_questions=asked.no_questions,
        answer_timeout=asked.answer_timeout if asked.HasField("answer_timeout") else None,
        attachments=asked.attachments,
        uncommitted=asked.uncommitted,
        trace_parent=asked.trace_parent,
        step=Step(stage=stage, round=chain.rounds + 1, stall_timeout=patience),
    )


def _launch(
    pipeline: RunningPipeline,
    chain: StepChain,
    spec: TaskSpec,
    after: Sequence[StepOutput],
    resume: bool = False,
) -> None:
    parent, earlier = pipeline.parent, chain.output
    spec.labels[PIPELINE_LABEL] = parent.id
    models.choose(spec, pipeline.spec)
    if resume:
        spec.follows = earlier.task_id
    task = lifecycle.create_step(pipeline.state, parent.project, spec, after, f"pipeline {parent.short_id}")
    notes = task.edit_notes()
    notes.pipeline = parent.seq
    # A reviewer, too, must know what the user has decided. That changes which nodes may run the step.
    if parent.noted.task.answered and spec.step.stage != STAGE_DELIVER:
        notes.task.answered.extend(parent.noted.task.answered)
        pipeline.state.queue.remove(task)
        readiness.enqueue_if_ready(pipeline.state, task)
    allowed_hosts.pass_on(pipeline.state, parent, task)
    if resume and earlier.HasField("checkpoint"):
        notes.task.checkpoint.CopyFrom(earlier.checkpoint)
        notes.task.checkpoint.amendments_seen = 0
    # A person has read the goal that each prompt repeats, so the guard need not hold them all again.
    if parent.noted.task.decision.approved and not spec.approval:
        notes.task.decision.CopyFrom(parent.noted.task.decision)
    chain.step = task.seq
    pipeline.stored.active += 1
