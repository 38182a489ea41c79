"""A task that moves another's work onto a branch."""

import shlex
from contextlib import AsyncExitStack

from taskyard.errors import quoted
from taskyard.v1.task_pb2 import (
    FAILURE_CODE_MERGE_CONFLICT,
    FAILURE_CODE_SETUP_FAILED,
    FAILURE_CODE_VERIFY_FAILED,
    Result,
)
from taskyard_common.landing import listed
from taskyard_node.contract import AttemptFailed
from taskyard_node.handlers.task import Handler
from taskyard_node.landing.delta import BranchDelta
from taskyard_node.landing.replay import Replay
from taskyard_node.task_io import prompts
from taskyard_node.workdir import RepositoryWorkdir
from taskyard_node.workdir.commits.history import trailer
from taskyard_node.workdir.failures import failing_as


class RebaseHandler(Handler):
    """The workdir opens on the moved work, or on its conflicts. The executor runs only to fix a failure."""

    _workdir: RepositoryWorkdir
    _moved = ""
    _published: Result | None = None

    async def run(self, dependency_summary: str, cleanup: AsyncExitStack) -> None:
        self._tip, self._onto = self._workdir.start.target, quoted(self._spec.rebase.onto)
        await super().run(dependency_summary, cleanup)

    async def _first_prompt(self, dependency_summary: str) -> str:
        assignment, start = self._attempt.assignment, self._workdir.start
        texts = assignment.amendments[assignment.checkpoint.amendments_seen :]
        amendments = prompts.amended(texts)
        is_empty = (start.work or start.base) == self._tip
        if is_empty and not amendments:
            self._checks = []
        try:
            await self._commit_and_check(rounds=1)
        except AttemptFailed as failed:
            if not self._is_agent:
                raise self._with_no_agent(failed) from None
            if not (request := self._request_for_repair(failed)):
                raise
            return prompts.joined(self._situation(), request, amendments)
        output = f"{self._onto} already has the work" if is_empty else f"Rebased the work onto {self._onto}"
        self._answer = Result(output=f"{output}, at {self._tip[:12]}")
        if not self._is_agent:
            return "\n\n".join(texts)
        return amendments and prompts.joined(self._situation(), amendments)

    def _situation(self) -> str:
        earlier = "" if self._attempt.conversation.id else self._attempt.assignment.checkpoint.note
        return prompts.joined(
            f"The work in this directory has been moved onto {self._onto} as it is now, at {self._tip[:12]}. "
            "Keep both what the work set out to do and what has changed there since.",
            earlier and f"## The work\n{earlier}",
        )

    def _request_for_repair(self, failed: AttemptFailed) -> str:
        if failed.failure.code != FAILURE_CODE_MERGE_CONFLICT or failed.repair:
            return super()._request_for_repair(failed)
        request = (
            f"That left conflict markers, with {self._onto} on the first side. Resolve them in the files. "
            "No rebase is in progress, and the commits are made for you. They are in:"
        )
        return "\n".join([request, *self._workdir.conflicts[:100]])

    def _with_no_agent(self, failed: AttemptFailed) -> AttemptFailed:
        failure, executor = failed.failure, quoted(self._attempt.assignment.executor)
        asked = self._spec.rebase
        again = f"taskyard rebase {asked.task_id[:8]} --onto {shlex.quote(asked.onto)} --executor AGENT"
        remedy = f"{executor} is no agent, and cannot fix that. To have one do it, run: {again}"
        if failure.code == FAILURE_CODE_MERGE_CONFLICT:
            failure.message = f"{self._conflicts()}. {remedy}"
        elif failure.code == FAILURE_CODE_VERIFY_FAILED:
            failure.message, failure.final = f"Rebased onto {self._onto}: {failure.message}\n{remedy}", True
        return failed

    def _conflicts(self) -> str:
        return f"The work conflicts with {self._onto} in {listed(self._workdir.conflicts)}"

    async def _commit_and_check(self, rounds: int) -> None:
        try:
            await super()._commit_and_check(rounds)
        except AttemptFailed as failed:
            if failed.failure.code == FAILURE_CODE_MERGE_CONFLICT and self._workdir.conflicts:
                failed.failure.message = self._conflicts()
            raise

    async def _check(self, commit: str, rounds: int, *, protect: bool = False) -> None:
        workdir, task_id, self._moved = self._workdir, self._attempt.assignment.task_id, ""
        with failing_as(FAILURE_CODE_SETUP_FAILED, "Cannot rebase the work"):
            if not await workdir.git.is_ancestor(self._tip, commit):
                message = f"The work is no longer on top of {self._onto}, at {self._tip[:12]}"
                raise AttemptFailed(FAILURE_CODE_MERGE_CONFLICT, message, repair=f"{message}. Put it back.")
            if replay := await Replay.under(workdir.git, commit, self._tip, task_id):
                tree = await workdir.git.text("rev-parse", f"{commit}^{{tree}}")
                message = f"Adapt to the changes on {self._spec.rebase.onto}\n\n{trailer(task_id)}\n"
                commit = await replay.run(workdir, tree, message)
        self._moved = commit
        await super()._check(commit, rounds, protect=protect)

    async def wrap_up(self) -> None:
        """The result is the whole work, measured from the branch."""
        attempt, committed, self._committed = self._attempt, self._committed, False
        if committed and self._moved and not attempt.stopped:
            try:
                gains = BranchDelta(self._workdir, attempt.artifacts, self._folder)
                with failing_as(FAILURE_CODE_SETUP_FAILED, "Cannot pack the commit"):
                    await gains.measure(self._tip, self._moved)
                    await gains.upload_patch()
                    await gains.upload_bundle()
                self._published = gains.result
                attempt.report.result.MergeFrom(gains.result)
            except Exception as error:
                attempt.fail(error)
        await super().wrap_up()

    async def _save_checkpoint(self, ending: str, published: Result | None = None) -> None:
        await super()._save_checkpoint(ending, self._published)
