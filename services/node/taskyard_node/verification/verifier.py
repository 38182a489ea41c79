"""Judges a commit: its protected paths, its checks, and what their passing proves."""

import asyncio
import hashlib
import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from taskyard._git.command import Git, nul_separated
from taskyard.errors import quoted
from taskyard.v1.task_pb2 import (
    CHECK_VERDICT_CHECKS_CHANGED,
    CHECK_VERDICT_UNCHECKED,
    CHECK_VERDICT_VERIFIED,
    FAILURE_CODE_PROTECTED_PATH,
    FAILURE_CODE_SETUP_FAILED,
    CheckHistory,
    CheckRun,
    Receipt,
)
from taskyard_node.contract import AttemptFailed
from taskyard_node.environment.commands import AttemptContext
from taskyard_node.environment.plan import Plan
from taskyard_node.environment.source.patterns import Patterns
from taskyard_node.environment.source.snapshot import GITLINK, GitSnapshot, Snapshot
from taskyard_node.verification import feedback
from taskyard_node.verification.check_files import Original, originals
from taskyard_node.verification.checks import Check
from taskyard_node.verification.runner import CheckRunner
from taskyard_node.workdir import RepositoryWorkdir
from taskyard_node.workdir.failures import failing_as

MAX_FILES_LISTED = 1000


class Verifier:
    """`history` is what earlier attempts found out. It is kept current, for the next."""

    def __init__(
        self,
        attempt: AttemptContext,
        workdir: RepositoryWorkdir,
        plan: Plan,
        runner: CheckRunner,
        history: CheckHistory,
        scratch: Path,
    ) -> None:
        self._attempt, self._workdir, self._plan, self._runner = attempt, workdir, plan, runner
        self._history, self._scratch = history, scratch
        #: Holds the files that the latest run on the work itself left.
        self.artifacts: Path | None = None

    async def refuse_protected(self, commit: str) -> None:
        if not (protect := self._plan.rules.protect):
            return
        start = await self._workdir.line_start()
        if paths := Patterns(protect).among(await self._workdir.changed(start, commit)):
            names = ", ".join(map(quoted, paths[:10]))
            message = f"The work changes {names}, which `protect` forbids: leave such paths as they were"
            raise AttemptFailed(FAILURE_CODE_PROTECTED_PATH, message, repair=feedback.protected(paths, start))

    async def verify(self, commit: str, checks: Sequence[Check], receipt: Receipt) -> None:
        """Fill in the receipt. It gets a verdict only if no check fails."""
        with failing_as(FAILURE_CODE_SETUP_FAILED, "Cannot check the commit"):
            receipt.commit_sha, receipt.start_sha = commit, await self._workdir.line_start()
            if not checks:
                receipt.verdict = CHECK_VERDICT_UNCHECKED
                return
            self._attempt.notice(f"Checking {commit[:12]} on a fresh checkout")
            self.artifacts = Path(mkdtemp(dir=self._scratch))
            receipt.checks.extend(await self._runner.run(commit, checks, self.artifacts))
            await self._mark_flaky(commit, receipt.checks)
            if failed := [ran for ran in receipt.checks if ran.exit_code]:
                await self._compare_with_start(commit, checks, failed)
            else:
                await self._give_verdict(commit, checks, receipt)

    async def _mark_flaky(self, commit: str, checks: Sequence[CheckRun]) -> None:
        history, failed = self._history, [_name(ran.command) for ran in checks if ran.exit_code]
        if not (failed or history.failed):
            return
        # By tree, since each round makes a commit of its own.
        if (tree := await self._tree_of(commit)) != history.tree:
            history.tree = tree
            del history.failed[:]
        for ran in checks:
            if not ran.exit_code and _name(ran.command) in history.failed:
                ran.flaky = True
                self._attempt.note(
                    f"The check {quoted(ran.command, 200)} is flaky: it failed on these same files"
                )
        history.failed[:] = {*history.failed, *failed}

    async def _compare_with_start(self, commit: str, checks: Sequence[Check], failed: list[CheckRun]) -> None:
        history, start = self._history, self._workdir.start
        if start.conflicted_parents:
            return  # Its markers fail any check.
        if (before := start.target or start.base) != history.start_sha:
            history.start_sha = before
            history.fails_at_start.clear()
        known, setup_failure = history.fails_at_start, self._runner.setup_failure
        if unknown := [ran.command for ran in failed if _name(ran.command) not in known]:
            if await self._tree_of(before) == await self._tree_of(commit):
                failing = set(unknown)
            else:
                self._attempt.notice(f"Finding out whether that also fails on {before[:12]}, before the work")
                again = [check for check in checks if check.name in unknown] or checks[:1]
                failing = {ran.command for ran in await self._run_aside(before, again) if ran.exit_code}
            known.update({_name(command): command in failing for command in unknown})
        self._runner.setup_failure = setup_failure
        for ran in failed:
            ran.fails_at_start = known[_name(ran.command)]

    async def _give_verdict(self, commit: str, checks: Sequence[Check], receipt: Receipt) -> None:
        git, rules, start = self._workdir.git, self._plan.rules, receipt.start_sha
        commands = [
            argv[2] if list(argv[:2]) == ["/bin/sh", "-c"] else shlex.join(argv) for _, argv in checks
        ]
        commands += [
            each for service in rules.services.values() for each in (service.run, service.ready) if each
        ]
        commands += [rules.setup] if rules.setup else []
        before: Snapshot = self._plan.snapshot if start == self._workdir.began else GitSnapshot(git, start)
        found = {}
        if changed := await self._workdir.changed(start, commit):
            after, extra = GitSnapshot(git, commit), Patterns(rules.check_files)
            found = await asyncio.to_thread(originals, before, after, changed, commands, extra)
        receipt.verdict = CHECK_VERDICT_VERIFIED
        if not found:
            return
        names = (os.fsencode(path).decode(errors="backslashreplace") for path in sorted(found))
        receipt.changed_check_files.extend(
            name[:255] for name, _ in zip(names, range(MAX_FILES_LISTED), strict=False)
        )
        self._attempt.notice(
            f"The work changes the checks' own files ({feedback.listed(receipt.changed_check_files)}), "
            "so the checks run again with those as they were"
        )
        receipt.verdict = CHECK_VERDICT_CHECKS_CHANGED
        restored = await _with_originals(git, commit, found, self._scratch)
        receipt.original_checks.extend(await self._run_aside(restored, checks))
        if not any(ran.exit_code for ran in receipt.original_checks):
            receipt.verdict = CHECK_VERDICT_VERIFIED

    async def _run_aside(self, commit: str, checks: Sequence[Check]) -> list[CheckRun]:
        try:
            return await self._runner.run(commit, checks, Path(mkdtemp(dir=self._scratch)))
        except AttemptFailed as error:  # The work itself may be what repairs the setup.
            if error.failure.code != FAILURE_CODE_SETUP_FAILED:
                raise
            return [CheckRun(command="setup", exit_code=1, output_tail=error.failure.message)]

    async def _tree_of(self, commit: str) -> str:
        return await self._workdir.git.text("rev-parse", f"{commit}^{{tree}}")


