"""Checking what nodes send, so that the scheduler can trust its form."""

import re

from google.protobuf.duration_pb2 import Duration

from taskyard._support.limits import (
    KIB,
    MAX_CHOICES,
    MAX_NAME_LENGTH,
    MAX_NOTE_BYTES,
    MAX_QUESTION_BYTES,
    MAX_RESULT_BYTES,
    PROTOCOL_VERSION,
)
from taskyard.errors import TaskyardError, failed_precondition, invalid, quoted
from taskyard.redaction import start_of
from taskyard.v1.node_service_pb2 import (
    AttemptResult,
    AttemptUpdate,
    ConnectRequest,
    LocalRepositories,
    Register,
)
from taskyard.v1.question_pb2 import Question
from taskyard.v1.task_pb2 import FAILURE_CODE_LIMIT_EXCEEDED, Failure, Progress
from taskyard_common.offers import MAX_BRANCHES, MAX_REPOSITORIES
from taskyard_gateway.validation import fields

_NODE_ID = re.compile(r"[A-Za-z0-9._-]{1,64}")
_MAX_CHECKPOINT_BYTES = 128 * KIB
_MAX_REPOSITORIES_BYTES = 128 * KIB


def check_register(request: ConnectRequest) -> None:
    if not request.HasField("register"):
        raise invalid("The stream's first message must have `register`")
    register: Register = request.register
    if not register.protocol_version or abs(register.protocol_version - PROTOCOL_VERSION) > 1:
        raise failed_precondition(
            f"The node speaks protocol {register.protocol_version} and the gateway {PROTOCOL_VERSION}: "
            "run releases that are at most one apart"
        )
    offer = register.offer
    if not _NODE_ID.fullmatch(offer.id):
        raise invalid(
            f"The node id {quoted(offer.id)} will not do: "
            "use up to 64 letters, digits, dots, dashes and underscores"
        )
    for field in ("name", "machine", "kind", "isolation"):
        fields.line(field, getattr(offer, field))
    fields.between("slots", offer.slots, 1, 100_000)
    fields.between("cost", offer.cost, 0, 10**9)
    fields.names("executors", [executor.name for executor in offer.executors], 256)
    for executor in offer.executors:
        fields.line("An executor's account", executor.account)
        if "/" in (executor.account or executor.name):  # It would read as another workspace's.
            raise invalid(f"The account {quoted(executor.account or executor.name)} has a slash: remove it")
        fields.line("An executor's kind", executor.kind)
        fields.names("An executor's models", executor.models, 256)
        fields.names("An executor's efforts", executor.efforts, 32)
    fields.names("capabilities", offer.capabilities, 256)
    fields.names("features", offer.features, 256)
    fields.names("checks", offer.checks, 256, MAX_NOTE_BYTES)
    fields.names("repos", offer.repos, 1000, 2 * KIB)


def _sanitise_repositories(local: LocalRepositories) -> None:
    del local.repositories[MAX_REPOSITORIES:]
    for each in local.repositories:
        del each.branches[MAX_BRANCHES:]
    while local.ByteSize() > _MAX_REPOSITORIES_BYTES:
        del local.repositories[-1]


def sanitise(request: ConnectRequest, size: int) -> None:
    """Make reports acceptable in place. Refusing one would only have its node send it again for ever."""
    if len(request.fault) > KIB:
        request.fault = start_of(request.fault, KIB)
    if request.heartbeat.HasField("local"):
        _sanitise_repositories(request.heartbeat.local)
    for update in request.updates:
        sanitise_progress(update.progress)
        _sanitise_totals(update)
    for report in request.results:
        result = report.result
        _sanitise_duration(result.evidence.duration)
        plain = not (
            report.HasField("usage")
            or report.HasField("failure")
            or result.HasField("data")
            or result.HasField("receipt")
        )
        if not plain or size > _MAX_CHECKPOINT_BYTES:
            sanitise_result(report)


def sanitise_progress(progress: Progress) -> None:
    if len(progress.step) > KIB:
        progress.step = start_of(progress.step, KIB)
    if progress.percent > 100:
        progress.percent = 100


def sanitise_result(report: AttemptResult) -> None:
    _sanitise_totals(report)
    try:
        if (size := report.result.ByteSize()) > MAX_RESULT_BYTES:
            raise invalid(
                f"The result is {size:,} bytes and the limit is {MAX_RESULT_BYTES:,}: use an artifact"
            )
        fields.json_value("The result's data", report.result.data)
    except TaskyardError as error:
        report.ClearField("result")
        report.failure.CopyFrom(Failure(code=FAILURE_CODE_LIMIT_EXCEEDED, message=error.message))
    receipt = report.result.receipt
    for check in (*receipt.checks, *receipt.original_checks):
        _sanitise_duration(check.duration)
    failure = report.failure
    if len(failure.message) > MAX_NOTE_BYTES:
        failure.message = start_of(failure.message, MAX_NOTE_BYTES)
    if not _is_valid(failure.retry_after):
        failure.ClearField("retry_after")


def _is_valid(length: Duration) -> bool:
    return 0 <= length.seconds < 10**8 and 0 <= length.nanos < 1_000_000_000


def _sanitise_duration(length: Duration) -> None:
    """Clear a duration that JSON cannot show, which would break every HTTP list that holds its task."""
    if not _is_valid(length):
        length.Clear()


def _sanitise_question(question: Question) -> None:
    question.id, question.topic = question.id[:64] or "-", question.topic[: 2 * MAX_NAME_LENGTH]
    question.text = question.text.encode()[:MAX_QUESTION_BYTES].decode(errors="ignore")
    choices = (" ".join(choice.split())[:MAX_NAME_LENGTH] for choice in question.choices[:MAX_CHOICES])
    question.choices[:] = list(filter(None, choices))
    question.only_choices &= bool(question.choices)
    question.DiscardUnknownFields()


def _sanitise_totals(report: AttemptUpdate | AttemptResult) -> None:
    if report.HasField("question"):
        _sanitise_question(report.question)
    if report.HasField("usage") and not all(0 <= amount <= 10**12 for _, amount in report.usage.ListFields()):
        report.ClearField("usage")
    if report.checkpoint.ByteSize() > _MAX_CHECKPOINT_BYTES:
        report.ClearField("checkpoint")
