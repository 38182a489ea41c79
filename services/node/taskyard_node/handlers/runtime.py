"""Where an attempt's executor and checks run: the environment, the services and the verifier."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from pathlib import Path

from taskyard.v1.artifact_service_pb2 import ARTIFACT_KIND_FILE
from taskyard.v1.task_pb2 import (
    CHECK_VERDICT_UNCHECKED,
    FAILURE_CODE_SETUP_FAILED,
    CheckHistory,
    Receipt,
)
from taskyard_node.attempts.process import ProcessAttempt
from taskyard_node.contract import Access, AttemptFailed
from taskyard_node.environment.commands import for_people
from taskyard_node.environment.prepare.preparer import Inputs, Preparer
from taskyard_node.environment.services import Services
from taskyard_node.sandbox.network.local_port import with_local_port
from taskyard_node.task_io import prompts
from taskyard_node.verification import feedback
from taskyard_node.verification.checks import Check, resolve
from taskyard_node.verification.differences import differences
from taskyard_node.verification.runner import CheckRunner, run_in_folder
from taskyard_node.verification.verifier import Verifier
from taskyard_node.workdir import RepositoryWorkdir, Workdir


class Runtime:
    """For a task with no repository. `folder` is the attempt's own."""

    def __init__(self, attempt: ProcessAttempt, workdir: Workdir, folder: Path, inputs: Inputs) -> None:
        self._attempt, self._workdir, self._folder, self._inputs = attempt, workdir, folder, inputs
        self._isolation = attempt.resources.isolation
        self.history = CheckHistory()

    def default_checks(self) -> list[Check]:
        return []

    async def open(self, stack: AsyncExitStack) -> str:
        """Give the attempt its access and its confinement. Returns text for the first prompt."""
        await self._confine(stack, await self._bare_access(stack))
        return ""

    async def before_turn(self) -> str:
        """Returns text to add to the agent's next prompt."""
        return ""

    async def check(self, commit: str, checks: Sequence[Check], receipt: Receipt, *, protect: bool) -> None:
        """Fill in the receipt, and raise if a check fails."""
        attempt = self._attempt
        if not checks:
            receipt.verdict = CHECK_VERDICT_UNCHECKED
            return
        receipt.checks.extend(
            await run_in_folder(attempt, self._isolation, attempt.access, checks, self._folder)
        )
        if failed := [ran for ran in receipt.checks if ran.exit_code]:
            raise feedback.failure(failed, "")

    async def stop(self) -> None:
        """End what runs beside the executor."""

    @property
    def check_artifacts(self) -> Path | None:
        """The folder with what the checks left, if that is not the task's own."""
        return None

    async def upload_service_logs(self) -> None:
        """Only a repository has services."""

    async def _bare_access(self, stack: AsyncExitStack) -> Access:
        cwd, home, inputs = self._workdir.path, self._folder / "home", self._inputs
        home.mkdir()
        tmp = await stack.enter_async_context(self._isolation.temporary_folder())
        mount_points = self._isolation.stable_paths({"work": cwd, "home": home, "tmp": tmp})
        hosts = self._attempt.allow_hosts
        return Access(
            cwd, home, tmp, inputs.writable, inputs.readable, inputs.env, hosts, mount_points=mount_points
        )

    async def _confine(self, stack: AsyncExitStack, access: Access) -> None:
        if self._attempt.executor.traits.is_agent:
            access = stack.enter_context(with_local_port(access))
        self._attempt.access = access
        self._attempt.confinement = await stack.enter_async_context(self._attempt.confine(access))


class RepositoryRuntime(Runtime):
    _workdir: RepositoryWorkdir

    def __init__(
        self,
        attempt: ProcessAttempt,
        workdir: RepositoryWorkdir,
        folder: Path,
        inputs: Inputs,
        preparer: Preparer,
    ) -> None:
        super().__init__(attempt, workdir, folder, inputs)
        self.preparer, rules = preparer, preparer.plan.rules
        self.history.CopyFrom(attempt.assignment.checkpoint.check_history)
        self._services = Services(attempt, rules.services)
        self._runner = CheckRunner(attempt, workdir, preparer, self._services, inputs)
        self._verifier = Verifier(attempt, workdir, preparer.plan, self._runner, self.history, folder)
        self._running: AsyncExitStack | None = None
        self._services_env: dict[str, str] | None = None

    def default_checks(self) -> list[Check]:
        """The plan has left out those that this node would not run."""
        config = self._attempt.resources.config
        return [resolve(check, config, is_allowed=True) for check in self.preparer.plan.rules.verify]

    async def open(self, stack: AsyncExitStack) -> str:
        attempt, workdir, start = self._attempt, self._workdir, self._workdir.start
        if not attempt.executor.traits.starts_processes:
            return await super().open(stack)
        ready = self.preparer.ready(
            workdir.checkout, start.work or start.base, self._inputs, for_checks=False
        )
        prepared = await stack.enter_async_context(ready)
        self._services_env = dict(prepared.access.env)
        access = replace(prepared.access, shared_network=bool(self._services))
        await self._confine(stack, self.preparer.access_policy.for_agent(access))
        stack.push_async_callback(_finish, asyncio.create_task(self.preparer.copy_ahead()))
        stack.push_async_callback(self.stop)
        if not prepared.failure:
            return ""
        attempt.note(feedback.going_on(prepared.failure))
        return prompts.joined(feedback.setup_failed(prepared.failure), *attempt.refusals)

    async def before_turn(self) -> str:
        attempt, services, start = self._attempt, self._services, self._workdir.start
        if services and self._services_env is not None and (services.news or not self._running):
            is_unchanged = not (
                start.work or attempt.report.HasField("checkpoint") or self._verifier.artifacts
            )
            await self.stop()
            self._running = AsyncExitStack()
            starting = services.running(attempt.confinement, attempt.access, self._services_env)
            if failure := await self._running.enter_async_context(starting):
                message = f"It did not come up: {for_people(failure, 1000)}"
                if is_unchanged and start.base == self._workdir.began:
                    raise AttemptFailed(FAILURE_CODE_SETUP_FAILED, message)
                services.news.append(message)
        news, services.news[:] = prompts.joined(*services.news), []
        return news and f"## Services\n{news}"

    async def check(self, commit: str, checks: Sequence[Check], receipt: Receipt, *, protect: bool) -> None:
        if protect:
            await self._verifier.refuse_protected(commit)
        if checks and self._isolation.mode != "sandbox":
            await self.stop()  # The checks' own services need the ports.
        await self._verifier.verify(commit, checks, receipt)
        if not (failed := [ran for ran in receipt.checks if ran.exit_code]):
            return
        context = ""
        if self._attempt.executor.traits.is_agent:
            setup = self._runner.setup_failure
            checkout = feedback.clean_checkout(*await differences(self._workdir, commit))
            context = prompts.joined(
                checkout, feedback.setup_failed(setup) if setup else "", *self._attempt.refusals
            )
        raise feedback.failure(failed, context)

    async def stop(self) -> None:
        running, self._running = self._running, None
        if running:
            await running.aclose()

    @property
    def check_artifacts(self) -> Path | None:
        return self._verifier.artifacts

    async def upload_service_logs(self) -> None:
        for name, log in self._services.logs.items():
            (file := self._folder / "service.log").write_text(log.text, encoding="utf-8")
            await self._attempt.artifacts.upload(file, f"services/{name}.log", ARTIFACT_KIND_FILE)


async def _finish(ahead: asyncio.Task[None]) -> None:
    """The copy is for later tasks too, and this one has reported by now."""
    with suppress(AttemptFailed, OSError):
        await ahead
