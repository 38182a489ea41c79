"""An attempt with a workdir: its folders, its life, and its report. A handler does the work."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, Protocol

import structlog

from taskyard._support.times import seconds
from taskyard.v1.log_pb2 import LOG_KIND_STDOUT, LOG_KIND_TEXT, LOG_KIND_USAGE, LogEntry
from taskyard.v1.node_service_pb2 import Amend, Assignment, AttemptResult, AttemptUpdate
from taskyard.v1.question_pb2 import Question
from taskyard.v1.secret_service_pb2 import FetchSecretsRequest, FetchSecretsResponse
from taskyard.v1.task_pb2 import (
    FAILURE_CODE_EXECUTOR_FAILED,
    FAILURE_CODE_GAVE_UP,
    FAILURE_CODE_HANDED_BACK,
    FAILURE_CODE_LIMIT_EXCEEDED,
    FAILURE_CODE_NEEDS_INPUT,
    FAILURE_CODE_SETUP_FAILED,
    FAILURE_CODE_STALLED,
    Attachment,
    Checkpoint,
    Failure,
    FailureCode,
    Usage,
)
from taskyard_node.attempts.base import Attempt
from taskyard_node.attempts.dependencies import Dependencies, write_dependencies
from taskyard_node.attempts.inbox import Inbox
from taskyard_node.attempts.resources import NodeResources
from taskyard_node.connection.gateways import CALL_SECONDS
from taskyard_node.contract import (
    Access,
    AttachedFile,
    AttemptFailed,
    Confinement,
    Conversation,
    Executor,
    ToolServer,
)
from taskyard_node.limits.meter import Meter
from taskyard_node.questions.asking import Questions
from taskyard_node.questions.hosts import HostRequests
from taskyard_node.sandbox.network.gates import narrow_for
from taskyard_node.storage.folders import remove_tree
from taskyard_node.task_io import attachments
from taskyard_node.task_io.inputs import to_json
from taskyard_node.task_io.results import Output
from taskyard_node.verification import output_schema
from taskyard_node.verification.checks import Check, resolve

log = structlog.get_logger()

_MAX_NOTES = 20
_MAX_REFUSALS = 8
_MAY_LACK_A_HOST = (FAILURE_CODE_EXECUTOR_FAILED, FAILURE_CODE_SETUP_FAILED, FAILURE_CODE_GAVE_UP)


class AttemptHandler(Protocol):
    async def run(self, dependency_summary: str, cleanup: AsyncExitStack) -> None:
        """Do the task. The summary of its dependencies' results is for the prompt."""

    async def wrap_up(self) -> None:
        """Fill in the attempt's report, however the work ended."""


#: Takes the attempt, the assignment that its workdir starts from, its own folder and its checks.
OpenHandler = Callable[
    ["ProcessAttempt", Assignment, Path, Sequence[Check], AsyncExitStack], Awaitable[AttemptHandler]
]


