"""WebhookService."""

from taskyard._support.limits import KIB, MAX_PAGE_SIZE
from taskyard.v1 import webhook_service_pb2 as api
from taskyard.webhooks import check_events, check_url
from taskyard_gateway import fields
from taskyard_gateway.grants import ADMIN, NODE
from taskyard_gateway.rule import Admission, Via, rule


def _webhook(request: api.CreateWebhookRequest | api.UpdateWebhookRequest, _: Admission) -> None:
    fields.slug("The webhook's name", request.name)
    if request.url or isinstance(request, api.CreateWebhookRequest):
        request.url = check_url(request.url)
    fields.at_most("events", request.events, 64)
    request.events[:] = check_events(request.events)


def _reports(request: api.ReportDeliveriesRequest, _: Admission) -> None:
    fields.at_most("reports", request.reports, MAX_PAGE_SIZE)
    for report in request.reports:
        outcome = report.outcome
        outcome.error = outcome.error[: KIB // 4]
        if not (0 <= outcome.duration.seconds < 86_400 and 0 <= outcome.duration.nanos < 1e9):
            outcome.ClearField("duration")


rule(api.CreateWebhookRequest, ADMIN, via=Via.LEADER, check=_webhook)
rule(api.UpdateWebhookRequest, ADMIN, via=Via.LEADER, check=_webhook)
rule(api.DeleteWebhookRequest, ADMIN, via=Via.LEADER)
rule(api.ListWebhooksRequest, ADMIN, via=Via.LEADER)
rule(api.PingWebhookRequest, ADMIN, via=Via.LEADER)
rule(api.ListDeliveriesRequest, ADMIN, via=Via.LEADER)
rule(api.RedeliverRequest, ADMIN, via=Via.LEADER)
rule(api.ReportDeliveriesRequest, NODE, via=Via.LEADER, check=_reports)
