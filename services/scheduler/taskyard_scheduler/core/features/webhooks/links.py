"""The place in the console where a person acts on a delivery's event."""

from taskyard import webhooks as names
from taskyard_common.internal.v1.webhooks_pb2 import StoredDelivery

_FLEET = (names.LOGIN_REFUSED, names.ACCOUNT_PARKED)
# A channel has many readers, so its links open everyone's inbox.
_INBOX = "inbox?everyone=true"
_LISTS = {
    names.FAILED: "deadletter",
    names.NEEDS_APPROVAL: "approval",
    **dict.fromkeys(
        (
            names.ASKED,
            names.PICK_NEEDED,
            names.CHECKS_CHANGED,
            names.PULL_REQUEST_READY,
            names.PULL_REQUEST_STUCK,
        ),
        _INBOX,
    ),
}


def link_to(console_url: str, stored: StoredDelivery) -> str:
    if not console_url:
        return ""
    project = f"{console_url.rstrip('/').removesuffix('/panel')}/panel/{stored.event.project}"
    delivery = stored.delivery
    if delivery.event in _FLEET:
        return f"{project}/nodes"
    if delivery.count > 1 or not delivery.task_id:
        return f"{project}/{_LISTS.get(delivery.event, 'tasks')}"
    return f"{project}/tasks?task={delivery.task_id}"