def _name(command: str) -> str:
    return hashlib.sha256(command.encode()).hexdigest()[:16]


async def _with_originals(git: Git, commit: str, files: Mapping[str, Original | None], scratch: Path) -> str:
    """A commit on top of this one, with these files put back."""
    kept = {path: original for path, original in files.items() if original}
    with TemporaryDirectory(dir=scratch) as name:
        git, copies = git.with_env(GIT_INDEX_FILE=Path(name, "index")), []
        for number, original in enumerate(kept.values()):
            copies.append(Path(name, str(number)))
            copies[-1].write_bytes(original.content)
        listing = b"".join(bytes(copy) + b"\n" for copy in copies)
        blobs = await git.text("hash-object", "-w", "--no-filters", "--stdin-paths", input=listing)
        entries = [f"0 {'0' * 40}\t{path}" for path in files if path not in kept]
        for (path, (mode, content)), blob in zip(kept.items(), blobs.split(), strict=True):
            entries.append(f"{mode} {content.decode() if mode == GITLINK else blob}\t{path}")
        await git.run("read-tree", commit)
        await git.run(
            "update-index", "--add", "--replace", "-z", "--index-info", input=nul_separated(entries)
        )
        tree = await git.text("write-tree")
    return await git.text("commit-tree", "-p", commit, "-m", "Restore the checks' files", tree)
