"""The steps of a task in a workdir: turns, checks, checkpoints, and collecting the outcome."""

import asyncio
from collections.abc import Coroutine, Sequence
from contextlib import AsyncExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from taskyard._git.repos import repo_allowed
from taskyard._support.concurrency import until_first_ends
from taskyard._support.limits import DEFAULT_VERIFY_ROUNDS
from taskyard.errors import TaskyardError
from taskyard.v1.log_pb2 import LOG_KIND_PROMPT, LogEntry
from taskyard.v1.task_pb2 import (
    FAILURE_CODE_INVALID_OUTPUT,
    FAILURE_CODE_INVALID_TASK,
    FAILURE_CODE_MERGE_CONFLICT,
    STAGE_PLAN,
    STAGE_REVIEW,
    Checkpoint,
    Receipt,
    Result,
)
from taskyard_node.attempts.process import ProcessAttempt
from taskyard_node.contract import AttemptFailed
from taskyard_node.handlers.artifact_folder import ArtifactFolder
from taskyard_node.handlers.conversations import Conversations
from taskyard_node.handlers.dialogue import Dialogue
from taskyard_node.handlers.guidance import give_guidance
from taskyard_node.handlers.runtime import Runtime
from taskyard_node.handlers.stopwatch import Stopwatch
from taskyard_node.task_io import prompts
from taskyard_node.task_io.attachments import about_attachments
from taskyard_node.task_io.inputs import plain_input
from taskyard_node.task_io.results import redacted
from taskyard_node.verification import output_schema
from taskyard_node.verification.checks import Check
from taskyard_node.workdir import Workdir

Value = TypeVar("Value")

_DESCRIPTION_LENGTH = 8000


