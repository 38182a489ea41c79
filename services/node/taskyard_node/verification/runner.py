"""Runs checks where nothing but a commit decides how they end."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

from taskyard.v1.task_pb2 import CheckRun
from taskyard_node.contract import Access
from taskyard_node.environment.commands import AttemptContext, run_command
from taskyard_node.environment.prepare.preparer import Inputs, Prepared, Preparer
from taskyard_node.environment.services import Services
from taskyard_node.sandbox import Isolation
from taskyard_node.verification.checks import Check
from taskyard_node.verification.feedback import going_on
from taskyard_node.workdir import RepositoryWorkdir
from taskyard_node.workdir.checkouts.checkout import Checkout


class CheckRunner:
    def __init__(
        self,
        attempt: AttemptContext,
        workdir: RepositoryWorkdir,
        preparer: Preparer,
        services: Services,
        inputs: Inputs,
    ) -> None:
        self._attempt, self._workdir, self._preparer = attempt, workdir, preparer
        self._services, self._inputs = services, inputs
        #: A detected setup that failed in the latest run.
        self.setup_failure: CheckRun | None = None

    async def run(self, commit: str, checks: Sequence[Check], artifacts: Path) -> list[CheckRun]:
        """If a configured setup or a service fails, its run is returned instead of the checks'."""
        network = self._attempt.network
        while True:
            refusals = network.refusals if network else 0
            ran = await self._run_once(commit, checks, artifacts)
            failed = [each for each in (*ran, self.setup_failure) if each and each.exit_code]
            output = "\n".join(each.output_tail for each in failed)
            if not (
                any(each.exit_code for each in ran) and await self._attempt.ask_for_hosts(refusals, output)
            ):
                return ran

    async def _run_once(self, commit: str, checks: Sequence[Check], artifacts: Path) -> list[CheckRun]:
        env = {**self._inputs.env, "TASKYARD_ARTIFACTS": str(artifacts)}
        inputs = replace(self._inputs, env=env, writable=[artifacts])
        async with (
            self._workdir.fresh_checkout(commit) as checkout,
            self._preparer.ready(checkout, commit, inputs, for_checks=True) as prepared,
        ):
            self.setup_failure = None
            if prepared.failure and prepared.is_required:
                return [prepared.failure]
            self.setup_failure = failure = prepared.failure
            if failure:
                self._attempt.note(going_on(failure))
            return await self._run_all(checkout, prepared, checks)

    async def _run_all(
        self, checkout: Checkout, prepared: Prepared, checks: Sequence[Check]
    ) -> list[CheckRun]:
        access, ran = replace(prepared.access, shared_network=bool(self._services)), list[CheckRun]()
        while True:
            if ran:  # With no process running, and no overlay that would go on showing the old files.
                await checkout.restore()
            async with AsyncExitStack() as stack:
                confinement = await stack.enter_async_context(self._attempt.confine(access))
                if failure := await stack.enter_async_context(
                    self._services.running(confinement, access, {}, "-checks")
                ):
                    return [*ran, failure]
                for check in checks[len(ran) :]:
                    ran.append(await run_command(self._attempt, confinement, *check))
                    # A formatter must not repair the commit for the next check.
                    if len(ran) < len(checks) and await checkout.is_edited():
                        break
                else:
                    return ran


async def run_in_folder(
    attempt: AttemptContext, isolation: Isolation, access: Access, checks: Sequence[Check], scratch: Path
) -> list[CheckRun]:
    """With no repository there is no commit, so they run on the task's own files, with a new HOME."""
    home = Path(mkdtemp(dir=scratch))
    mount_points = isolation.stable_paths({"work": access.cwd, "home": home, "tmp": access.tmp})
    async with attempt.confine(replace(access, home=home, mount_points=mount_points)) as confinement:
        return [await run_command(attempt, confinement, *check) for check in checks]
