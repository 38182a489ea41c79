"""What senders and receivers of webhooks agree on: URLs, event names and the signature."""

import hashlib
import hmac
from urllib.parse import urlsplit

from taskyard._support.enums import enum_word
from taskyard._support.limits import KIB
from taskyard.errors import invalid
from taskyard.v1.event_pb2 import EventType

EXECUTOR_KIND = "webhook"
SIGNATURE_HEADER = "X-Webhook-Signature"
PREFIX = "ai.task_"
EVENT_NAMES = {type: PREFIX + enum_word(EventType.DESCRIPTOR, type) for type in EventType.values() if type}
COMPLETED = "ai.task_completed"
FAILED = "ai.task_failed"
ASKED = "ai.task_asked"
PICK_NEEDED = "ai.task_pick_needed"
PULL_REQUEST_READY = "ai.task_pull_request_ready"
PULL_REQUEST_STUCK = "ai.task_pull_request_stuck"

# Each of these is sent beside the task's event that showed it.
NEEDS_APPROVAL = "ai.task_needs_approval"
CHECKS_CHANGED = "ai.task_checks_changed"
LOGIN_REFUSED = "ai.task_login_refused"
ACCOUNT_PARKED = "ai.task_account_parked"
BUDGET_SPENT = "ai.task_budget_spent"
_NOTICES = (NEEDS_APPROVAL, CHECKS_CHANGED, LOGIN_REFUSED, ACCOUNT_PARKED, BUDGET_SPENT)

ALL_EVENTS = (*EVENT_NAMES.values(), *_NOTICES)
CHAT_EVENTS = (FAILED, ASKED, PICK_NEEDED, PULL_REQUEST_READY, PULL_REQUEST_STUCK, *_NOTICES)
DEFAULT_EVENTS = (COMPLETED, *CHAT_EVENTS)
PING = "ping"

_LONGEST_URL = 2 * KIB


def sign(secret: str, body: bytes) -> str:
    return "sha256=" + hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()


def verify(secret: str, body: bytes, signature: str) -> bool:
    """Whether a request's X-Webhook-Signature fits its body, exactly as that was received."""
    return hmac.compare_digest(sign(secret, body).encode(), signature.encode(errors="replace"))


def check_url(url: str) -> str:
    """The URL without surrounding space. Errors do not repeat it, since it may hold a secret."""
    url = url.strip()
    try:
        parts = urlsplit(url)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if not sound or len(url) > _LONGEST_URL or not url.isprintable() or " " in url:
        raise invalid(
            "The webhook's URL will not do: write it as https://HOST/PATH, in up to 2,048 characters"
        )
    return url


def host_of(url: str) -> str:
    return urlsplit(url).netloc.rpartition("@")[2]
