"""The one error that users see, in a form that crosses every process and protocol."""

from collections.abc import Mapping
from enum import IntEnum
from typing import Self

from taskyard.v1.task_service_pb2 import Refusal

# The reason of a refusal that the same call on fewer tasks would not get.
TOO_MANY = "TOO_MANY"
# That of a retry which needs a larger budget.
BUDGET_SPENT = "BUDGET_SPENT"


class Code(IntEnum):
    """gRPC's status codes, without the cost of importing gRPC."""

    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16


class TaskyardError(Exception):
    """A refusal whose message is one line with the cause and the remedy."""

    def __init__(
        self,
        code: Code,
        message: str,
        *,
        reason: str = "",
        metadata: Mapping[str, str] | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.reason = reason or code.name
        self.metadata = dict(metadata or {})
        self.retry_after = retry_after

    def to_refusal(self) -> Refusal:
        refusal = Refusal(
            code=self.code,
            message=self.message,
            reason=self.reason,
            metadata=self.metadata,
        )
        if self.retry_after is not None:
            refusal.retry_after.FromMicroseconds(round(self.retry_after * 1e6))
        return refusal

    @classmethod
    def from_refusal(cls, refusal: Refusal) -> Self:
        wait = refusal.retry_after.ToNanoseconds() / 1e9 if refusal.HasField("retry_after") else None
        return cls(
            Code(refusal.code),
            refusal.message,
            reason=refusal.reason,
            metadata=refusal.metadata,
            retry_after=wait,
        )


def invalid(message: str) -> TaskyardError:
    return TaskyardError(Code.INVALID_ARGUMENT, message)


def not_found(message: str) -> TaskyardError:
    return TaskyardError(Code.NOT_FOUND, message)


def denied(message: str) -> TaskyardError:
    return TaskyardError(Code.PERMISSION_DENIED, message)


def failed_precondition(message: str) -> TaskyardError:
    """The request is sound, but the thing that it names is in the wrong state for it."""
    return TaskyardError(Code.FAILED_PRECONDITION, message)


def unavailable(message: str) -> TaskyardError:
    return TaskyardError(Code.UNAVAILABLE, message)


def overloaded(message: str, retry_after: float) -> TaskyardError:
    return TaskyardError(Code.RESOURCE_EXHAUSTED, message, retry_after=retry_after)


def quoted(text: str, limit: int = 80) -> str:
    """Users' text as it may stand in a message: short, on one line, with control characters escaped."""
    if len(text) <= limit:
        return repr(text)
    from taskyard.redaction import start_of  # Its patterns take a while to compile.

    return repr(start_of(text, limit) + "…")
