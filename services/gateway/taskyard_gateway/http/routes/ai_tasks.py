"""/api/projects/{project_id}/ai-tasks: tasks in the terms of an outside agent and its tracker."""

from google.protobuf.message import Message
from starlette.responses import Response

from taskyard._support.enums import word
from taskyard._support.protojson import from_dict
from taskyard.errors import invalid
from taskyard.v1.http_pb2 import AiTask, AiTaskFailure, AiTaskPage, AiTaskProgress, NewAiTask
from taskyard.v1.task_pb2 import Task, TaskSpec
from taskyard_gateway.http.plumbing.exchange import Exchange
from taskyard_gateway.http.plumbing.replies import offload
from taskyard_gateway.validation import fields


def _view(task: Task) -> AiTask:
    spec = task.spec
    return AiTask(
        id=task.id,
        project_id=task.project,
        ai_participant_id=spec.participant_id,
        task_type=spec.task_type,
        reference_type=spec.reference_type,
        reference_id=spec.reference_id,
        status=word(task, "status"),
        priority=spec.priority,
        payload=spec.payload if spec.HasField("payload") else None,
        result=task.result.data if task.result.HasField("data") else None,
        error_message=task.failure.message,
        attempts=task.attempts,
        max_attempts=spec.max_attempts,
        idempotency_key=spec.idempotency_key,
        created_at=task.created_at,
        started_at=task.started_at if task.HasField("started_at") else None,
        completed_at=task.finished_at if task.HasField("finished_at") else None,
        next_retry_at=task.next_retry_at if task.HasField("next_retry_at") else None,
    )


async def _answer(exchange: Exchange, request: Message) -> Response:
    return await exchange.reply(_view((await exchange.call(request)).task))


async def create(exchange: Exchange) -> Response:
    request, new = exchange.from_url(), await exchange.body(NewAiTask())
    fields.name("ai_participant_id", new.ai_participant_id)
    fields.name("task_type", new.task_type)
    spec = TaskSpec(
        participant_id=new.ai_participant_id,
        task_type=new.task_type,
        reference_type=new.reference_type,
        reference_id=new.reference_id,
        priority=new.priority,
        payload=new.payload if new.HasField("payload") else None,
        max_attempts=new.max_attempts,
        idempotency_key=new.idempotency_key,
    )
    request.spec.CopyFrom(spec)
    return await _answer(exchange, request)


async def get(exchange: Exchange) -> Response:
    return await _answer(exchange, exchange.from_url())


async def list_all(exchange: Exchange) -> Response:
    page = await exchange.call(exchange.from_url())
    return await exchange.reply(
        AiTaskPage(tasks=map(_view, page.tasks), next_page_token=page.next_page_token)
    )


async def complete(exchange: Exchange) -> Response:
    request, (body, size) = exchange.from_url(), await exchange.json()
    if not isinstance(body, dict):
        raise invalid("The result must be an object: write it as {...}")
    from_dict({"attempt_token": body.pop("attempt_token", "")}, request)
    await offload(size, lambda: from_dict(body, request.result))
    return await _answer(exchange, request)


async def fail(exchange: Exchange) -> Response:
    request, failure = exchange.from_url(), await exchange.body(AiTaskFailure())
    request.attempt_token, request.error_message = failure.attempt_token, failure.error_message
    request.payload.CopyFrom(failure.payload)
    return await _answer(exchange, request)


async def progress(exchange: Exchange) -> Response:
    request, report = exchange.from_url(), await exchange.body(AiTaskProgress())
    request.attempt_token, request.progress.step = report.attempt_token, report.step
    if report.HasField("progress_pct"):
        fields.between("progress_pct", report.progress_pct, 0, 100)
        request.progress.percent = int(report.progress_pct)
    return await _answer(exchange, request)
