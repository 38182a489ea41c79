"""Managing event webhooks, and taking nodes' reports of their deliveries."""

from taskyard._support.times import timestamp
from taskyard.errors import Code, TaskyardError, invalid, not_found, quoted
from taskyard.v1 import webhook_service_pb2 as api
from taskyard.v1.event_pb2 import Event
from taskyard.webhooks import CHAT_EVENTS, DEFAULT_EVENTS, PING, host_of
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_common.internal.v1.webhooks_pb2 import StoredDelivery, StoredWebhook
from taskyard_scheduler.core.features.access.principals import new_signing_secret
from taskyard_scheduler.core.features.webhooks import outboxes
from taskyard_scheduler.core.features.webhooks.outboxes import DELIVERIES, WEBHOOKS, Outbox, Outboxes
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared import audit, numbered, sealing
from taskyard_scheduler.core.shared.paging import page
from taskyard_scheduler.core.shared.reads import Reading

_MOST_IN_PROJECT = 20


def _of_project(state: State, project: str) -> dict[str, Outbox]:
    return state.extension(Outboxes).by_project.get(project, {})


def _find(state: State, project: str, name: str) -> Outbox:
    if outbox := _of_project(state, project).get(name):
        return outbox
    raise not_found(f"No webhook {quoted(name)} in project {project}: see `taskyard webhook list`")


def _view(state: State, outbox: Outbox) -> api.Webhook:
    view = api.Webhook(pending=outbox.pending, locked=sealing.target_of(state, outbox.stored) is None)
    view.MergeFrom(outbox.stored.webhook)
    return view


def _audit(state: State, caller: Caller, action: str, outbox: Outbox, more: str = "") -> None:
    webhook = outbox.stored.webhook
    detail = f"{', '.join(webhook.events)} to {webhook.host}{'; paused' if webhook.paused else ''}{more}"
    audit.record(state, caller, action, f"{webhook.project}/{webhook.name}", detail, [webhook.project])


def create(state: State, request: api.CreateWebhookRequest, caller: Caller) -> api.CreateWebhookResponse:
    others = _of_project(state, request.project)
    if request.name in others:
        raise TaskyardError(Code.ALREADY_EXISTS, f"Webhook {request.name} exists: choose another name")
    if len(others) >= _MOST_IN_PROJECT:
        raise invalid(f"A project has at most {_MOST_IN_PROJECT} webhooks: delete one")
    webhook = api.Webhook(
        name=request.name,
        project=request.project,
        host=host_of(request.url),
        events=request.events or (CHAT_EVENTS if request.format else DEFAULT_EVENTS),
        format=request.format,
    )
    secret = "" if request.format else new_signing_secret(state)
    target = api.WebhookTarget(url=request.url, secret=secret or request.secret)
    stored = StoredWebhook(id=state.entropy(8).hex(), webhook=webhook)
    sealing.set_target(state, stored, target)
    state.save(WEBHOOKS, stored.id, stored)
    _audit(state, caller, "webhook.create", outboxes.add_outbox(state, stored))
    return api.CreateWebhookResponse(webhook=webhook, secret=secret)


def update(state: State, request: api.UpdateWebhookRequest, caller: Caller) -> api.UpdateWebhookResponse:
    outbox, secret = _find(state, request.project, request.name), ""
    stored = outbox.stored
    if request.rotate_secret and stored.webhook.format:
        raise invalid("A chat has no secret of Taskyard's to rotate: delete it and add it again")
    if request.url or request.rotate_secret:
        target = sealing.target_to_edit(state, stored, request.url, request.rotate_secret)
        secret = new_signing_secret(state) if request.rotate_secret else ""
        target.url, target.secret = request.url or target.url, secret or target.secret
        sealing.set_target(state, stored, target)
        stored.webhook.host = host_of(target.url)
    if request.events:
        stored.webhook.events[:] = request.events
    if request.HasField("paused"):
        stored.webhook.paused = request.paused
    state.save(WEBHOOKS, stored.id, stored)
    changed = ("; new URL" if request.url else "") + ("; new secret" if secret else "")
    _audit(state, caller, "webhook.update", outbox, changed)
    outboxes.send_due(state, outbox)
    return api.UpdateWebhookResponse(webhook=_view(state, outbox), secret=secret)


def delete(state: State, request: api.DeleteWebhookRequest, caller: Caller) -> api.DeleteWebhookResponse:
    outbox = _find(state, request.project, request.name)
    outboxes.remove_outbox(state, outbox)
    _audit(state, caller, "webhook.delete", outbox)
    return api.DeleteWebhookResponse()


def list_webhooks(state: State, request: api.ListWebhooksRequest, caller: Caller) -> api.ListWebhooksResponse:
    found, token = page(_of_project(state, request.project), request)
    senders = sum(
        outboxes.can_send(node, api.Webhook(project=request.project)) for node in state.connections.values()
    )
    views = [_view(state, outbox) for outbox in found]
    return api.ListWebhooksResponse(webhooks=views, next_page_token=token, senders=senders)


def ping(state: State, request: api.PingWebhookRequest, caller: Caller) -> api.PingWebhookResponse:
    outbox = _find(state, request.project, request.name)
    new = StoredDelivery(
        delivery=api.Delivery(event_id=state.entropy(16).hex(), event=PING),
        event=Event(project=request.project, time=timestamp(state.now), actor=caller.actor),
    )
    outboxes.enqueue(state, outbox, new)
    outboxes.send_due(state, outbox)
    return api.PingWebhookResponse(delivery=new.delivery)


def list_deliveries(
    state: State, request: api.ListDeliveriesRequest, caller: Caller
) -> Reading[api.ListDeliveriesResponse]:
    stored = _find(state, request.project, request.name).stored
    found, token = yield from numbered.newest(state, DELIVERIES, stored.id, stored.last, request)
    return api.ListDeliveriesResponse(deliveries=[each.delivery for each in found], next_page_token=token)


def redeliver(state: State, request: api.RedeliverRequest, caller: Caller) -> Reading[api.RedeliverResponse]:
    outbox = _find(state, request.project, request.name)
    found = yield from numbered.read(state, DELIVERIES, outbox.stored.id, [request.number])
    if not found:
        raise not_found(f"No delivery {request.number}: see `taskyard webhook deliveries {request.name}`")
    each = found[0]
    each.delivery.ClearField("next_try_at")
    if each.delivery.status != api.DELIVERY_STATUS_PENDING:
        del each.delivery.tries[:]
        outboxes.enqueue(state, outbox, each)
    elif request.number in outbox.open:
        outboxes.keep_open(state, outbox, each)
    outboxes.send_due(state, outbox)
    _audit(state, caller, "webhook.redeliver", outbox, f"; delivery {request.number}")
    return api.RedeliverResponse(delivery=each.delivery)


def take_reports(
    state: State, request: api.ReportDeliveriesRequest, caller: Caller
) -> Reading[api.ReportDeliveriesResponse]:
    """A report that comes twice or too late matches no try in flight, and is dropped."""
    heard = {}
    for report in request.reports:
        outbox = state.extension(Outboxes).by_id.get(report.token.partition("/")[0])
        if outbox is None or report.token not in outbox.in_flight:
            continue
        if not caller.projects or outbox.stored.webhook.project in caller.projects:
            outboxes.finish_try(state, outbox, report.token, report.outcome)
            heard[outbox.stored.id] = outbox
    # Reading the store after a change is safe here, since nothing below can refuse the call.
    for outbox in heard.values():
        yield from outboxes.refill(state, outbox)
        outboxes.send_due(state, outbox)
    return api.ReportDeliveriesResponse()
