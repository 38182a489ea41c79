"""ReviewService."""

from taskyard._support.limits import MAX_PAGE_SIZE
from taskyard.errors import invalid
from taskyard.v1 import review_service_pb2 as api
from taskyard_gateway.access.grants import APPROVE, READ, WRITE
from taskyard_gateway.rules.rule import Admission, Via, rule
from taskyard_gateway.validation import fields


def _dismiss(request: api.DismissWorkRequest, admission: Admission) -> None:
    if not request.ids:
        raise invalid("There is nothing to dismiss: name a task")
    fields.names("ids", request.ids, MAX_PAGE_SIZE)


RULES = [
    rule(api.ListInboxRequest, READ, via=Via.STORE),
    rule(api.DismissWorkRequest, WRITE, APPROVE, via=Via.LEADER, check=_dismiss),
    rule(api.GetLineRequest, READ, via=Via.STORE),
]