class ProcessAttempt(Attempt[Executor]):
    """Implements contract.Run."""

    access: Access
    confinement: Confinement
    tool_server: ToolServer | None = None
    _meter: Meter

    def __init__(
        self, resources: NodeResources, assignment: Assignment, executor: Executor, open_handler: OpenHandler
    ) -> None:
        super().__init__(resources, assignment, executor)
        self._open_handler = open_handler
        self.place = resources.merge_lines.join(assignment)
        self.conversation = Conversation()
        self.attachments: list[AttachedFile] = []
        self.questions = Questions(
            self, lambda: resources.clock.sleep(resources.config.question_grace_seconds)
        )
        self.is_automatic = assignment.spec.automatic
        self.network = narrow_for(assignment.spec, resources.config, self._refused)
        self.host_requests = HostRequests(self.network, self.questions, self.is_automatic)
        self._inbox = Inbox(assignment)
        self.amendments = self._inbox.texts
        self.output = Output(resources.state.attempts)
        self.report = AttemptResult()
        self.last_message = ""
        self.refusals: list[str] = []
        self._stdout = self.secrets.exact.stream()
        self._handler: AttemptHandler | None = None
        self._step: asyncio.Task[None] | None = None
        self._stop_reason: Failure | None = None
        self._working = True
        self._last_output_at = 0.0
        self._frozen_at: float | None = None
        self._waits = 0
        self._confinements: set[Confinement] = set()
        self._log = log.bind(task_id=assignment.task_id, run=assignment.run, executor=assignment.executor)

    async def run(self) -> None:
        self._log.info("attempt started")
        async with AsyncExitStack() as cleanup:
            metering = self.resources.watchdog.metering(self.assignment.task_id, self.stop)
            self._meter = cleanup.enter_context(metering)
            cleanup.callback(self.output.close)
            await self._take_step(self._begin(cleanup), skip=self.stopped)
            self._working = False
            if self.place:
                self.place.leave()
            await self.questions.close()
            if self._stop_reason:
                self.report.failure.CopyFrom(self._stop_reason)
            if self.report.failure.code == FAILURE_CODE_NEEDS_INPUT and self.questions.open:
                self.report.question.CopyFrom(self.questions.open)
            await self._take_step(self._wrap_up(), skip=self.dropped)
            await self._take_step(self._judge(), skip=self.dropped)
            self.finalize(self.report)
            await self._take_step(self._persist(), skip=self.dropped)
            self.send(self.report)
            failure = FailureCode.Name(self.report.failure.code) if self.report.HasField("failure") else None
            self._log.info("attempt dropped" if self.dropped else "attempt ended", failure=failure)

    async def _take_step(self, step: Coroutine[Any, Any, None], skip: bool) -> None:
        """Run a step that stop or drop may cancel. The first failure is the one reported."""
        if skip:
            return step.close()
        self._step = asyncio.create_task(step)
        try:
            await self._step
        except asyncio.CancelledError as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            if not self.stopped:
                self.fail(error)
        except Exception as error:
            self.fail(error)

    def fail(self, error: BaseException) -> None:
        self._meter.saw(error)
        if not self.report.HasField("failure"):
            self.report.failure.CopyFrom(self.failure_of(error))
        elif not self.dropped:
            self.note(self.failure_of(error).message)

    async def _begin(self, cleanup: AsyncExitStack) -> None:
        resources, spec = self.resources, self.assignment.spec
        await resources.clock.until_running()
        await self.admit()
        checks = [resolve(check, resources.config) for check in spec.verify]
        if spec.output_schema:
            await output_schema.check(spec.output_schema)
        self.learn_secrets()

        folder = Path(mkdtemp(dir=resources.state.attempts, prefix=""))
        cleanup.push_async_callback(asyncio.to_thread, remove_tree, folder)
        for name in ("artifacts", "input"):
            (folder / name).mkdir()
        (folder / "input/payload.json").write_text(to_json(spec.payload), encoding="utf-8")
        self.attachments = await attachments.download(
            spec.attachments, self.artifacts, folder / attachments.FOLDER
        )
        found = await write_dependencies(
            self.dependency_pages(), folder / "input/dependencies.json", Dependencies.for_task(spec)
        )

        start = Assignment()
        start.CopyFrom(self.assignment)
        start.ClearField("dependencies")
        start.dependencies.extend(found.with_commits)
        if not self.executor.traits.resumes and not spec.follows:
            start.ClearField("checkpoint")
        if self.network:
            self.network.allow(await asyncio.to_thread(self.executor.model_hosts))
        self._handler = await self._open_handler(self, start, folder, checks, cleanup)
        self._stdout = self.secrets.exact.stream()
        try:
            await self._handler.run(found.digest, cleanup)
        except AttemptFailed as failed:
            if failed.failure.code not in _MAY_LACK_A_HOST:
                raise
            # An agent's own program tries hosts that it does not need.
            is_agents = self.executor.traits.is_agent and failed.failure.code != FAILURE_CODE_SETUP_FAILED
            raise self.host_requests.instead_of(failed, only_named=is_agents) from failed.__cause__

    async def fetch_secrets(self, names: Sequence[str]) -> FetchSecretsResponse:
        request = FetchSecretsRequest(task_id=self.assignment.task_id, attempt_token=self.token, names=names)
        return await self.resources.gateways.call(
            lambda gateway: gateway.secrets.FetchSecrets(
                request, metadata=gateway.metadata, timeout=CALL_SECONDS
            )
        )

    async def ask_for_hosts(self, refusals: int, output: str) -> bool:
        if self.place and self.place.is_checking_ahead:  # It may be another's work that wants the host.
            return False
        return await self.host_requests.after_failure(refusals, output)

    @property
    def allow_hosts(self) -> list[str]:
        config = self.resources.config
        return [*config.allow_hosts, *config.executors[self.assignment.executor].permissions().hosts]

    @asynccontextmanager
    async def confine(self, access: Access) -> AsyncIterator[Confinement]:
        """Its processes are paused and resumed with the attempt."""
        access = replace(access, on_refused=self._refused, gate=access.gate or self.network)
        with self._meter.writing(access):
            async with self.resources.isolation.confine(access, self._meter) as confinement:
                self._confinements.add(confinement)
                if self.resources.clock.paused:
                    confinement.pause()
                try:
                    yield confinement
                finally:
                    self._confinements.discard(confinement)
            if self._working:
                await self.resources.watchdog.check_disk(self._meter)

    def _refused(self, sentence: str) -> None:
        if sentence not in self.refusals and len(self.refusals) < _MAX_REFUSALS:
            self.refusals.append(sentence)
            self.note(sentence)

    @asynccontextmanager
    async def waiting(self) -> AsyncIterator[None]:
        self._frozen_at = frozen_at = self.elapsed()
        self._waits += 1
        try:
            yield
        finally:
            self._waits -= 1
            if not self._waits:
                self._started, self._frozen_at = self.resources.clock.now() - frozen_at, None

    def elapsed(self) -> float:
        return super().elapsed() if self._frozen_at is None else self._frozen_at

    async def _wrap_up(self) -> None:
        await self.resources.watchdog.check_disk(self._meter)
        # A checkpoint would copy the very files that there is no room for.
        if self._handler and self._meter.lacked not in ("disk", "files"):
            left = max(self.timeout - self.elapsed(), 0) + self.resources.config.limits.wrap_up_seconds
            if not await self.resources.clock.within(left, self._handler.wrap_up()):
                raise self.too_late_to_store()

    async def _judge(self) -> None:
        report = self.report
        self._meter.describe(report.result.evidence)
        failure = report.failure if report.HasField("failure") else None
        if (verdict := await self.resources.watchdog.judge(self._meter, failure)) and verdict != failure:
            report.failure.CopyFrom(verdict)
        if report.failure.code == FAILURE_CODE_LIMIT_EXCEEDED and self.place and self.place.has_checked_ahead:
            message = (
                "It went over a limit with other deliveries' work in its checkout, so it runs again alone"
            )
            report.failure.CopyFrom(Failure(code=FAILURE_CODE_HANDED_BACK, message=message))

    async def _persist(self) -> None:
        """Put the result on disk and the log in the store."""
        self.resources.reports.mark_saved(self.token)
        try:
            await asyncio.to_thread(self.resources.state.save_result, self.report)
        except OSError as error:
            self._log.warning("cannot keep the result on disk", cause=str(error))
        await self.resources.clock.within(self.resources.config.limits.wrap_up_seconds, self.run_log.flush())

    def stop(self, failure: Failure) -> None:
        if self._working and not self.stopped and not (self._step and self._step.done()):
            self.stopped, self._stop_reason = True, failure
            if self._step:
                self._step.cancel()

    def tick(self) -> None:
        super().tick()
        stall_timeout = seconds(self.assignment.spec.step.stall_timeout)
        if 0 < stall_timeout < self.elapsed() - self._last_output_at:
            message = f"It was silent for {stall_timeout:g} s: raise --stall-timeout if that is normal for it"
            self.stop(Failure(code=FAILURE_CODE_STALLED, message=message))

    def drop(self) -> None:
        if not self.dropped:
            self.stopped = self.dropped = True
            if self._step and not self._step.cancelling():
                self._step.cancel()

    def pause(self) -> None:
        for confinement in self._confinements:
            confinement.pause()

    def resume(self) -> None:
        for confinement in self._confinements:
            confinement.resume()

    def amend(self, amend: Amend) -> None:
        self._inbox.add(amend)

    async def fetch_amended_files(self, folder: Path) -> None:
        """Runs beside the turns, until it is cancelled."""

        async def fetch(files: Sequence[Attachment]) -> str:
            new = await attachments.download(files, self.artifacts, folder / attachments.FOLDER)
            replaced = {each.path for each in new}
            self.attachments = [*(each for each in self.attachments if each.path not in replaced), *new]
            return attachments.about_attachments(new) if self.executor.traits.starts_processes else ""

        await self._inbox.fetch_files(fetch)

    def answer(self, question: Question) -> None:
        self.questions.receive(question)

    @property
    def amendments_given(self) -> int:
        return self._inbox.received - self.amendments.qsize()

    def note(self, text: str) -> None:
        notes, kept = self.report.result.evidence.notes, self.secrets.redactor.text(text)[:1000]
        if kept not in notes:
            self.notice(text)
            if len(notes) < _MAX_NOTES:
                notes.append(kept)

    async def log(self, entry: LogEntry) -> None:
        if entry.kind == LOG_KIND_TEXT:
            self.last_message = entry.text
        await super().log(entry)

    def log_now(self, entry: LogEntry) -> None:
        self._last_output_at = self.elapsed()
        super().log_now(entry)

    async def write_output(self, text: str) -> None:
        self._last_output_at = self.elapsed()
        await self._keep_output(self._stdout.feed(text))

    async def end_output(self) -> None:
        await self._keep_output(self._stdout.flush())

    async def _keep_output(self, redacted: str) -> None:
        self.run_log.add_redacted(LOG_KIND_STDOUT, redacted)
        await self.output.write(redacted)
        await self.resources.logs.room()

    @property
    def cost_usd(self) -> float:
        return self.report.usage.cost_usd

    def add_usage(self, more: Usage) -> None:
        total = self.report.usage
        total.input_tokens += more.input_tokens
        total.cached_input_tokens += more.cached_input_tokens
        total.output_tokens += more.output_tokens
        total.cost_usd += more.cost_usd
        total.unpriced_tokens += more.unpriced_tokens
        self.log_now(LogEntry(kind=LOG_KIND_USAGE, usage=total))
        self.send_update(AttemptUpdate(usage=total))

    def save(self, checkpoint: Checkpoint) -> None:
        """Make this the task's checkpoint, now, unless the result is about to bring it."""
        if checkpoint != self.report.checkpoint:
            self.report.checkpoint.CopyFrom(checkpoint)
            if self._working or self.stopped:  # Its artifacts may take longer than it has left.
                self.send_update(AttemptUpdate(checkpoint=checkpoint))

    def resend_updates(self) -> None:
        usage = self.report.usage if self.report.HasField("usage") else None
        checkpoint = self.report.checkpoint if self.report.HasField("checkpoint") else None
        if usage or checkpoint:
            self.send_update(AttemptUpdate(usage=usage, checkpoint=checkpoint))
        self.questions.send()