class Handler:
    """The steps that every kind of task shares. A subclass replaces those that differ."""

    def __init__(
        self,
        attempt: ProcessAttempt,
        workdir: Workdir,
        runtime: Runtime,
        folder: Path,
        checks: Sequence[Check],
    ) -> None:
        self._attempt, self._workdir, self._runtime, self._folder = attempt, workdir, runtime, folder
        self._spec, self._secrets = attempt.assignment.spec, attempt.secrets
        self._only_reads = self._spec.step.stage in (STAGE_PLAN, STAGE_REVIEW)
        self._checks = checks or ([] if self._only_reads else runtime.default_checks())
        self._traits = attempt.executor.traits
        self._is_agent = self._traits.is_agent
        self._conversations = Conversations(
            attempt, attempt.executor, attempt.artifacts, self._secrets, folder
        )
        self._artifact_folder = ArtifactFolder(folder, attempt.artifacts, self._secrets)
        self._answer = Result()
        self._dialogue = Dialogue(attempt, workdir)
        self._receipt = Receipt()
        self._stopwatch = Stopwatch(attempt.elapsed)
        self._amendments_held = 0
        self._is_guided = False
        self._was_reminded = False
        self._started = False
        # From a commit until the next turn.
        self._committed = False
        self._saving = asyncio.Lock()
        self._publishing: asyncio.Task[Result] | None = None

    @property
    def _first_commit_is_final(self) -> bool:
        """If so, the commit is uploaded while its checks run."""
        return False

    async def run(self, dependency_summary: str, cleanup: AsyncExitStack) -> None:
        cleanup.push_async_callback(self._stop_publishing)
        await self._artifact_folder.restore(self._attempt.assignment.checkpoint, self._attempt.note)
        about_environment = await self._runtime.open(cleanup)
        if cause := await self._conversations.restore():
            self._attempt.note(f"Started a new conversation, because the saved one is unusable: {cause}")
        self._started = True
        self._attempt.questions.save_work = partial(self._save_unfinished, "it waits for an answer.")
        if (prompt := await self._first_prompt(dependency_summary)) and self._is_agent:
            prompt = prompts.joined(prompt, about_environment)
        if self._is_agent:
            prompt = self._dialogue.opening(prompt)
        beside = (self._save_periodically(), self._attempt.fetch_amended_files(self._folder))
        await until_first_ends(self._take_turns(prompt), *beside)

    async def _first_prompt(self, dependency_summary: str) -> str:
        attempt, assignment = self._attempt, self._attempt.assignment
        # In a pipeline, a command gets the same prompt as an agent.
        if not self._is_agent and not self._spec.HasField("step"):
            return plain_input(assignment)
        if attempt.conversation.id:
            prompt = prompts.resuming(assignment)
        else:
            prompt = prompts.opening(assignment, dependency_summary, self._folder / "input/dependencies.json")
        return prompts.joined(prompt, self._workdir.resumed, prompts.conflicts(self._workdir.conflicts))

    async def _take_turns(self, prompt: str) -> None:
        allowed = (self._spec.verify_rounds or DEFAULT_VERIFY_ROUNDS) if self._is_agent else 1
        rounds = 0
        while prompt:
            await self._turn(prompt)
            reply = await self._dialogue.reply(self._answer) if self._is_agent else ""
            if prompt := prompts.joined(reply, self._new_instructions()):
                continue
            rounds += 1
            try:
                await self._commit_and_check(rounds)
            except AttemptFailed as failed:
                if rounds >= allowed + self._was_reminded or not (prompt := self._request_for_repair(failed)):
                    raise
            prompt = prompts.joined(prompt, self._new_instructions())

    async def _turn(self, prompt: str) -> None:
        attempt = self._attempt
        with self._stopwatch.measuring("setup_ms"):  # It starts the services.
            news = await self._runtime.before_turn()
        self._committed, self._receipt = False, Receipt()
        await attempt.resources.clock.until_running()
        if self._is_agent:
            prompt = prompts.joined(prompt, news)
            if not self._is_guided and self._traits.starts_processes:
                prompt = prompts.joined(prompt, about_attachments(attempt.attachments))
            if not self._is_guided:
                prompt, self._is_guided = prompts.joined(prompt, await give_guidance(attempt)), True
            await attempt.log(LogEntry(kind=LOG_KIND_PROMPT, text=prompt))
        try:
            async with self._dialogue.turn() if self._is_agent else nullcontext():
                with self._stopwatch.measuring("agent_ms"):
                    self._answer = await attempt.executor.turn(attempt, prompt)
        except AttemptFailed as failed:
            self._answer = failed.result or self._answer
            raise
        self._amendments_held = attempt.amendments_given
        await attempt.end_output()
        attempt.run_log.end_streams()

    def _new_instructions(self) -> str:
        if not self._is_agent:
            return ""
        waiting = self._attempt.amendments
        return prompts.amended([waiting.get_nowait() for _ in range(waiting.qsize())])

    async def _commit_and_check(self, rounds: int) -> None:
        if self._spec.output_schema:
            await output_schema.fill_data(self._spec.output_schema, self._answer, self._secrets)
        answer = self._answer.output if self._is_agent and not self._spec.output_schema else ""
        # Cut after a margin, so that no half of a secret is left.
        texts = (
            self._secrets.redactor.text(text[: 4 * _DESCRIPTION_LENGTH])
            for text in (self._spec.prompt, answer)
        )
        async with self._saving:
            commit = await _shielded(self._workdir.commit(*(text[:_DESCRIPTION_LENGTH] for text in texts)))
            self._committed = True
        if self._first_commit_is_final:
            self._publishing = asyncio.create_task(self._workdir.publish())
        await self._check(commit, rounds, protect=not self._only_reads)

    async def _check(self, commit: str, rounds: int, *, protect: bool = False) -> None:
        self._receipt = Receipt(commit_sha=commit, rounds=rounds)
        with self._stopwatch.measuring("checks_ms"):
            await self._runtime.check(commit, self._checks, self._receipt, protect=protect)

    def _request_for_repair(self, failed: AttemptFailed) -> str:
        if failed.repair:
            return failed.repair
        if failed.failure.code == FAILURE_CODE_INVALID_OUTPUT:
            return prompts.wrong_answer(failed.failure.message)
        if failed.failure.code == FAILURE_CODE_MERGE_CONFLICT:
            return prompts.conflicts(self._workdir.conflicts)
        return ""

    async def _save_periodically(self) -> None:
        resources = self._attempt.resources
        while True:
            await resources.clock.sleep(resources.config.checkpoint_seconds)
            await self._save_unfinished("it was cut short.")

    async def _save_unfinished(self, ending: str) -> None:
        async with self._saving:
            if not self._committed:
                await self._save_checkpoint(ending)

    async def _save_checkpoint(self, ending: str, published: Result | None = None) -> None:
        """Failing to make one fails nothing."""
        attempt = self._attempt
        if not self._traits.resumes and published is None:
            return
        try:
            checkpoint, unsaved = await self._saved_files(published)
        except (AttemptFailed, TaskyardError, OSError) as error:
            attempt.note(f"No checkpoint was saved: {error}")
            return
        if unsaved:
            attempt.note(f"The checkpoint is not whole. {unsaved}")
            ending = f"{ending}\n{unsaved}"
        if cause := await self._conversations.save(checkpoint):
            attempt.note(f"The checkpoint lacks the conversation: {cause}")
        earlier = attempt.assignment.checkpoint.bundle_artifact_id or attempt.report.HasField("checkpoint")
        if checkpoint.ByteSize() or earlier:
            redact = self._secrets.exact.text
            checkpoint.executor = attempt.assignment.executor
            checkpoint.amendments_seen = self._amendments_held
            checkpoint.answers_seen = self._dialogue.answers_held
            if self._runtime.history.ByteSize():
                checkpoint.check_history.CopyFrom(self._runtime.history)
            checkpoint.note = prompts.handoff(attempt.assignment, ending, attempt.last_message, redact)
            attempt.save(checkpoint)

    async def _saved_files(self, published: Result | None) -> tuple[Checkpoint, str]:
        """Also says what it lacks."""
        workdir = self._workdir
        if published is None:
            checkpoint, unsaved = await workdir.snapshot(), workdir.unsaved
        else:
            unsaved = ""
            checkpoint = Checkpoint(
                commit_sha=published.commit_sha,
                base_sha=published.base_sha,
                bundle_artifact_id=published.bundle_artifact_id,
                start_sha=published.line.start_sha,
                branch=workdir.head_branch,
            )
        if self._is_agent:
            unsaved = f"{unsaved} {await self._artifact_folder.save(checkpoint)}".strip()
        return checkpoint, unsaved

    async def wrap_up(self) -> None:
        """Fill in the report, however the work ended."""
        attempt, report = self._attempt, self._attempt.report
        attempt.learn_secrets()
        await self._runtime.stop()
        self._describe(report.result)
        if not self._started:
            return
        published = None
        try:
            # A change that failed its checks is published too, so that a person can look at it.
            if self._committed and not attempt.stopped:
                published = await (self._publishing or self._workdir.publish())
                report.result.MergeFrom(published)
            await self._store_output(report.result)
        except Exception as error:
            attempt.fail(error)
        # After a failure the checkpoint comes first: time may be short, and the checks' files stay out.
        if uploads_first := not report.HasField("failure"):
            await self._upload_artifacts()
        failed = report.HasField("failure")
        if failed or self._is_agent or self._spec.repo:
            ending = f"it did not finish. {report.failure.message}" if failed else "it finished."
            await self._save_checkpoint(ending, published if published and published.commit_sha else None)
        if not uploads_first:
            await self._upload_artifacts()

    async def _upload_artifacts(self) -> None:
        try:
            await self._runtime.upload_service_logs()
            await self._artifact_folder.upload(self._runtime.check_artifacts, self._attempt.note)
        except Exception as error:
            self._attempt.fail(error)

    async def _stop_publishing(self) -> None:
        if self._publishing:
            self._publishing.cancel()
            await asyncio.gather(self._publishing, return_exceptions=True)

    def _describe(self, result: Result) -> None:
        for note in self._workdir.notes:
            self._attempt.note(note)
        output, self._answer.output = self._answer.output, ""
        result.MergeFrom(self._answer)
        self._answer.output = output
        if self._traits.starts_processes or self._checks:
            result.evidence.isolation = self._attempt.resources.isolation.mode
        config, repo = self._attempt.resources.config, self._spec.repo
        if repo.startswith(("/", "file://")) and repo_allowed(config.repos, repo):
            result.evidence.machine = config.machine
        if self._stopwatch.timing is not None:
            result.evidence.timing.CopyFrom(self._stopwatch.timing)
        if self._receipt.checks or self._receipt.verdict:
            result.receipt.CopyFrom(self._receipt)

    async def _store_output(self, result: Result) -> None:
        attempt = self._attempt
        await attempt.end_output()
        if not attempt.output:
            await attempt.output.write(await redacted(self._secrets.exact, self._answer.output))
        await attempt.output.store(result, attempt.artifacts)


class TaskHandler(Handler):
    """An ordinary task, or a pipeline's subtask."""

    @property
    def _first_commit_is_final(self) -> bool:
        return not self._is_agent  # Only an agent gets another turn.

    async def _check(self, commit: str, rounds: int, *, protect: bool = False) -> None:
        if self._is_agent and (aside := self._workdir.left_aside) and not self._was_reminded:
            self._was_reminded = True
            raise AttemptFailed(FAILURE_CODE_INVALID_TASK, aside[0], repair=prompts.left_aside(aside))
        await super()._check(commit, rounds, protect=protect)


async def _shielded(step: Coroutine[Any, Any, Value]) -> Value:
    """Let git finish even if the attempt is stopped meanwhile, for a checkpoint is made of what it leaves."""
    task = asyncio.create_task(step)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.gather(task, return_exceptions=True)
        raise
