"""Opens an attempt's workdir and runtime, and picks the handler for its task."""

import re
from collections.abc import Sequence
from contextlib import AsyncExitStack
from copy import deepcopy
from pathlib import Path

from taskyard.v1.node_service_pb2 import Assignment, Dependency
from taskyard.v1.task_pb2 import (
    STAGE_DELIVER,
    STAGE_MERGE,
    STAGE_PLAN,
    STAGE_REVIEW,
    TaskSpec,
)
from taskyard_common.landing import is_rebase
from taskyard_common.pipelines import ENV_EXECUTOR
from taskyard_node.attempts.process import ProcessAttempt
from taskyard_node.environment.prepare.preparer import Inputs
from taskyard_node.handlers.environment_check import EnvironmentCheckHandler
from taskyard_node.handlers.land import LandHandler
from taskyard_node.handlers.land_ahead import Rehearsal, wait_for_turn
from taskyard_node.handlers.pipeline import MergeHandler, PlanHandler, ReviewHandler
from taskyard_node.handlers.rebase import RebaseHandler
from taskyard_node.handlers.runtime import RepositoryRuntime, Runtime
from taskyard_node.handlers.task import Handler, TaskHandler
from taskyard_node.handlers.workdir_opener import WorkdirOpener
from taskyard_node.task_io import attachments
from taskyard_node.verification.checks import Check
from taskyard_node.workdir import RepositoryWorkdir, Workdir

_TRACE_PARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")


async def open_handler(
    attempt: ProcessAttempt, start: Assignment, folder: Path, checks: Sequence[Check], cleanup: AsyncExitStack
) -> Handler:
    async def rehearse(others: Sequence[Dependency]) -> bool:
        async with AsyncExitStack() as stack:
            workdir = await WorkdirOpener(attempt, deepcopy(start), folder).open_behind(others, stack)
            runtime = await _open_runtime(attempt, workdir, folder, stack)
            return await Rehearsal(attempt, workdir, runtime, folder, checks).check_on(others)

    if attempt.place and attempt.place.ahead():
        await wait_for_turn(attempt, attempt.place, rehearse)
    workdir = await WorkdirOpener(attempt, start, folder).open(cleanup)
    runtime = await _open_runtime(attempt, workdir, folder, cleanup)
    return _handler_for(attempt.assignment.spec)(attempt, workdir, runtime, folder, checks)


def _handler_for(spec: TaskSpec) -> type[Handler]:
    if spec.executor == ENV_EXECUTOR:
        return EnvironmentCheckHandler
    if is_rebase(spec):
        return RebaseHandler
    if spec.step.stage == STAGE_MERGE and spec.repo:
        return MergeHandler
    return {STAGE_PLAN: PlanHandler, STAGE_REVIEW: ReviewHandler, STAGE_DELIVER: LandHandler}.get(
        spec.step.stage, TaskHandler
    )


async def _open_runtime(
    attempt: ProcessAttempt, workdir: Workdir, folder: Path, cleanup: AsyncExitStack
) -> Runtime:
    assignment = attempt.assignment
    env = {
        "TASKYARD_TASK_ID": assignment.task_id,
        "TASKYARD_ATTEMPT": str(assignment.attempts),
        "TASKYARD_RUN": str(assignment.run),
        "TASKYARD_ARTIFACTS": str(folder / "artifacts"),
        "TASKYARD_PAYLOAD": str(folder / "input/payload.json"),
        "TASKYARD_DEPENDENCIES": str(folder / "input/dependencies.json"),
    }
    if attempt.attachments:
        env["TASKYARD_ATTACHMENTS"] = str(folder / attachments.FOLDER)
    if _TRACE_PARENT.fullmatch(assignment.spec.trace_parent):
        env["TRACEPARENT"] = assignment.spec.trace_parent
    inputs = Inputs(env, readable=[folder / "input"], writable=[folder / "artifacts"])
    if not isinstance(workdir, RepositoryWorkdir):
        return Runtime(attempt, workdir, folder, inputs)
    opening = attempt.resources.environments.open(attempt, workdir, assignment.spec.repo, attempt.allow_hosts)
    return RepositoryRuntime(attempt, workdir, folder, inputs, await cleanup.enter_async_context(opening))
