"""Reading pipelines: their documents, with what their tasks hold."""

from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import select

from taskyard._support.limits import MAX_PAGE_SIZE, MAX_RESPONSE_BYTES, MIB
from taskyard._support.protojson import to_json
from taskyard.errors import not_found
from taskyard.redaction import start_of
from taskyard.v1 import pipeline_service_pb2 as api
from taskyard.v1.artifact_service_pb2 import ARTIFACT_KIND_CHECKPOINT
from taskyard.v1.task_pb2 import STAGE_PLAN, STAGE_REVIEW, Step, Task, Usage
from taskyard.v1.task_service_pb2 import TaskFilter
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_common.internal.v1.pipelines_pb2 import StoredPipeline, StoredSubtask
from taskyard_common.internal.v1.stored_pb2 import TaskNotes
from taskyard_common.pipelines import KIND_LABEL, PIPELINE_LABEL
from taskyard_common.verdicts import verdict_of
from taskyard_scheduler.core.features.pipelines.running import DEFINITIONS, PIPELINES, SUBTASKS
from taskyard_scheduler.core.model.record import FINISHED
from taskyard_scheduler.core.shared.paging import Paged, count_within, cursor, page_size
from taskyard_scheduler.core.tasks.briefs import BRIEF_CHARACTERS
from taskyard_scheduler.core.tasks.budgets import add_usage
from taskyard_scheduler.queries.tasks import explained, read_task
from taskyard_scheduler.replica import Replica
from taskyard_scheduler.store import tasks as stored
from taskyard_scheduler.store.base import Store
from taskyard_scheduler.store.filtering import matching
from taskyard_scheduler.store.schema import documents

_DEFAULT_PAGE = 50


async def _document(store: Store, id: str) -> StoredPipeline:
    """The pipeline whole, as it is archived. One statement, so that the parts agree."""
    kinds = documents.c.kind.in_([kind.name for kind in (PIPELINES, DEFINITIONS, SUBTASKS)])
    # "0" follows "/". PostgreSQL cannot parse BETWEEN with the collation that these parameters get.
    keys = (documents.c.key >= id) & (documents.c.key < f"{id}0")
    parts = select(documents.c.kind, documents.c.body).where(kinds, keys)
    whole, subtasks = StoredPipeline(), dict[str, StoredSubtask]()
    for kind, body in await store.rows(parts):
        if kind == SUBTASKS.name:
            subtask = StoredSubtask.FromString(body)
            subtasks[subtask.subtask.name] = subtask
        else:
            (whole if kind == PIPELINES.name else whole.definition).MergeFromString(body)
    whole.subtasks.extend(subtasks[name] for name in whole.definition.names if name in subtasks)
    return whole


async def _find_parent(store: Store, project: str, prefix: str) -> Any:
    parent = await stored.find_summary(store, project, prefix)
    known = select(documents.c.key).where(documents.c.kind == PIPELINES.name, documents.c.key == parent.id)
    if not await store.rows(known):
        raise not_found(f"Task {parent.id[:8]} is not a pipeline: see `taskyard pipeline list`")
    return parent


async def _steps(store: Store, parent: Any, after: int | None, size: int) -> list[int]:
    wanted = TaskFilter(labels={PIPELINE_LABEL: parent.id})
    return await matching(store, parent.project, wanted, (), after or parent.seq, size, newest=False)


