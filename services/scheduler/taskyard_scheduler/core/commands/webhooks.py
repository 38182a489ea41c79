"""Managing event webhooks, and taking nodes' reports of their deliveries."""

from taskyard._support.times import timestamp
from taskyard.errors import Code, TaskyardError, invalid, not_found, quoted
from taskyard.v1 import webhook_service_pb2 as api
from taskyard.v1.event_pb2 import Event
from taskyard.webhooks import DEFAULT_EVENTS, PING, host_of
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_common.internal.v1.webhooks_pb2 import StoredDelivery, StoredWebhook
from taskyard_scheduler.core import audit, deliveries, numbered
from taskyard_scheduler.core.deliveries import DELIVERIES, WEBHOOKS, Outlet, outlets
from taskyard_scheduler.core.paging import page
from taskyard_scheduler.core.principals import new_signing_secret
from taskyard_scheduler.core.recall import Steps
from taskyard_scheduler.core.registry import command
from taskyard_scheduler.core.state import State

_MOST_IN_PROJECT = 20


def _of_project(state: State, project: str) -> dict[str, Outlet]:
    return outlets(state).by_project.get(project, {})


def _find(state: State, project: str, name: str) -> Outlet:
    if outlet := _of_project(state, project).get(name):
        return outlet
    raise not_found(f"No webhook {quoted(name)} in project {project}: see `taskyard webhook list`")


def _view(outlet: Outlet) -> api.Webhook:
    view = api.Webhook(pending=outlet.pending)
    view.MergeFrom(outlet.stored.webhook)
    return view


def _audit(state: State, caller: Caller, action: str, outlet: Outlet, more: str = "") -> None:
    webhook = outlet.stored.webhook
    detail = f"{', '.join(webhook.events)} to {webhook.host}{'; paused' if webhook.paused else ''}{more}"
    audit.record(state, caller, action, f"{webhook.project}/{webhook.name}", detail, [webhook.project])


@command(api.CreateWebhookRequest)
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
        events=request.events or DEFAULT_EVENTS,
    )
    target = api.WebhookTarget(url=request.url, secret=new_signing_secret(state))
    stored = StoredWebhook(id=state.entropy(8).hex(), webhook=webhook, target=target)
    state.save(WEBHOOKS, stored.id, stored)
    _audit(state, caller, "webhook.create", deliveries.add_outlet(state, stored))
    return api.CreateWebhookResponse(webhook=webhook, secret=target.secret)


@command(api.UpdateWebhookRequest)
def update(state: State, request: api.UpdateWebhookRequest, caller: Caller) -> api.UpdateWebhookResponse:
    outlet, secret = _find(state, request.project, request.name), ""
    stored = outlet.stored
    if request.url:
        stored.target.url, stored.webhook.host = request.url, host_of(request.url)
    if request.events:
        stored.webhook.events[:] = request.events
    if request.HasField("paused"):
        stored.webhook.paused = request.paused
    if request.rotate_secret:
        secret = stored.target.secret = new_signing_secret(state)
    state.save(WEBHOOKS, stored.id, stored)
    changed = ("; new URL" if request.url else "") + ("; new secret" if secret else "")
    _audit(state, caller, "webhook.update", outlet, changed)
    deliveries.send_due(state, outlet)
    return api.UpdateWebhookResponse(webhook=_view(outlet), secret=secret)


@command(api.DeleteWebhookRequest)
def delete(state: State, request: api.DeleteWebhookRequest, caller: Caller) -> api.DeleteWebhookResponse:
    outlet = _find(state, request.project, request.name)
    deliveries.remove_outlet(state, outlet)
    _audit(state, caller, "webhook.delete", outlet)
    return api.DeleteWebhookResponse()


@command(api.ListWebhooksRequest)
def list_webhooks(state: State, request: api.ListWebhooksRequest, caller: Caller) -> api.ListWebhooksResponse:
    found, token = page(_of_project(state, request.project), request)
    senders = sum(deliveries.can_send(node, request.project) for node in state.connections.values())
    return api.ListWebhooksResponse(webhooks=map(_view, found), next_page_token=token, senders=senders)


@command(api.PingWebhookRequest)
def ping(state: State, request: api.PingWebhookRequest, caller: Caller) -> api.PingWebhookResponse:
    outlet = _find(state, request.project, request.name)
    new = StoredDelivery(
        delivery=api.Delivery(event_id=state.entropy(16).hex(), event=PING),
        event=Event(project=request.project, time=timestamp(state.now), actor=caller.actor),
    )
    deliveries.enqueue(state, outlet, new)
    deliveries.send_due(state, outlet)
    return api.PingWebhookResponse(delivery=new.delivery)


@command(api.ListDeliveriesRequest)
def list_deliveries(
    state: State, request: api.ListDeliveriesRequest, caller: Caller
) -> Steps[api.ListDeliveriesResponse]:
    stored = _find(state, request.project, request.name).stored
    found, token = yield from numbered.newest(state, DELIVERIES, stored.id, stored.last, request)
    return api.ListDeliveriesResponse(deliveries=[each.delivery for each in found], next_page_token=token)


@command(api.RedeliverRequest)
def redeliver(state: State, request: api.RedeliverRequest, caller: Caller) -> Steps[api.RedeliverResponse]:
    outlet = _find(state, request.project, request.name)
    found = yield from numbered.read(state, DELIVERIES, outlet.stored.id, [request.number])
    if not found:
        raise not_found(f"No delivery {request.number}: see `taskyard webhook deliveries {request.name}`")
    each = found[0]
    each.delivery.ClearField("next_try_at")
    if each.delivery.status != api.DELIVERY_STATUS_PENDING:
        del each.delivery.tries[:]
        deliveries.enqueue(state, outlet, each)
    elif request.number in outlet.open:
        deliveries.keep_open(state, outlet, each)
    deliveries.send_due(state, outlet)
    _audit(state, caller, "webhook.redeliver", outlet, f"; delivery {request.number}")
    return api.RedeliverResponse(delivery=each.delivery)


@command(api.ReportDeliveriesRequest)
def take_reports(
    state: State, request: api.ReportDeliveriesRequest, caller: Caller
) -> Steps[api.ReportDeliveriesResponse]:
    """A report that comes twice or too late finds no flight, and is dropped."""
    heard = {}
    for report in request.reports:
        outlet = outlets(state).by_id.get(report.token.partition("/")[0])
        if outlet is None or report.token not in outlet.flights:
            continue
        if not caller.projects or outlet.stored.webhook.project in caller.projects:
            deliveries.conclude(state, outlet, report.token, report.outcome)
            heard[outlet.stored.id] = outlet
    # Recalling after a change is safe here, since nothing below can refuse the call.
    for outlet in heard.values():
        yield from deliveries.refill(state, outlet)
        deliveries.send_due(state, outlet)
    return api.ReportDeliveriesResponse()
