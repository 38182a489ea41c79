"""Landing a task's commit on a branch: merge, check, and push what an approval covers."""

import shlex
from contextlib import AsyncExitStack
from typing import NoReturn

from taskyard.errors import quoted
from taskyard.redaction import REDACTED
from taskyard.v1.node_service_pb2 import Dependency
from taskyard.v1.task_pb2 import (
    FAILURE_CODE_APPROVAL_NEEDED,
    FAILURE_CODE_INVALID_TASK,
    FAILURE_CODE_MERGE_CONFLICT,
    FAILURE_CODE_REPOSITORY_ERROR,
    FAILURE_CODE_VERIFY_FAILED,
    Checkpoint,
    Landing,
    Result,
)
from taskyard_common.landing import changed_check_files, changed_checks_reason, gains, gains_in_full, listed
from taskyard_node.attempts.merge_line import CheckedAhead, Place
from taskyard_node.contract import AttemptFailed
from taskyard_node.handlers.runtime import RepositoryRuntime
from taskyard_node.handlers.task import Handler
from taskyard_node.handlers.workdir_opener import source_of
from taskyard_node.landing.branch import Branch
from taskyard_node.landing.commits import read_commits
from taskyard_node.landing.delta import BranchDelta
from taskyard_node.landing.merging import Merge, merge
from taskyard_node.landing.replay import onto_committed_edits
from taskyard_node.landing.signed_copies import on_landed_copies, signed
from taskyard_node.verification.checks import Check, resolve
from taskyard_node.workdir import RepositoryWorkdir
from taskyard_node.workdir.clones.remote import BranchCheckedOut
from taskyard_node.workdir.failures import failing_as

_LINES_IN_LOG = 60


