"""Attempts that run inside the node. Their path is kept lean: it has a few microseconds a task."""

import asyncio
import contextvars
from collections import deque
from collections.abc import Sequence

from taskyard._support.limits import MAX_INLINE_OUTPUT_BYTES
from taskyard.errors import quoted
from taskyard.v1.node_service_pb2 import AttemptResult, Dependency
from taskyard.v1.task_pb2 import (
    FAILURE_CODE_EXECUTOR_FAILED,
    FAILURE_CODE_INVALID_TASK,
    FAILURE_CODE_SETUP_FAILED,
    Failure,
    Result,
)
from taskyard_node.attempts.base import Attempt, stamp
from taskyard_node.attempts.resources import NodeResources
from taskyard_node.contract import AttemptFailed, Call, InProcessExecutor
from taskyard_node.task_io.results import Output, redacted, storable, summarize
from taskyard_node.verification import output_schema

# Text this long fits inline whatever its characters are, and however much redaction adds.
_SHORT_OUTPUT = MAX_INLINE_OUTPUT_BYTES // 16


class InProcessAttempt(Attempt[InProcessExecutor]):
    _worker: asyncio.Task[None] | None = None
    _ending: asyncio.Task[None] | None = None
    _ended = False

    async def run(self, worker: asyncio.Task[None] | None) -> None:
        self._worker = worker
        assignment = self.assignment
        spec = assignment.spec
        try:
            if assignment.guard or spec.repo or spec.verify:
                await self.admit()
            outcome = await self.executor.run(self)
            if spec.output_schema:
                outcome = await self._validated(outcome)
        except asyncio.CancelledError:
            if worker and worker.cancelling():
                raise
            failure = Failure(
                code=FAILURE_CODE_EXECUTOR_FAILED, message="Something that it awaited was cancelled"
            )
            outcome = AttemptResult(failure=failure)
        except Exception as error:
            left = error.result if isinstance(error, AttemptFailed) else None
            outcome = AttemptResult(failure=self.failure_of(error), result=left)
        if self._ended:
            return
        self._ended, self._worker = True, None  # The worker's context refers back to this attempt.
        if (
            isinstance(outcome, str)
            and len(outcome) < _SHORT_OUTPUT
            and outcome.isascii()
            and not self._has_logged
        ):
            self._complete(outcome)
        else:
            self._ending = self.resources.spawn(self._end(_as_report(outcome)))

    def _complete(self, output: str) -> None:
        """A short output needs no upload and no log flush, so it goes straight into the outgoing message."""
        resources, assignment = self.resources, self.assignment
        del resources.attempts[self.token]
        resources.reports.completed += 1
        report = resources.reports.add_result(assignment.task_id, self.token, 400 + 2 * len(output))
        result = report.result
        if output:
            shown = resources.secrets.redactor.text(output)
            if shown is not output:  # Rare, so only now is it worth working out the attempt's own secrets.
                shown, output = self.secrets.redactor.text(output), self.secrets.exact.text(output)
            result.output, result.summary = output, summarize(shown)
        took = resources.clock.now() - self._started
        stamp(report, took, len(assignment.amendments))
        resources.window.record(assignment.executor, self.token, took)

    async def _end(self, report: AttemptResult) -> None:
        output = Output(self.resources.state.attempts)
        try:
            text = report.result.output
            report.result.output = ""
            await output.write(await redacted(self.secrets.exact, text))
            await output.store(report.result, self.artifacts)
        except Exception as error:
            report.failure.CopyFrom(self.failure_of(error))
        finally:
            output.close()
        self.finalize(report)
        if self._has_logged:
            await self.run_log.flush()
        self.send(report)

    async def admit(self) -> None:
        await super().admit()
        if self.assignment.spec.verify:
            raise AttemptFailed(
                FAILURE_CODE_INVALID_TASK,
                f"The executor {quoted(self.assignment.executor)} has no workdir to run checks in: "
                "drop --verify, or use a command or an agent",
            )

    async def _validated(self, outcome: str | AttemptResult) -> AttemptResult:
        report = _as_report(outcome)
        if not report.HasField("callback_lease") and not report.HasField("failure"):
            await output_schema.fill_data(self.assignment.spec.output_schema, report.result)
        return report

    async def dependencies(self) -> Sequence[Dependency]:
        return [dependency async for page in self.dependency_pages() for dependency in page]

    def stop(self, failure: Failure) -> None:
        if self._interrupt():
            self._ending = self.resources.spawn(self._end(AttemptResult(failure=failure)))
        elif self._ending and self.elapsed() > self.timeout + self.resources.config.limits.wrap_up_seconds:
            self._ending.cancel()
            self.finalize(report := AttemptResult(failure=self.too_late_to_store().failure))
            self.send(report)

    def drop(self) -> None:
        self.dropped = True
        if not self._interrupt() and self._ending:
            self._ending.cancel()
        self.send(AttemptResult())

    def _interrupt(self) -> bool:
        # The function is not waited for: a thread cannot be stopped, and a coroutine may refuse to be.
        if self._ended:
            return False
        self._ended = self.stopped = True
        if self._worker:
            self._worker.cancel()
        return True


def _as_report(outcome: str | AttemptResult) -> AttemptResult:
    if isinstance(outcome, str):
        return AttemptResult(result=Result(output=storable(outcome)))
    return outcome


class Workers:
    """An asyncio task costs more than the rest of an attempt, so one worker runs attempts back to back.
    A spare is always on its way while any are waiting, and takes over if the worker suspends."""

    def __init__(self, resources: NodeResources) -> None:
        self._resources = resources
        self._workers: set[asyncio.Task[None]] = set()
        self._context = contextvars.copy_context()
        self._spare = False
        self.waiting: deque[InProcessAttempt] = deque()

    def wake(self) -> None:
        if self.waiting and not self._spare:
            self._spare = True
            self._workers.add(asyncio.create_task(self._work(), context=self._context.copy()))

    async def _work(self) -> None:
        self._spare = False
        worker, waiting, clock = asyncio.current_task(), self.waiting, self._resources.clock
        assert worker is not None
        try:
            self._resources.slots.fill()  # The worker before may be suspended, with slots freed behind it.
            while waiting and not clock.paused:
                attempt = waiting.popleft()
                if not self._spare:
                    self.wake()
                if not attempt.stopped:
                    await attempt.run(worker)
                    if attempt.stopped:
                        return
                if not waiting:
                    self._resources.slots.fill()
        finally:
            self._workers.remove(worker)


class MissingExecutor(InProcessExecutor):
    async def run(self, call: Call) -> str:
        message = f"This node has no executor {quoted(call.assignment.executor)}: add it to its config"
        raise AttemptFailed(FAILURE_CODE_SETUP_FAILED, message)
