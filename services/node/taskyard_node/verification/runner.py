"""Runs checks where nothing but a commit decides how they end."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

from taskyard.v1.task_pb2 import CheckRun
from taskyard_node.contract import Access
from taskyard_node.environment.commands import Owner, run_command
from taskyard_node.environment.prepare.preparer import Inputs, Prepared, Preparer
from taskyard_node.environment.services import Services
from taskyard_node.sandbox import Isolation
from taskyard_node.verification.feedback import going_on
from taskyard_node.verification.named import Check
from taskyard_node.workdir import RepositoryWorkdir
from taskyard_node.workdir.checkouts.checkout import Worktree


class CheckRunner:
    def __init__(
        self, owner: Owner, workdir: RepositoryWorkdir, preparer: Preparer, services: Services, inputs: Inputs
    ) -> None:
        self._owner, self._workdir, self._preparer = owner, workdir, preparer
        self._services, self._inputs = services, inputs
        #: A detected setup that failed in the latest run.
        self.setup_failure: CheckRun | None = None

    async def run(self, commit: str, checks: Sequence[Check], artifacts: Path) -> list[CheckRun]:
        """A written setup or a service that fails stands in the answer in place of the checks."""
        env = {**self._inputs.env, "TASKYARD_ARTIFACTS": str(artifacts)}
        inputs = replace(self._inputs, env=env, writable=[artifacts])
        async with (
            self._workdir.fresh_checkout(commit) as worktree,
            self._preparer.ready(worktree, commit, inputs, for_checks=True) as prepared,
        ):
            self.setup_failure = None
            if prepared.failure and prepared.is_required:
                return [prepared.failure]
            self.setup_failure = failure = prepared.failure
            if failure:
                self._owner.note(going_on(failure))
            return await self._run_all(worktree, prepared, checks)

    async def _run_all(
        self, worktree: Worktree, prepared: Prepared, checks: Sequence[Check]
    ) -> list[CheckRun]:
        access, ran = replace(prepared.access, shared_network=bool(self._services)), list[CheckRun]()
        while True:
            if ran:  # With no process running, and no overlay that would go on showing the old files.
                await worktree.restore()
            async with AsyncExitStack() as stack:
                confinement = await stack.enter_async_context(self._owner.confine(access))
                if failure := await stack.enter_async_context(
                    self._services.running(confinement, access, {}, "-checks")
                ):
                    return [*ran, failure]
                for check in checks[len(ran) :]:
                    ran.append(await run_command(self._owner, confinement, *check))
                    # A formatter must not repair the commit for the next check.
                    if len(ran) < len(checks) and await worktree.is_edited():
                        break
                else:
                    return ran


async def run_in_folder(
    owner: Owner, isolation: Isolation, access: Access, checks: Sequence[Check], scratch: Path
) -> list[CheckRun]:
    """With no repository there is no commit, so they run on the task's own files, with a new HOME."""
    home = Path(mkdtemp(dir=scratch))
    shown_at = isolation.fixed({"work": access.cwd, "home": home, "tmp": access.tmp})
    async with owner.confine(replace(access, home=home, shown_at=shown_at)) as confinement:
        return [await run_command(owner, confinement, *check) for check in checks]