class LandHandler(Handler):
    """A held landing runs again only once it is approved, so its checkpoint says what was approved."""

    _workdir: RepositoryWorkdir
    _runtime: RepositoryRuntime

    @property
    def _place(self) -> Place:
        assert self._attempt.place, "Only a preview has none"
        return self._attempt.place

    async def _read_request(self) -> None:
        assignment, step = self._attempt.assignment, self._spec.step
        asked = assignment.dependencies[0]
        if asked.result.commit_sha != step.commit_sha:
            raise AttemptFailed(
                FAILURE_CODE_INVALID_TASK,
                f"Task {asked.task_id[:8]} did not end on commit {step.commit_sha[:12]}: "
                "merge the one in its result",
            )
        self._source, self._into = await source_of(self._attempt), quoted(step.into)
        self._delta = BranchDelta(self._workdir, self._attempt.artifacts, self._folder)
        self._previewed = Landing()
        self._previewed.CopyFrom(assignment.checkpoint.landing)
        self._is_new_work = self._source.result.commit_sha not in (step.commit_sha, self._previewed.work_sha)
        if self._is_new_work or not self._previewed.held:
            del self._previewed.check_files[:]

    async def run(self, dependency_summary: str, cleanup: AsyncExitStack) -> None:
        await self._read_request()
        try:
            with failing_as(FAILURE_CODE_REPOSITORY_ERROR, f"Cannot merge into {self._into}"):
                await self._land()
        except BranchCheckedOut as refusal:
            message = (
                f"{refusal}, so it was not moved. To merge there by hand, run: {self._manual_merge_command()}"
            )
            raise AttemptFailed(FAILURE_CODE_INVALID_TASK, message) from None

    async def _land(self) -> None:
        workdir, step, source = self._workdir, self._spec.step, self._source.result
        # A new branch is measured from where the work began.
        exists, tip = bool(workdir.start.target), workdir.start.target or workdir.began
        merged, start = await self._merge(self._source, tip)
        if exists and merged.commit == tip:
            await self._report_landed(merged)
            return
        if step.preview:
            self._receipt.CopyFrom(source.receipt)
            self._answer.output = await self._preview(merged)
            return
        if exists:
            await self._refuse_lost_commits(merged)
        elif self._previewed.existed:
            message = f"Nothing landed, for {self._into} was deleted meanwhile: merge again to make it anew"
            raise AttemptFailed(FAILURE_CODE_INVALID_TASK, message)
        if merged.conflicts:
            raise AttemptFailed(
                FAILURE_CODE_MERGE_CONFLICT, self._conflicts(merged) + self._conflict_remedy()
            )
        branch, lease = Branch(workdir, step.into), tip if exists else ""
        await branch.check_push(lease, merged.commit)
        if (why := await self._reason_to_hold(merged)) is not None:
            self._receipt.CopyFrom(source.receipt)
            await self._hold(merged, why)
        self._place.expect(None if await self._is_known_to_fail(merged) else self._source)
        await self._record_intent(merged)
        await self._verify(merged)
        if self._has_unapproved_checks():
            await self._hold(merged)
        commit = await self._sign(merged, start)
        await self._delta.upload_patch()
        await self._attempt.resources.clock.until_running()
        await branch.push(lease, commit)
        self._place.has_landed = True
        self._answer = self._delta.result
        did = f"Moved {self._into} to" if exists else f"Created {self._into} at"
        self._answer.output = f"{did} {commit}: it gained {gains(self._answer)}"

    async def _merge(self, source: Dependency, tip: str) -> tuple[Merge, str]:
        """Also gives the commit where the work starts."""
        workdir, result = self._workdir, source.result
        start = await workdir.git.resolve(result.line.start_sha or result.base_sha) or result.commit_sha
        work, start = await onto_committed_edits(workdir, result.commit_sha, start, tip)
        work = await on_landed_copies(workdir, work, start, tip)
        return await merge(workdir.git, tip, work, self._spec.step.into, source.task_id), start

    async def _sign(self, merged: Merge, start: str) -> str:
        """Last, so that the node's key vouches only for what has passed and is approved."""
        if not (signing := self._workdir.repository.config.sign):
            return merged.commit
        commit = await signed(self._workdir, signing, merged.commit, merged.work, start, merged.tip)
        self._attempt.note(f"Signed {merged.commit[:12]} as {commit[:12]}, which has the same files")
        self._receipt.commit_sha = commit
        await self._delta.measure(merged.tip, commit)
        return commit

    async def _report_landed(self, merged: Merge) -> None:
        git, before = self._workdir.git, self._previewed.tip_sha
        self._answer = Result(commit_sha=merged.work)
        if await self._has(merged, before):  # An earlier run crashed between its push and its report.
            merges = await read_commits(git, "--merges", merged.tip, f"^{before}")
            pushed = next((each.sha for each in merges if each.parents == (before, merged.work)), merged.work)
            if await git.is_ancestor(before, pushed):
                await self._delta.measure(before, pushed)
                await self._delta.upload_patch()
                self._answer = self._delta.result
        self._answer.output = f"{self._into} already has {merged.work}"
        self._receipt.CopyFrom(self._source.result.receipt)

    async def _has(self, merged: Merge, commit: str) -> bool:
        git = self._workdir.git
        return bool(await git.resolve(commit)) and await git.is_ancestor(commit, merged.tip)

    async def _refuse_lost_commits(self, merged: Merge) -> None:
        """Whoever took commits off the branch did not mean the work's history to bring them back."""
        git, step = self._workdir.git, self._spec.step
        had = (
            list(self._previewed.base_shas)
            if self._previewed.work_sha == self._source.result.commit_sha
            else []
        )
        # With an approval, someone sees what comes back.
        if not (had or self._spec.approval) and (earlier := await git.resolve(step.earlier_tip_sha)):
            had = (await git.text("merge-base", "--all", earlier, merged.work, ok=(0, 1))).split()
        for base in had:
            if not await self._has(merged, base):
                raise AttemptFailed(
                    FAILURE_CODE_INVALID_TASK,
                    f"Nothing landed, for {self._into} has lost the commit {base[:12]} and the work would "
                    "bring it back. To land that too, merge again with --approval. To move the work alone, "
                    f"run: {self._rebase_command()}",
                )

    async def _reason_to_hold(self, merged: Merge) -> str | None:
        """None if the work needs no further approval, as far as is known before the checks run."""
        source, shown, why = self._source.result, self._previewed, ""
        # An approval that came before any preview covers the work as its own task showed it. And with no
        # earlier tip, nothing says whether the branch never had the other commits or has dropped them.
        earlier = await self._workdir.git.resolve(self._spec.step.earlier_tip_sha)
        may_have_dropped = bool(self._workdir.start.target) and not earlier
        unseen = (self._spec.approval or may_have_dropped) and not shown.base_shas
        if self._is_new_work and shown.held:
            why = f"Task {self._source.task_id[:8]} has rebased the work since it was approved. "
        elif unseen and not await self._has(merged, source.line.start_sha or source.base_sha):
            why = f"It brings commits that are not the task's own: `{self._rebase_command()}` drops those. "
        elif not shown.base_shas and (gone := await self._discarded_edits(merged)):
            why = (
                f"It brings back your uncommitted edits to {listed(gone)}, which the checkout no longer has. "
            )
        return why if why or (changed_check_files(source.receipt) and not shown.check_files) else None

    async def _discarded_edits(self, merged: Merge) -> list[str]:
        return await Branch(self._workdir, self._spec.step.into).discarded_edits(merged.tip, merged.commit)

    def _has_unapproved_checks(self) -> bool:
        return not set(changed_check_files(self._receipt)) <= set(self._previewed.check_files)

    async def _hold(self, merged: Merge, why: str = "") -> NoReturn:
        raise AttemptFailed(FAILURE_CODE_APPROVAL_NEEDED, why + await self._preview(merged))

    async def _preview(self, merged: Merge) -> str:
        """Put what would land in the result, and give the words for its approver."""
        before = merged.tip if merged.commit else merged.bases[0]
        await self._delta.measure(before, merged.commit or merged.work)
        await self._delta.upload_patch()
        await self._delta.upload_bundle()
        result = self._answer = self._delta.result
        named = {*self._previewed.check_files, *changed_check_files(self._receipt)}
        landing = Landing(
            work_sha=self._source.result.commit_sha, base_shas=merged.bases, check_files=sorted(named)
        )
        landing.existed = bool(self._workdir.start.target)
        self._attempt.report.checkpoint.landing.CopyFrom(landing)
        lands = f"It lands {gains(result)} on the branch {self._into} of {quoted(self._spec.repo, 200)}"
        if result.files_changed:
            lands += f": {listed(result.files_changed)}"
        conflicts = self._conflicts(merged) if merged.conflicts else ""
        return ". ".join(filter(None, [lands, conflicts, changed_checks_reason(self._receipt)]))

    async def _record_intent(self, merged: Merge) -> None:
        shown = self._previewed
        shown.work_sha, shown.base_shas[:] = self._source.result.commit_sha, merged.bases
        shown.tip_sha, shown.existed = merged.tip, bool(self._workdir.start.target)
        self._attempt.save(Checkpoint(landing=shown))
        await self._delta.measure(merged.tip, merged.commit)
        lines = gains_in_full(self._delta.result)
        if len(lines) > _LINES_IN_LOG:
            lines[_LINES_IN_LOG:] = ["and more, which `taskyard diff` shows afterwards"]
        self._attempt.notice("\n  ".join([f"{self._into} is to gain {gains(self._delta.result)}:", *lines]))

    async def _verify(self, merged: Merge) -> None:
        earlier, self._checks = self._source.result.receipt, self._all_checks()
        passed = {ran.command for ran in earlier.checks if not ran.exit_code}
        same = earlier.verdict and (earlier.commit_sha, earlier.start_sha) == (merged.commit, merged.tip)
        if same and passed == {check.name for check in self._checks}:
            self._receipt.CopyFrom(earlier)
            if passed:
                self._attempt.note("The checks had passed on this very commit, and were not run again")
            return
        if ahead := await self._checked_ahead(merged):
            self._receipt.CopyFrom(ahead.receipt)
            self._receipt.commit_sha, self._receipt.start_sha = merged.commit, merged.tip
            if ahead.receipt.checks:
                self._attempt.note("The checks ran on these very files while it waited for its turn")
            if ahead.failed:
                raise ahead.failed
            return
        try:
            await self._check(merged.commit, rounds=1)
        except AttemptFailed as failed:
            if failed.failure.code == FAILURE_CODE_VERIFY_FAILED:
                failed.failure.message = f"Nothing landed on {self._into}. {failed.failure.message}"
            raise

    async def _checked_ahead(self, merged: Merge) -> CheckedAhead | None:
        checked = self._place.checked
        return checked if checked and checked.subject == await self._subject(merged) else None

    async def _is_known_to_fail(self, merged: Merge) -> bool:
        """If so, those behind it go on checking without its work."""
        if not (ahead := await self._checked_ahead(merged)):
            return False
        return bool(ahead.failed or {*changed_check_files(ahead.receipt)} - {*self._previewed.check_files})

    async def _subject(self, merged: Merge) -> object:
        """The tip counts too, since the verdict compares with it."""
        trees = await self._workdir.git.text(
            "rev-parse", f"{merged.tip}^{{tree}}", f"{merged.commit}^{{tree}}"
        )
        plan = self._runtime.preparer.plan
        return trees, self._all_checks(), plan.rules, plan.recipe.tools

    def _all_checks(self) -> list[Check]:
        """Those that came from taskyard.toml are only in the receipt, and the branch may have more by now."""
        named, config = self._spec.verify, self._attempt.resources.config
        asked = self._attempt.assignment.dependencies[0]
        own, rebased = (
            [each.command for each in task.result.receipt.checks if REDACTED not in each.command]
            for task in (asked, self._source)
        )
        own_were_named = own and set(own) <= set(named)
        defaults = {} if own_were_named else {check.name: check for check in self._runtime.default_checks()}
        names = dict.fromkeys([*own, *rebased, *defaults, *named])
        return [defaults.get(name) or resolve(name, config) for name in names]

    def _conflicts(self, merged: Merge) -> str:
        return f"The commit conflicts with {self._into} in {listed(merged.conflicts)}"

    def _conflict_remedy(self) -> str:
        if self._spec.step.resolve:
            return ""
        return f". Merge with --resolve to have its agent fix that, or run: {self._manual_merge_command()}"

    def _rebase_command(self) -> str:
        return f"taskyard rebase {self._source.task_id[:8]} --onto {shlex.quote(self._spec.step.into)}"

    def _manual_merge_command(self) -> str:
        name = self._source.task_id[:8]
        return f"taskyard fetch {name} && git merge taskyard/{name}"

    async def wrap_up(self) -> None:
        result = self._attempt.report.result
        self._describe(result)
        await self._store_output(result)
