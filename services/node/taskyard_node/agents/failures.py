"""What a model's error means for scheduling."""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from taskyard.v1.task_pb2 import (
    FAILURE_CODE_CREDENTIAL_REJECTED,
    FAILURE_CODE_EXECUTOR_FAILED,
    FAILURE_CODE_QUOTA_EXCEEDED,
    FAILURE_CODE_TRANSIENT,
    FailureCode,
)
from taskyard_node.contract import AttemptFailed

_LONGEST_WAIT = 31 * 86400
_UNITS = {"ms": 0.001, "d": 86400, "h": 3600, "m": 60, "s": 1}
_SPAN = r"(\d+(?:\.\d+)?) ?(ms|d|h|m|s)[a-z]*"
_WAIT = re.compile(rf"(?:try again|retry|resets?) (?:in|after) ((?:{_SPAN} ?)+)", re.IGNORECASE)
_STATUS = re.compile(r"(?<![\w.:/-])(401|429|50[0234]|529)(?![\w/-]|[.,]\d| tokens)")
_WORDS = {
    FAILURE_CODE_QUOTA_EXCEEDED: r"rate.?limit|usage.limit|spend.limit|quota|too many requests"
    r"|credit balance",
    FAILURE_CODE_CREDENTIAL_REJECTED: r"unauthori[sz]ed|authentication|api.key|not logged in"
    r"|(log|sign) in again",
    FAILURE_CODE_TRANSIENT: r"overloaded|server (had an )?error|unavailable|bad gateway|high demand|timed out"
    r"|connection|(unable to|cannot) connect|disconnected|error sending request|ECONN",
}
_TOO_LARGE = re.compile(
    r"request (is )?too large|tokens must be reduced|reduce your message size", re.IGNORECASE
)
_LIMIT_AND_SIZE = re.compile(r"Limit:? (\d{1,18}),(?: Used:? \d+,)? Requested:? ~?(\d{1,18})")


class ConversationRefused(Exception):
    """The agent does not know the conversation that it was asked to continue."""


def is_too_large(message: str) -> bool:
    """Whether a limit refuses this one request for its size, so that no wait would help."""
    sizes = _LIMIT_AND_SIZE.search(message)
    return bool(_TOO_LARGE.search(message) or (sizes and int(sizes[2]) > int(sizes[1]) > 0))


def classify(message: str, status: int | None = None) -> FailureCode.ValueType:
    """By the HTTP status where there is one. Only errors come here, never what a model or tool wrote."""
    if not status and (found := _STATUS.search(message)):
        status = int(found[1])
    if status == 401:
        return FAILURE_CODE_CREDENTIAL_REJECTED
    if status in (402, 429):
        return FAILURE_CODE_QUOTA_EXCEEDED
    if status and (status >= 500 or status == 408):
        return FAILURE_CODE_TRANSIENT
    named = (code for code, words in _WORDS.items() if re.search(words, message, re.IGNORECASE))
    return next(named, FAILURE_CODE_EXECUTOR_FAILED)


def model_failure(
    message: str,
    *,
    status: int | None = None,
    code: FailureCode.ValueType | None = None,
    wait: float | None = None,
) -> AttemptFailed:
    if is_too_large(message):
        return AttemptFailed(FAILURE_CODE_EXECUTOR_FAILED, message)
    code = code or classify(message, status)
    if code == FAILURE_CODE_TRANSIENT:  # Naming a wait tells the scheduler that this is an outage.
        return AttemptFailed(code, message, retry_after=min(wait, _LONGEST_WAIT) if wait and wait > 0 else 0)
    if code != FAILURE_CODE_QUOTA_EXCEEDED:
        return AttemptFailed(code, message)
    wait = _wait_named_in(message) if wait is None else wait
    known = wait is not None and math.isfinite(wait)
    return AttemptFailed(code, message, retry_after=min(max(wait or 0, 1), _LONGEST_WAIT) if known else None)


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The wait that a response asks for. Retry-After holds either seconds or a date."""
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        value = headers["retry-after"]
        return parsedate_to_datetime(value).timestamp() - time.time() if ":" in value else float(value)
    return None


def seconds_in(span: str) -> float:
    """The length of a span such as "1m30s" or "2 hours"."""
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_SPAN, span.lower()))


def _wait_named_in(message: str) -> float | None:
    found = _WAIT.search(message)
    return seconds_in(found[1]) if found else None
