"""Reading the audit log."""

from taskyard.v1 import access_service_pb2 as api
from taskyard_common.internal.v1.link_pb2 import Caller
from taskyard_scheduler.core.model.state import State
from taskyard_scheduler.core.shared import audit, numbered
from taskyard_scheduler.core.shared.reads import Reading


def list_audit_entries(
    state: State, request: api.ListAuditEntriesRequest, caller: Caller
) -> Reading[api.ListAuditEntriesResponse]:
    log = audit.INSTALLATION if request.everything else request.project
    entries, token = yield from numbered.newest(
        state, audit.ENTRIES, log, audit.last_number(state, log), request
    )
    return api.ListAuditEntriesResponse(entries=entries, next_page_token=token)
