"""What every attempt has, whether it runs in the node or in a process of its own."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from functools import cached_property
from typing import Generic, TypeVar

import structlog

from taskyard import guard
from taskyard._git.command import without_credentials
from taskyard._git.repos import repo_allowed
from taskyard._support.limits import DEFAULT_TIMEOUT_SECONDS, MAX_NAME_LENGTH
from taskyard._support.times import seconds
from taskyard.errors import TaskyardError, quoted
from taskyard.v1.log_pb2 import LOG_KIND_NOTICE, LogEntry
from taskyard.v1.node_service_pb2 import (
    Amend,
    Assignment,
    AttemptResult,
    AttemptUpdate,
    Dependency,
    ListDependenciesRequest,
    ListDependenciesResponse,
)
from taskyard.v1.question_pb2 import Question
from taskyard.v1.task_pb2 import (
    FAILURE_CODE_CREDENTIAL_REJECTED,
    FAILURE_CODE_EXECUTOR_FAILED,
    FAILURE_CODE_GUARD_HELD,
    FAILURE_CODE_INVALID_TASK,
    FAILURE_CODE_NODE_FAULT,
    FAILURE_CODE_QUOTA_EXCEEDED,
    FAILURE_CODE_SETUP_FAILED,
    FAILURE_CODE_TIMEOUT,
    FAILURE_CODE_TRANSIENT,
    Failure,
    Progress,
)
from taskyard_node.attempts.resources import NodeResources
from taskyard_node.connection.gateways import CALL_SECONDS
from taskyard_node.connection.logs import STREAMED, RunLog
from taskyard_node.connection.transfers import Transfers
from taskyard_node.contract import AnyExecutor, AttemptFailed
from taskyard_node.task_io.results import make_sendable, over_limit, storable
from taskyard_node.task_io.secrets import Secrets, passed_secrets

log = structlog.get_logger()

ExecutorType = TypeVar("ExecutorType", bound=AnyExecutor)

# Each progress report is a stored event. After this many, only the latest of each sweep is sent.
_PROMPT_PROGRESS_REPORTS = 100
# These park an account, a login or the node, which prefetched tasks would only meet again.
_STOPS_WORK = (FAILURE_CODE_QUOTA_EXCEEDED, FAILURE_CODE_CREDENTIAL_REJECTED, FAILURE_CODE_NODE_FAULT)


class Attempt(ABC, Generic[ExecutorType]):
    # Class attributes and cached properties, so that a small task pays for none of them.
    stopped = False
    dropped = False
    _has_logged = False
    _log_failure: Failure | None = None
    _progress_reports = 0
    _unsent_progress: Progress | None = None

    def __init__(self, resources: NodeResources, assignment: Assignment, executor: ExecutorType) -> None:
        self.resources = resources
        self.executor = executor
        self.assignment = assignment
        self.token = assignment.attempt_token
        self._started = resources.clock.now()
        resources.attempts[self.token] = self

    @abstractmethod
    def stop(self, failure: Failure) -> None:
        """End the work early, and report this failure. Once the work has ended it does nothing."""

    @abstractmethod
    def drop(self) -> None:
        """End the work and report nothing, for the attempt is no longer this node's."""

    def pause(self) -> None:
        pass

    def resume(self) -> None:
        pass

    def amend(self, amend: Amend) -> None:
        pass

    def answer(self, question: Question) -> None:
        pass

    def resend_updates(self) -> None:
        """Send again what a broken stream may have lost."""

    @property
    def amendments_given(self) -> int:
        """How many of the task's amendments the executor has had."""
        return len(self.assignment.amendments)

    def elapsed(self) -> float:
        return self.resources.clock.now() - self._started

    @property
    def timeout(self) -> float:
        return seconds(self.assignment.spec.timeout) or DEFAULT_TIMEOUT_SECONDS

    def too_late_to_store(self) -> AttemptFailed:
        message = (
            f"Its results were not stored {self.resources.config.limits.wrap_up_seconds:g} s after its "
            f"timeout of {self.timeout:g} s: see the scheduler's log, or raise --timeout"
        )
        return AttemptFailed(FAILURE_CODE_TIMEOUT, message)

    def tick(self) -> None:
        self._send_progress()
        if self.elapsed() > (limit := self.timeout):
            message = f"The attempt ran past its timeout of {limit:g} s: raise --timeout, or split the task"
            self.stop(Failure(code=FAILURE_CODE_TIMEOUT, message=message))

    async def admit(self) -> None:
        """Check again what the scheduler has checked, since the node's operator answers for this machine."""
        spec, patterns = self.assignment.spec, self.resources.config.repos
        if spec.repo and not (
            repo_allowed(patterns, spec.repo) or repo_allowed(patterns, spec.source.origin)
        ):
            name = quoted(without_credentials(spec.repo), 200)
            message = f"The repository {name} is outside this node's list: add it to `repos`"
            raise AttemptFailed(FAILURE_CODE_INVALID_TASK, message)
        if self.assignment.guard:
            added = "\n".join(self.assignment.amendments)
            # In a thread, since a long text takes seconds and heartbeats must go on.
            if reason := await asyncio.to_thread(lambda: guard.inspect_spec(spec) or guard.inspect(added)):
                raise AttemptFailed(FAILURE_CODE_GUARD_HELD, reason)

    @cached_property
    def secrets(self) -> Secrets:
        """The secrets that this attempt could read. Only these are redacted from what it prints."""
        resources = self.resources
        if self.executor.traits.sees_node_secrets or resources.config.isolation == "host":
            return resources.secrets
        passed = passed_secrets(resources.config.executors[self.assignment.executor].permissions().variables)
        return Secrets([*self._own_secrets(), *passed], resources.secrets)

    def _own_secrets(self) -> list[str]:
        token = self.resources.gateways.token
        return [token, *self.resources.workdirs.secrets_for(self.assignment.spec), *self.executor.secrets()]

    def learn_secrets(self) -> set[str]:
        """Take in logins that were renewed since the attempt began."""
        self.secrets.learn(self._own_secrets())
        return self.secrets.values

    @cached_property
    def artifacts(self) -> Transfers:
        return Transfers(self.resources.gateways, self.assignment)

    @cached_property
    def run_log(self) -> RunLog:
        return RunLog(self.resources.logs, self.secrets, self.assignment)

    async def log(self, entry: LogEntry) -> None:
        if entry.kind not in STREAMED:
            self.secrets.learn(self.executor.secrets())  # The agent may have renewed its login.
        self.log_now(entry)
        await self.resources.logs.room()

    def log_now(self, entry: LogEntry) -> None:
        if self.token in self.resources.attempts and not self.dropped:
            self._has_logged = True
            self.run_log.add(entry)

    def log_too_large(self) -> None:
        message = (
            "Its log filled the database's disk and was deleted: have it print less, or enlarge that disk"
        )
        self._log_failure = over_limit(message).failure
        self.run_log.close()
        self.stop(self._log_failure)

    def notice(self, text: str) -> None:
        self.log_now(LogEntry(kind=LOG_KIND_NOTICE, text=text))

    def progress(self, progress: Progress) -> None:
        step = self.secrets.redactor.text(progress.step)[:MAX_NAME_LENGTH]
        percent = min(progress.percent, 100) if progress.HasField("percent") else None
        self._unsent_progress = Progress(step=step, percent=percent)
        self._has_logged = True
        self._progress_reports += 1
        if self._progress_reports <= _PROMPT_PROGRESS_REPORTS:
            self._send_progress()

    def _send_progress(self) -> None:
        if self._unsent_progress is not None:
            self.send_update(AttemptUpdate(progress=self._unsent_progress))
            self._unsent_progress = None

    def send_update(self, update: AttemptUpdate) -> None:
        if self.token in self.resources.attempts and not self.dropped:
            update.task_id, update.attempt_token = self.assignment.task_id, self.token
            self.resources.reports.update(update)

    async def dependency_pages(self) -> AsyncIterator[Sequence[Dependency]]:
        yield self.assignment.dependencies
        page_token = self.assignment.dependencies_page_token
        while page_token:
            page = await self._list_dependencies(page_token)
            yield page.dependencies
            page_token = page.next_page_token

    async def _list_dependencies(self, page_token: str) -> ListDependenciesResponse:
        request = ListDependenciesRequest(
            task_id=self.assignment.task_id, attempt_token=self.token, page_token=page_token
        )
        return await self.resources.gateways.call(
            lambda gateway: gateway.nodes.ListDependencies(
                request, metadata=gateway.metadata, timeout=CALL_SECONDS
            )
        )

    def failure_of(self, error: BaseException) -> Failure:
        if isinstance(error, AttemptFailed):
            return error.failure
        if isinstance(error, TaskyardError):
            return Failure(code=FAILURE_CODE_TRANSIENT, message=error.message)
        cause = storable(f"{type(error).__name__}: {error}")
        if isinstance(error, OSError):
            return Failure(code=FAILURE_CODE_SETUP_FAILED, message=f"The node could not go on ({cause})")
        log.error("attempt crashed", task_id=self.assignment.task_id, run=self.assignment.run, exc_info=error)
        return Failure(
            code=FAILURE_CODE_EXECUTOR_FAILED, message=f"A fault in the node ({cause}): see its log"
        )

    def finalize(self, report: AttemptResult) -> None:
        """Make the report fit to send. It never raises, or the attempt would keep its slot for ever."""
        try:
            self.secrets.learn(self.executor.secrets())
            make_sendable(report, self.secrets)
        except Exception as error:
            report.ClearField("result")
            report.failure.CopyFrom(self.failure_of(error))
            make_sendable(report, self.secrets)
        report.task_id, report.attempt_token = self.assignment.task_id, self.token
        stamp(report, self.elapsed(), self.amendments_given)

    def send(self, report: AttemptResult) -> None:
        """Give up the slot, and report unless the attempt was dropped."""
        reports = self.resources.reports
        self._send_progress()
        if self.resources.attempts.pop(self.token, None) is None:
            return
        if self.dropped:
            reports.free_slot()
        else:
            if self._log_failure:
                report.failure.CopyFrom(self._log_failure)
            reports.add_result(report.task_id, self.token, report.ByteSize()).CopyFrom(report)
            reports.completed += not (report.HasField("failure") or report.HasField("callback_lease"))
            if not (self.executor.traits.is_agent or self.assignment.spec.repo):
                self.resources.window.record(self.assignment.executor, self.token, self.elapsed())
            if report.failure.code in _STOPS_WORK or report.failure.HasField("retry_after"):
                self.resources.slots.give_back_all()
        self.resources.slots.fill()


def stamp(report: AttemptResult, took: float, amendments_seen: int) -> None:
    """What every report has. Fields that would be zero are skipped, since each costs time to set."""
    stored = report.result.evidence.duration
    stored.nanos = int(took % 1 * 1e9)
    if took >= 1:
        stored.seconds = int(took)
    if amendments_seen:
        report.amendments_seen = amendments_seen
