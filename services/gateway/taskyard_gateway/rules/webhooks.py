"""WebhookService."""

import re
from collections.abc import Iterable
from urllib.parse import urlsplit

from taskyard._support.limits import KIB, MAX_PAGE_SIZE
from taskyard._support.protojson import suggestion
from taskyard.errors import invalid, quoted
from taskyard.v1 import webhook_service_pb2 as api
from taskyard.webhooks import ALL_EVENTS, check_url
from taskyard_gateway.access.grants import ADMIN, NODE
from taskyard_gateway.rules.rule import Admission, Via, rule
from taskyard_gateway.validation import fields


def _event_names(names: Iterable[str]) -> list[str]:
    """The names in full: `completed` stands for ai.task_completed, and `all` for every event."""
    known, chosen = list(ALL_EVENTS), set()
    for name in names:
        full = "ai.task_" + name.strip().lower().removeprefix("ai.task_")
        if full != "ai.task_all" and full not in known:
            raise invalid(f"There is no event {quoted(name)}: {suggestion(full[:40], known)}")
        chosen.add(full)
    return [name for name in known if name in chosen or "ai.task_all" in chosen]


def _webhook(request: api.CreateWebhookRequest | api.UpdateWebhookRequest, _: Admission) -> None:
    fields.slug("The webhook's name", request.name)
    if request.url or isinstance(request, api.CreateWebhookRequest):
        request.url = check_url(request.url)
    fields.at_most("events", request.events, 64)
    request.events[:] = _event_names(request.events)


def _new_webhook(request: api.CreateWebhookRequest, admission: Admission) -> None:
    _webhook(request, admission)
    if request.format not in api.WebhookFormat.values():
        raise invalid(f"There is no webhook format {request.format}")
    if request.secret and request.format != api.WEBHOOK_FORMAT_FEISHU:
        raise invalid("Only a Feishu bot takes a secret of its own: leave it out")
    if len(request.secret) > KIB:
        raise invalid("The secret is over 1,024 characters: give the bot's signing secret alone")
    topic = urlsplit(request.url).path.rstrip("/").rpartition("/")[2]
    if request.format == api.WEBHOOK_FORMAT_NTFY and not re.fullmatch(r"[-\w]{1,64}", topic, re.ASCII):
        raise invalid("An ntfy URL ends in its topic: up to 64 letters, digits, dashes and underscores")


def _reports(request: api.ReportDeliveriesRequest, _: Admission) -> None:
    fields.at_most("reports", request.reports, MAX_PAGE_SIZE)
    for report in request.reports:
        outcome = report.outcome
        outcome.error = outcome.error[: KIB // 4]
        if not (0 <= outcome.duration.seconds < 86_400 and 0 <= outcome.duration.nanos < 1e9):
            outcome.ClearField("duration")


RULES = [
    rule(api.CreateWebhookRequest, ADMIN, via=Via.LEADER, check=_new_webhook),
    rule(api.UpdateWebhookRequest, ADMIN, via=Via.LEADER, check=_webhook),
    rule(api.DeleteWebhookRequest, ADMIN, via=Via.LEADER),
    rule(api.ListWebhooksRequest, ADMIN, via=Via.LEADER),
    rule(api.PingWebhookRequest, ADMIN, via=Via.LEADER),
    rule(api.ListDeliveriesRequest, ADMIN, via=Via.LEADER),
    rule(api.RedeliverRequest, ADMIN, via=Via.LEADER),
    rule(api.ReportDeliveriesRequest, NODE, via=Via.LEADER, check=_reports),
]