async def get(replica: Replica, request: api.GetPipelineRequest, caller: Caller) -> api.GetPipelineResponse:
    store = replica.store
    parent = await _find_parent(store, request.project, request.id)
    # The task first: once it has finished, so has all that is read after it.
    task = await read_task(replica, parent.seq)
    whole = await _document(store, parent.id)
    response = api.GetPipelineResponse()
    pipeline = response.pipeline
    pipeline.MergeFrom(api.Pipeline(id=parent.id, task=task, stage=whole.stage, spec=whole.definition.spec))
    pipeline.plan_awaits_approval = whole.plan_held and task.status not in FINISHED
    pipeline.manifest.version = whole.version
    for each in whole.subtasks:
        pipeline.manifest.subtasks.append(each.subtask)
        status = pipeline.subtasks.add(name=each.subtask.name, state=each.state, verdicts=each.verdicts)
        if each.chain.HasField("failure"):
            status.failure.CopyFrom(each.chain.failure)
    steps, after = list[api.PipelineStep](), None
    while seqs := await _steps(store, parent, after, MAX_PAGE_SIZE // 2):
        seqs = await stored.fitting(store, seqs, brief=True)
        steps += map(_summary, explained(replica, await stored.read_rows(store, seqs, brief=True)))
        after = seqs[-1]
    pipeline.costs.extend(_costs(steps))
    room = MAX_RESPONSE_BYTES - response.ByteSize()
    fit = count_within((each.ByteSize() + 8 for each in reversed(steps)), room)
    pipeline.steps.extend(steps[len(steps) - fit :])
    return response


def _summary(task: Task) -> api.PipelineStep:
    shared = api.PipelineStep.DESCRIPTOR.fields_by_name
    step = api.PipelineStep(
        task_id=task.id,
        step=_plain_step(task),
        summary=_said(task),
        commit_sha=task.result.commit_sha,
        **{field.name: value for field, value in task.ListFields() if field.name in shared},
    )
    if step.HasField("failure"):
        step.failure.message = start_of(step.failure.message, BRIEF_CHARACTERS)
    return step


def _said(task: Task) -> str:
    """A step that makes a commit leads with its verdict."""
    verdict = "" if task.spec.step.stage in (STAGE_PLAN, STAGE_REVIEW) else verdict_of(task)
    return f"[{verdict}] {task.result.summary}".rstrip() if verdict else task.result.summary


def _plain_step(task: Task) -> Step:
    task.spec.step.ClearField("stall_timeout")
    return task.spec.step


def _costs(steps: Iterable[api.PipelineStep]) -> list[api.StageCost]:
    totals: dict[Any, Usage] = {}
    for each in steps:
        add_usage(totals.setdefault(each.step.stage, Usage()), each.usage)
    return [api.StageCost(stage=stage, usage=totals[stage]) for stage in sorted(totals)]


async def list_pipelines(
    replica: Replica, request: api.ListPipelinesRequest, caller: Caller
) -> api.ListPipelinesResponse:
    size, wanted = (
        page_size(request, _DEFAULT_PAGE),
        TaskFilter(labels={KIND_LABEL: "pipeline"}, phases=request.phases),
    )
    before = cursor(request.page_token)
    seqs = await matching(replica.store, request.project, wanted, (), before, size + 1, newest=True)
    rows = await stored.read_briefs(replica.store, seqs[:size])
    pipelines = [
        api.Pipeline(id=task.id, task=task, stage=TaskNotes.FromString(row.notes).step.stage)
        for row, task in zip(rows, explained(replica, rows, brief=True), strict=True)
    ]
    count = count_within((each.ByteSize() for each in pipelines), MAX_RESPONSE_BYTES)
    return api.ListPipelinesResponse(pipelines=pipelines[:count], next_page_token=_token(rows[:count], seqs))


async def _page_of_steps(store: Store, parent: Any, request: Paged) -> tuple[list[int], list[int]]:
    """The page's steps, and the same with one more if there is one."""
    size = page_size(request, _DEFAULT_PAGE)
    seqs = await _steps(store, parent, cursor(request.page_token), size + 1)
    return seqs[:size], seqs


def _token(rows: Sequence[Any], seqs: Sequence[int]) -> str:
    return str(rows[-1].seq) if rows and rows[-1].seq != seqs[-1] else ""


async def list_exchanges(
    replica: Replica, request: api.ListExchangesRequest, caller: Caller
) -> api.ListExchangesResponse:
    store = replica.store
    page, seqs = await _page_of_steps(store, await _find_parent(store, request.project, request.id), request)
    rows = await stored.read_rows(store, await stored.fitting(store, page))
    exchanges = [
        api.Exchange(
            task_id=task.id,
            step=_plain_step(task),
            executor=task.executor,
            status=task.status,
            prompt="\n\n".join([task.spec.prompt, *(each.text for each in task.amendments)]),
            answer=to_json(task.result.data) if task.result.HasField("data") else task.result.output,
            failure=task.failure if task.HasField("failure") else None,
        )
        for task in map(stored.task_from, rows)
    ]
    return api.ListExchangesResponse(exchanges=exchanges, next_page_token=_token(rows, seqs))


async def list_artifacts(
    replica: Replica, request: api.ListPipelineArtifactsRequest, caller: Caller
) -> api.ListPipelineArtifactsResponse:
    store, response = replica.store, api.ListPipelineArtifactsResponse()
    page, seqs = await _page_of_steps(store, await _find_parent(store, request.project, request.id), request)
    covered = []
    for row in await stored.read_briefs(store, page):
        step = _plain_step(stored.task_from(row))
        for _, artifact in sorted((await replica.artifacts.of_run(row.seq, row.runs)).items()):
            if artifact.kind != ARTIFACT_KIND_CHECKPOINT:
                response.artifacts.add(step=step, artifact=artifact)
        covered.append(row)
        if response.ByteSize() > MIB:
            break
    response.next_page_token = _token(covered, seqs)
    return response
