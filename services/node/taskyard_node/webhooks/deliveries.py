"""Posts the events that the scheduler orders. They take no slot, so long tasks never hold them up."""

import asyncio
from collections.abc import Iterable
from typing import Any, NoReturn

import structlog

from taskyard._support.enums import word
from taskyard._support.limits import MAX_PAGE_SIZE
from taskyard._support.protojson import dumps
from taskyard.errors import TaskyardError
from taskyard.v1.webhook_service_pb2 import DeliveryOrder, DeliveryReport, ReportDeliveriesRequest
from taskyard.v1.webhook_service_pb2_grpc import WebhookServiceStub
from taskyard_node.connection.gateways import CALL_SECONDS, Gateway, GatewayPool
from taskyard_node.task_io.inputs import to_plain
from taskyard_node.webhooks import chat
from taskyard_node.webhooks.client import PostingExecutor

log = structlog.get_logger()

_ANSWER_SECONDS = 10


class WebhookDeliveries:
    """It keeps nothing: the scheduler orders again whatever is not reported."""

    def __init__(self, gateways: GatewayPool, executors: Iterable[object]) -> None:
        self._gateways = gateways
        self._client = next((each.client for each in executors if isinstance(each, PostingExecutor)), None)
        self._posts: set[asyncio.Task[None]] = set()
        self._reports: asyncio.Queue[DeliveryReport] = asyncio.Queue()

    def take(self, orders: Iterable[DeliveryOrder]) -> None:
        for order in orders:
            self._posts.add(post := asyncio.create_task(self._post(order)))
            post.add_done_callback(self._posts.discard)

    async def _post(self, order: DeliveryOrder) -> None:
        if self._client is None:
            return
        if order.format:
            url, body, refusal = chat.post_for(order)
            outcome = await self._client.post_json(url, dumps(body).encode(), {}, _ANSWER_SECONDS, refusal)
        else:
            headers = {"X-Webhook-Event": order.event_name, "X-Webhook-Id": order.event_id}
            outcome = await self._client.post(order.target, _body(order), headers, _ANSWER_SECONDS)
        self._reports.put_nowait(DeliveryReport(token=order.token, outcome=outcome))

    async def run(self) -> NoReturn:
        request = ReportDeliveriesRequest()

        async def send(gateway: Gateway) -> None:
            stub = WebhookServiceStub(gateway.channel)
            await stub.ReportDeliveries(request, metadata=gateway.metadata, timeout=CALL_SECONDS)

        while True:
            request.Clear()
            request.reports.append(await self._reports.get())
            while not self._reports.empty() and len(request.reports) < MAX_PAGE_SIZE:
                request.reports.append(self._reports.get_nowait())
            try:
                await self._gateways.call(send)
            except TaskyardError as error:
                log.warning("cannot report deliveries", cause=error.message)


def _body(order: DeliveryOrder) -> dict[str, Any]:
    event, task, spec = order.event, order.task, order.task.spec
    body: dict[str, Any] = {
        "event": order.event_name,
        "event_id": order.event_id,
        "project_id": event.project,
        "occurred_at": event.time.ToJsonString(),
        "url": order.link or None,
    }
    if not task.id:
        return body
    body |= {
        "sequence": event.sequence,
        "task_id": task.id,
        "status": word(event, "status"),
        "attempts": task.attempts,
        "max_attempts": spec.max_attempts,
        "ai_participant_id": spec.participant_id or None,
        "task_type": spec.task_type or None,
        "reference_type": spec.reference_type or None,
        "reference_id": spec.reference_id or None,
        "approval": spec.approval,
        "name": spec.name or None,
        "labels": dict(spec.labels),
        "actor": event.actor or None,
        "message": event.message or None,
    }
    if task.HasField("result"):
        body["result"] = to_plain(task.result)
    for name in ("progress", "question", "pull_request"):
        if event.HasField(name):
            body[name] = to_plain(getattr(event, name))
    if event.HasField("failure"):
        body["failure"] = {"code": word(event.failure, "code"), "message": event.failure.message}
    return body
