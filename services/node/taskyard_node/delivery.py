"""Landing a task's commit on a branch: merge, check, and push without force."""

from contextlib import AsyncExitStack

from taskyard.errors import quoted
from taskyard.v1.task_pb2 import (
    FAILURE_CODE_INVALID_TASK,
    FAILURE_CODE_MERGE_CONFLICT,
    FAILURE_CODE_VERIFY_FAILED,
    Result,
)
from taskyard_node.contract import AttemptFailed
from taskyard_node.work import Work
from taskyard_node.workdir.remote import BranchCheckedOut
from taskyard_node.workdir.repository import RepositoryWorkdir


class Delivery(Work):
    """The workdir opens on the branch's tip with the commit merged in."""

    async def do(self, digest: str, cleanup: AsyncExitStack) -> None:
        step, workdir = self._spec.step, self._workdir
        assert isinstance(workdir, RepositoryWorkdir)
        source = self._attempt.assignment.dependencies[0]
        name, branch = source.task_id[:8], quoted(step.into)
        if source.result.commit_sha != step.commit_sha:
            message = f"Task {name} did not end on commit {step.commit_sha[:12]}: merge the one in its result"
            raise AttemptFailed(FAILURE_CODE_INVALID_TASK, message)
        if workdir.start.base == workdir.start.target:  # As after a crash between the push and the report.
            self._answer = Result(
                commit_sha=step.commit_sha, output=f"{branch} already has {step.commit_sha}"
            )
            self._receipt.CopyFrom(source.result.receipt)
            return
        by_hand = f"taskyard fetch {name} && git merge taskyard/{name}"
        if workdir.conflicts:
            paths = ", ".join(map(quoted, workdir.conflicts[:10]))
            message = f"The commit conflicts with {branch} in {paths}. To merge it by hand, run: {by_hand}"
            raise AttemptFailed(FAILURE_CODE_MERGE_CONFLICT, message)
        try:
            await workdir.check_push(step.into)
            await self._verify(workdir.start.base, source.result)
            await self._attempt.services.clock.until_running()
            await workdir.push(step.into)
        except BranchCheckedOut as refusal:
            message = f"{refusal}, so it was not moved. To merge there by hand, run: {by_hand}"
            raise AttemptFailed(FAILURE_CODE_INVALID_TASK, message) from None
        tip, before = workdir.start.base, workdir.start.target
        self._answer = Result(commit_sha=tip, base_sha=before, output=f"Moved {branch} to {tip}")

    async def _verify(self, commit: str, earlier: Result) -> None:
        passed = {ran.command for ran in earlier.receipt.checks if not ran.exit_code}
        if earlier.receipt.commit_sha == commit and passed.issuperset(self._spec.verify):
            self._receipt.CopyFrom(earlier.receipt)
            self._attempt.note("The checks had passed on this very commit, and were not run again")
        else:
            try:
                await self._check(commit, rounds=1)
            except AttemptFailed as failed:
                if failed.failure.code == FAILURE_CODE_VERIFY_FAILED:
                    where = f"Nothing landed on {quoted(self._spec.step.into)}"
                    failed.failure.message = f"{where}. {failed.failure.message}"
                raise

    async def wrap_up(self) -> None:
        result = self._attempt.report.result
        self._describe(result)
        await self._store_output(result)
